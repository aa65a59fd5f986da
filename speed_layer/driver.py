"""The stream's driver loop, with its restart strategy.

After a fault the query starts again from the last micro-batch. If that keeps failing, or a worker has lost
its scratch state, it goes back to the last snapshot. If that fails too, it rebuilds from Kafka.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from msgspec.structs import replace
from pyspark.sql import SparkSession

from speed_layer.coordinator import Coordinator, first_progress
from speed_layer.job import Job
from speed_layer.query import LiveQuery, live_session
from speed_layer.state.checkpoint import Checkpoint, Outdated, Progress
from speed_layer.state.segments import LocalStateLost, StateLost
from upswell import clock
from upswell.core.errors import Unavailable, UpswellError
from upswell.core.windows import ONE_DAY
from upswell.jvm.restarts import cause_of, wait_before_restart
from upswell.jvm.scratch import STREAM
from upswell.jvm.spark import spark_session
from upswell.settings import Settings
from upswell.storage import kafka
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import HEARTBEAT
from upswell.storage.decisions import catch_up

log = logging.getLogger(__name__)
# Failures in a row, with Kafka and Cassandra up and no micro-batch between them.
RESTORE_AFTER, REBUILD_AFTER = 2, 4
# While scratch state keeps getting lost, every micro-batch is a snapshot, for this many.
SETTLED_AFTER = 100
SPARK: dict[str, Any] = {
    "spark.scheduler.mode": "FAIR",
    "spark.sql.streaming.minBatchesToRetain": 10,
    "spark.sql.streaming.numRecentProgressUpdates": 5,
    "spark.buffer.size": 1 << 20,
    "spark.shuffle.file.buffer": "256k",
    "spark.cleaner.periodicGC.interval": "2min",  # shuffle files go only when their owners are collected
    "spark.kafka.consumer.fetchedData.cache.timeout": "10min",
    # A shard's tasks wait for the executor that has its state.
    "spark.shuffle.reduceLocality.enabled": "false",
    "spark.locality.wait.process": "60s",
    # Fresh pages cost more than most kernels, so workers keep the memory that they free.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": 32 << 20,
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": 256 << 20,
}


def check_state(settings: Settings) -> None:
    """Refuses state that these settings can't go on from, before Spark takes its time to start."""
    checkpoint = Checkpoint(settings)
    if generation := checkpoint.current():
        with suppress(StateLost):
            checkpoint.check(generation)


def stream_session(settings: Settings) -> SparkSession:
    return spark_session(settings, STREAM, **SPARK)


def keep_live(
    spark: SparkSession,
    read_settings: Callable[[], Settings],
    stop: threading.Event,
    missing_until: Callable[[Settings], int] = lambda _: 0,
    confirm_lease: Callable[[], None] = lambda: None,
) -> None:
    """Returns when told to stop. Settings are read anew for each generation, so a rebuild follows them.

    Up to `missing_until`, posts were received that this Kafka never had.
    """
    while not stop.is_set():
        with _Generation(spark, read_settings(), missing_until, confirm_lease) as generation:
            while not stop.is_set() and generation.attempt(stop):
                pass


class _Generation(ExitStack):
    def __init__(
        self,
        spark: SparkSession,
        settings: Settings,
        missing_until: Callable[[Settings], int],
        confirm_lease: Callable[[], None],
    ) -> None:
        super().__init__()
        self._spark, self._settings = live_session(spark), settings
        self._missing_until, self._confirm_lease = missing_until, confirm_lease
        self._checkpoint, self._job = Checkpoint(settings), Job(self._spark, settings)
        self._store: Store | None = None
        self._coordinator: Coordinator | None = None
        self._damaged = False
        self._failures = self._local_losses = 0

    def attempt(self, stop: threading.Event) -> bool:
        """Runs the query until it fails or is stopped. False once the generation has been replaced."""
        try:
            return self._rebuild() if self._damaged else self._run(stop)
        except Outdated as error:
            log.info("The stream's state is rebuilt from Kafka, as %s.", error)
            self._checkpoint.start_generation()
            return False
        except StateLost as error:
            log.warning("The stream's state is damaged, and will be rebuilt from Kafka: %s", error)
            self._damaged = True
        except LocalStateLost as error:
            log.warning("A worker has lost its state, and goes back to the last snapshot: %s", error)
            self._coordinator, self._local_losses = None, self._local_losses + 1
        except (Unavailable, OSError) as error:
            self._failures = 0
            wait_before_restart(self._spark, "live query", error, stop)
        except UpswellError:
            raise
        except Exception as error:
            wait_before_restart(self._spark, "live query", error, stop)
            self._failures += 1
            if self._failures >= REBUILD_AFTER:
                log.warning("A micro-batch keeps failing, so the state is rebuilt: %s", cause_of(error))
                self._damaged = True
            elif self._failures == RESTORE_AFTER:
                self._coordinator = None
        return True

    def _run(self, stop: threading.Event) -> bool:
        settings, checkpoint, store = self._settings, self._checkpoint, self._connected()
        catch_up(settings, store)  # or a Cassandra that came back empty would lift every ban
        if self._coordinator is None:
            name = checkpoint.current() or checkpoint.start_generation()
            self._coordinator = Coordinator(
                settings, store, name, lambda: self._begin(name), self._confirm_lease
            )
        coordinator = self._coordinator
        coordinator.always_snapshot = self._local_losses >= RESTORE_AFTER
        query, sequence = (
            LiveQuery(self._spark, settings, store, coordinator, self._job),
            coordinator.progress.heartbeat.sequence,
        )
        log.info("Counting live, in generation %s", coordinator.generation)
        try:
            while not stop.wait(0.25) and checkpoint.current() == coordinator.generation:
                query.poll()
                if coordinator.progress.heartbeat.sequence > sequence + 1:
                    self._failures = 0
                if coordinator.progress.heartbeat.sequence > sequence + SETTLED_AFTER:
                    coordinator.always_snapshot, self._local_losses = False, 0
        except BaseException:
            with suppress(Exception):
                query.stop()
            raise
        with suppress(Exception):  # Spark may have been stopped first, and then Kafka is read again
            query.stop(snapshot=stop.is_set())
        return False

    def _begin(self, generation: str) -> Progress:
        settings, topic, now = self._settings, self._settings.kafka_topic, clock.now()
        since = ONE_DAY.previous(now)[0]
        starts, missing_until = kafka.offsets_at(settings, topic, since), self._missing_until(settings)
        # Nothing is lost if each partition still begins before the first message that is needed.
        if any(
            0 < low == starts[partition] for partition, (low, _) in kafka.watermarks(settings, topic).items()
        ):
            missing_until = now
        return first_progress(
            generation, since, starts, [(since, missing_until)] if missing_until > since else []
        )

    def _rebuild(self) -> bool:
        store = self._connected()
        if served := store.get(HEARTBEAT):
            store.put(HEARTBEAT, replace(served, rebuilding=True))
        self._checkpoint.start_generation()
        return False

    def _connected(self) -> Store:
        self._store = self._store or self.enter_context(Store(self._settings))
        return self._store
