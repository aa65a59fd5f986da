"""The Structured Streaming query. It runs a micro-batch for new messages, and one when only time has passed.

It starts from the coordinator's offsets, so Spark's own checkpoint is needed only while it runs.
"""

import json
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from speed_layer.coordinator import Coordinator, Marks
from speed_layer.job import Job
from upswell import clock
from upswell.settings import Settings
from upswell.storage import kafka
from upswell.storage.cassandra.store import Store
from upswell.storage.decisions import load_rules

BACKLOG = 100_000  # messages beyond those that a micro-batch was planned with
SQL = {
    "spark.sql.adaptive.enabled": "false",  # it would drop a shard that has no input
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    "spark.sql.streaming.pollingDelay": "200ms",
    "spark.sql.classic.shuffleDependency.fileCleanup.enabled": "true",
    # The default starts several processes for each file that it writes.
    "spark.sql.streaming.checkpointFileManagerClass": (
        "org.apache.spark.sql.execution.streaming.checkpointing.FileSystemBasedCheckpointFileManager"
    ),
    "spark.sql.streaming.checkpoint.fileChecksum.enabled": "false",
}
# Few, large fetches; the defaults suit small consumers.
CONSUMER: dict[str, str | int] = {
    "kafka.isolation.level": "read_committed",
    "kafka.max.poll.records": 20_000,
    "kafka.max.partition.fetch.bytes": 4 << 20,
    "kafka.receive.buffer.bytes": 4 << 20,
    "kafka.fetch.max.wait.ms": 20,
}


def live_session(spark: SparkSession) -> SparkSession:
    session = spark.newSession()
    for name, value in SQL.items():
        session.conf.set(name, value)
    return session


class LiveQuery:
    def __init__(
        self, spark: SparkSession, settings: Settings, store: Store, coordinator: Coordinator, job: Job
    ) -> None:
        self._settings, self._store, self._coordinator, self._job = settings, store, coordinator, job
        self._turn = threading.Lock()
        self._stopping = threading.Event()
        self._last_step = 0.0
        self._failure: Exception | None = None
        known = coordinator.progress.offsets
        starts = {
            partition: known[partition] if low <= known.get(partition, -1) <= high else low
            for partition, (low, high) in self._marks().items()
        }
        self._checkpoint = tempfile.TemporaryDirectory(
            prefix="upswell-",
            dir=spark.sparkContext.getConf().get("spark.local.dir", "").split(",")[0] or None,
        )
        self._query = (
            spark.readStream.format("kafka")
            .options(**kafka.spark_options(settings), **CONSUMER)
            .option("subscribe", settings.kafka_topic)
            .option("startingOffsets", json.dumps({settings.kafka_topic: starts}))
            .option("maxOffsetsPerTrigger", settings.batch_messages)
            .option("failOnDataLoss", False)  # a loss is reported as a gap, and the stream goes on
            .load()
            .select("value", F.unix_millis("timestamp").alias("received"), "partition", "offset")
            .writeStream.queryName(f"live-{coordinator.generation}")
            .option("checkpointLocation", Path(self._checkpoint.name).as_uri())
            .foreachBatch(self._on_batch)
            .start()
        )

    def poll(self) -> None:
        """Call this often. It raises what stopped the query, and moves the windows while no input comes."""
        if self._failure:
            raise self._failure
        if time.monotonic() - self._last_step > self._settings.refresh_seconds + 0.3 and self._turn.acquire(
            False
        ):
            try:
                if failure := self._query.exception():
                    raise failure
                now, marks = clock.now(), self._marks()
                if self._has_read(marks):
                    self._step(now, marks, None)
            finally:
                self._turn.release()

    def stop(self, snapshot: bool = False) -> None:
        self._stopping.set()
        with self._turn, self._checkpoint:
            self._query.stop()
            if snapshot and self._coordinator.unsaved:
                self._step(clock.now(), self._marks(), None, snapshot=True)

    def _on_batch(self, messages: DataFrame, _: int) -> None:
        try:
            while not self._turn.acquire(timeout=0.1):
                if self._stopping.is_set():
                    raise InterruptedError("stopping")
            try:
                lag = self._step(clock.now(), self._marks(), messages)
            finally:
                self._turn.release()
        except Exception as error:
            self._failure = error  # Spark would keep only its text
            raise RuntimeError("The micro-batch failed") from None
        # The pause is here, not in a trigger, so that a backlog is read with none.
        if lag < BACKLOG:
            self._stopping.wait(self._last_step + self._settings.refresh_seconds - time.monotonic())

    def _step(self, now: int, marks: Marks, messages: DataFrame | None, snapshot: bool = False) -> int:
        self._last_step = time.monotonic()
        run, rules = partial(self._job.run, messages), load_rules(self._store)
        return self._coordinator.step(
            now, rules, marks, run, messages=messages is not None, snapshot=snapshot
        ).lag

    def _has_read(self, marks: Marks) -> bool:
        """Whether Kafka holds no message that the query has yet to read."""

        def at_the_end() -> bool:
            offsets = self._coordinator.progress.offsets
            return all(low == high or offsets.get(at, 0) == high for at, (low, high) in marks.items())

        if not at_the_end() and (progress := self._query.lastProgress):
            ends = json.loads(progress.json)["sources"][0]["endOffset"][self._settings.kafka_topic]
            self._coordinator.skip_to({int(partition): offset for partition, offset in ends.items()})
        return at_the_end()

    def _marks(self) -> Marks:
        return kafka.watermarks(self._settings, self._settings.kafka_topic)
