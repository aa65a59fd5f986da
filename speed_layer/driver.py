"""The stream's driver loop: it restarts the live query after a fault, and rebuilds state that is lost."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from pyspark.sql import SparkSession

from speed_layer.query import LiveQuery
from speed_layer.state.checkpoint import Checkpoint
from speed_layer.state.segments import StateLost
from upswell.core.errors import Unavailable, UpswellError
from upswell.jvm.restarts import cause_of, wait_before_restart
from upswell.jvm.spark import spark_session
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.decisions import catch_up

log = logging.getLogger(__name__)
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
                    query.poll()
            settings = read_settings()
        except Exception as error:
            if StateLost.__name__ in f"{error!r} {error}":  # a task's error arrives as text
                log.warning(
                    "The stream's state is damaged, and will be rebuilt from Kafka: %s", cause_of(error)
                )
                checkpoint.start_generation()
            elif isinstance(error, UpswellError) and not isinstance(error, Unavailable):
                raise
            else:
                wait_before_restart(spark, "live query", error, stop)
