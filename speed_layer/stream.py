"""Keeps the live query, and any beside it, running through faults and rebuilds."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql.streaming import StreamingQuery

from speed_layer.checkpoint import Checkpoint
from speed_layer.live import LiveQuery
from speed_layer.pieces import StateLost
from upswell.core.errors import Unavailable, UpswellError
from upswell.jvm.spark import spark_session
from upswell.settings import Settings
from upswell.storage.cassandra import Store
from upswell.storage.moderation import catch_up

log = logging.getLogger(__name__)
RETRY_SECONDS = 3
SPARK: dict[str, Any] = {
    "spark.scheduler.mode": "FAIR",
    "spark.sql.streaming.minBatchesToRetain": 10,
    "spark.sql.streaming.numRecentProgressUpdates": 5,
    "spark.buffer.size": 1 << 20,
    "spark.cleaner.periodicGC.interval": "2min",  # shuffle files go only when their owners are collected
    "spark.kafka.consumer.fetchedData.cache.timeout": "10min",
    # Fresh pages cost more than most kernels, so workers keep the memory that they free.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": 32 << 20,
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": 256 << 20,
}


def check_state(settings: Settings) -> None:
    """Refuses state that these settings can't go on from, before Spark takes its time to start."""
    checkpoint = Checkpoint(settings)
    if generation := checkpoint.current():
        with suppress(StateLost):
            checkpoint.progress(generation)


def stream_session(settings: Settings) -> SparkSession:
    return spark_session(settings, "stream", **SPARK)


def keep_live(
    spark: SparkSession,
    read_settings: Callable[[], Settings],
    stop: threading.Event,
    missing_until: Callable[[Settings], int] = lambda _: 0,
) -> None:
    """Returns when told to stop. Settings are read anew for each generation, so a rebuild follows them."""
    settings = read_settings()
    while not stop.is_set():
        checkpoint = Checkpoint(settings)
        try:
            generation = checkpoint.current() or checkpoint.start_generation()
            with ExitStack() as stack:
                store = stack.enter_context(Store(settings))
                catch_up(settings, store)  # or a Cassandra that came back empty would lift every ban
                query = LiveQuery(spark, settings, store, generation, missing_until(settings))
                stack.callback(query.stop)
                log.info("Counting live, in generation %s", generation)
                while not stop.wait(0.25) and checkpoint.current() == generation:
                    query.tend()
            settings = read_settings()
        except Exception as error:
            if StateLost.__name__ in f"{error!r} {error}":  # a task's error arrives as text
                log.warning(
                    "The stream's state is damaged, and will be rebuilt from Kafka: %s", _cause(error)
                )
                checkpoint.start_generation()
            elif isinstance(error, UpswellError) and not isinstance(error, Unavailable):
                raise
            else:
                _wait_out(spark, "live query", error, stop)


def keep_running(spark: SparkSession, start: Callable[[], StreamingQuery], stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            query = start()
            while not stop.wait(1) and not query.awaitTermination(1):
                pass
            with suppress(Exception):
                query.stop()
        except Exception as error:
            _wait_out(spark, "archive", error, stop)


def _wait_out(spark: SparkSession, what: str, error: Exception, stop: threading.Event) -> None:
    if stop.is_set():
        return
    try:
        alive = not spark.sparkContext._jsc.sc().isStopped()
    except Exception:
        alive = False
    if not alive:
        raise UpswellError(f"Spark has stopped: {_cause(error)}")
    log.warning("The %s failed, and starts again in %d s: %s", what, RETRY_SECONDS, _cause(error))
    stop.wait(RETRY_SECONDS)


def _cause(error: Exception) -> str:
    """Spark's errors carry whole stack traces and the query's plan, which its own log has too."""
    text = str(error).partition("=== Streaming Query ===")[0]
    lines = [line for line in text.splitlines() if line.strip() and not line[0].isspace()]
    return (lines[-1] if lines else repr(error))[:500]
