"""The streaming sink from Kafka to Delta: every public message of both topics, unchanged and exactly once.

A Delta commit costs the same however little it holds. So the query runs with an available-now trigger: when a
batch run asks for it, when there is a backlog, and otherwise every `IDLE_SECONDS`.
"""

import json
import logging
import secrets
import threading
import time
from contextlib import suppress

import polars as pl
import pyarrow as pa
from delta.tables import DeltaTable
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.streaming import StreamingQuery

from batch_layer.archive.end_offsets import last_request
from batch_layer.archive.positions import ARCHIVE_LOCK, Archived, resume, topic_ids
from batch_layer.archive.swaps import commit_swaps
from batch_layer.runtime.job_state import load_job_state
from batch_layer.tables import MESSAGES, STARTS
from upswell.clock import now
from upswell.core.errors import UpswellError
from upswell.core.events.visibility import redacted
from upswell.core.windows import DAY
from upswell.jvm.restarts import cause_of, wait_before_restart
from upswell.jvm.spark import spark_path
from upswell.settings import Settings
from upswell.storage import kafka
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.locks import LEASE_SECONDS, claim_within, named_lock

POLL_SECONDS = 0.5  # for a batch run's request
BACKLOG_SECONDS, BACKLOG_MESSAGES = 10, 100_000
IDLE_SECONDS = 120
EXPIRY_SECONDS = 3600
FILE_MESSAGES = 500_000
WRITING = {
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.maxConcurrentOutputFileWriters": "16",  # spares a sort by partition
    # Delta's default log store allows one writing process, so the archive runs its own table's OPTIMIZE.
    "spark.databricks.delta.autoCompact.enabled": "true",
    "spark.databricks.delta.autoCompact.maxFileSize": str(16 * 2**20),
    # It takes the live query's cores, so each time it may rewrite only 50 files of under a megabyte.
    "spark.databricks.delta.autoCompact.minFileSize": str(2**20),
    "spark.databricks.delta.autoCompact.minNumFiles": "50",
}
log = logging.getLogger(__name__)


class Archive:
    """The one writer of `messages`, on a thread of its own. It holds the archive's lock until it ends.

    If Kafka drops what it has not read, the next round records the gap and goes on.
    """

    def __init__(self, spark: SparkSession, settings: Settings) -> None:
        self._spark, self._settings, self._catalog = spark, settings, DeltaCatalog(settings)
        self._lock = named_lock(settings, ARCHIVE_LOCK)
        if not claim_within(self._lock, LEASE_SECONDS + 5):
            raise UpswellError(f"Another `upswell stream` is archiving to {settings.data}. Stop it first.")
        try:
            kafka.ensure_topics(settings)
            for table in (MESSAGES, STARTS):
                self._catalog.describe(table)
            self._starts, self._checkpoint = -1, ""
            self._resume()
        except BaseException:
            self._lock.release()
            raise
        self.error: Exception | None = None
        self._stop, self._read = threading.Event(), -1
        self._thread = threading.Thread(target=self._run, name="archive", daemon=True)
        self._thread.start()

    def wait(self, seconds: float) -> bool:
        """Whether it has ended. Raises the fault that ended it."""
        self._thread.join(seconds)
        if self.error:
            raise self.error
        return not self._thread.is_alive()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        request, expired = None, time.monotonic() + 60 - EXPIRY_SECONDS
        archived = looked = float("-inf")
        try:
            while not self._stop.is_set():
                self._lock.confirm()
                commit_swaps(self._catalog)
                before, request, clock = request, last_request(self._catalog), time.monotonic()
                if request != before or clock - looked >= BACKLOG_SECONDS:
                    looked, held = clock, self._held()
                    idle = held != self._read and clock - archived >= IDLE_SECONDS
                    if request != before or idle or not 0 <= held - self._read < BACKLOG_MESSAGES:
                        self._catch_up()
                        archived, self._read = clock, held
                if self._settings.retention_days and clock - expired >= EXPIRY_SECONDS:
                    expired = clock
                    try:
                        expire_messages(self._spark, self._settings, now())
                    except Exception as error:
                        log.warning("Old messages were not removed: %s", cause_of(error))
                self._stop.wait(POLL_SECONDS)
        except Exception as error:
            self.error = error
        finally:
            self._lock.release()

    def _held(self) -> int:
        topics = self._settings.kafka_topic, self._settings.moderation_topic
        return sum(high for topic in topics for _, high in kafka.watermarks(self._settings, topic).values())

    def _catch_up(self) -> None:
        query = self._start(self._resume())
        try:
            while not query.awaitTermination(1) and not self._stop.is_set():
                self._lock.confirm()
        finally:
            with suppress(Exception):
                query.stop()

    def _resume(self) -> dict[str, tuple[str, dict[int, int]]]:
        """The table says where to go on. A checkpoint serves only while the offsets follow on unbroken."""
        settings, catalog = self._settings, self._catalog
        resumed = {
            name: resume(settings, catalog, name, found) for name, found in topic_ids(settings).items()
        }
        if (starts := catalog.open(STARTS).version()) != self._starts:
            system, root = catalog.filesystem()
            with suppress(FileNotFoundError):
                system.delete_dir(f"{root}/checkpoints/archive")
            self._starts = starts
            self._checkpoint = spark_path(f"{catalog.url}/checkpoints/archive/{secrets.token_hex(8)}")
        return resumed

    def _start(self, resumed: dict[str, tuple[str, dict[int, int]]]) -> StreamingQuery:
        for name, value in WRITING.items():
            self._spark.conf.set(name, value)
        logs = sql.create_map(
            *(sql.lit(text) for topic, (name, _) in resumed.items() for text in (topic, name))
        )
        return (
            self._spark.readStream.format("kafka")
            .options(**kafka.spark_options(self._settings))
            .option("kafka.isolation.level", "read_committed")
            .option("subscribe", ",".join(resumed))
            .option("startingOffsets", json.dumps({topic: start for topic, (_, start) in resumed.items()}))
            .option("maxOffsetsPerTrigger", self._settings.batch_messages)
            .load()
            .withColumns({"log": logs[sql.col("topic")], "partition": sql.col("partition").cast("string")})
            .withColumn("value", _without_private_text(sql.col("value")))
            .withColumnRenamed("timestamp", "received")
            .select(*MESSAGES.columns)
            .writeStream.format("delta")
            .queryName(f"archive-{self._settings.kafka_topic}")
            .partitionBy(*MESSAGES.partitions)
            .option("maxRecordsPerFile", FILE_MESSAGES)
            .option("checkpointLocation", self._checkpoint)
            .trigger(availableNow=True)
            .start(spark_path(self._catalog.location(MESSAGES)))
        )


def _without_private_text(value: Column) -> Column:
    """Only the messages that name a visibility go to Python."""

    def redact(values: pa.Array) -> pa.Array:
        if values.null_count == len(values):
            return values
        return redacted(pl.Series(values)).to_arrow().cast(pa.binary())

    named = sql.when(value.contains(sql.lit(b'"visibility"')), value)
    return sql.coalesce(sql.arrow_udf(redact, "binary")(named), value)  # type: ignore[call-overload]


def start_archive(spark: SparkSession, settings: Settings) -> Archive:
    return Archive(spark, settings)


def keep_archiving(spark: SparkSession, settings: Settings, stop: threading.Event) -> None:
    """Restarts the archive after each fault. Returns when told to stop."""
    while not stop.is_set():
        try:
            archive = start_archive(spark, settings)
            while not stop.wait(1) and not archive.wait(0):
                pass
            archive.stop()
        except Exception as error:
            wait_before_restart(spark, "archive", error, stop)


def expire_messages(spark: SparkSession, settings: Settings, now: int) -> None:
    """Removes events past their retention, once batch has ingested them. Moderation is kept for good."""
    catalog = DeltaCatalog(settings)
    ingested, archived = load_job_state(catalog).offsets, Archived(catalog)
    horizon = now - settings.retention_days * DAY
    old = archived.files.filter(pl.col("low_received") < horizon, pl.col("topic") == settings.kafka_topic)
    # A partition's last message stays, as it marks where the archive goes on.
    parts = [
        f"(log = '{name}' AND partition = '{number}' AND offset < {min(ingested[name, number], end) - 1})"
        for name, number in old.select("log", "partition").unique().iter_rows()
        if (name, number) in ingested and (end := archived.positions(name)[int(number)].offset)
    ]
    if parts:
        messages = DeltaTable.forPath(spark, spark_path(catalog.location(MESSAGES)))
        messages.delete(f"received < timestamp_millis({horizon}) AND ({' OR '.join(parts)})")
