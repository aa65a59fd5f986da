"""The streaming sink from Kafka to Delta: every message of both topics, unchanged and exactly once."""

import json
import logging
import secrets
import threading
import time
from contextlib import suppress

import polars as pl
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.streaming import StreamingQuery

from batch_layer.archive.positions import ARCHIVE_LOCK, Archived, resume, topic_ids
from batch_layer.runtime.job_state import load_job_state
from batch_layer.tables import MESSAGES
from upswell.clock import now
from upswell.core.errors import Unavailable, UpswellError
from upswell.core.windows import DAY, SECOND
from upswell.jvm.restarts import wait_before_restart
from upswell.jvm.spark import spark_path
from upswell.settings import Settings
from upswell.storage import kafka
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.locks import LEASE_SECONDS, Lock, claim_within, named_lock

# A Delta commit costs the same however little it holds.
TRIGGER_SECONDS = 5
EXPIRY_SECONDS = 3600
FILE_MESSAGES = 500_000
WRITING = {
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.maxConcurrentOutputFileWriters": "16",  # spares a sort by partition
    # Delta's default log store allows one writing process, so the archive compacts its own table.
    "spark.databricks.delta.autoCompact.enabled": "true",
    "spark.databricks.delta.autoCompact.maxFileSize": str(16 * 2**20),
    # It takes the live query's cores, so each time it may rewrite only 50 files of under a megabyte.
    "spark.databricks.delta.autoCompact.minFileSize": str(2**20),
    "spark.databricks.delta.autoCompact.minNumFiles": "50",
}


def keep_archiving(spark: SparkSession, settings: Settings, stop: threading.Event) -> None:
    """Restarts the query after each fault. Returns when told to stop."""
    while not stop.is_set():
        try:
            query = start_archive(spark, settings)
            while not stop.wait(1) and not query.awaitTermination(1):
                pass
            with suppress(Exception):
                query.stop()
        except Exception as error:
            wait_before_restart(spark, "archive", error, stop)


def start_archive(spark: SparkSession, settings: Settings) -> StreamingQuery:
    """If Kafka drops what the query has not read, it fails; the next start records the gap and goes on."""
    lock = named_lock(settings, ARCHIVE_LOCK)
    if not claim_within(lock, LEASE_SECONDS + 5):
        raise UpswellError(f"Another `upswell stream` is archiving to {settings.data}. Stop it first.")
    try:
        query = _start(spark, settings)
    except BaseException:
        lock.release()
        raise
    threading.Thread(target=_attend, args=[spark, settings, query, lock], name="archive", daemon=True).start()
    return query


def expire_messages(spark: SparkSession, settings: Settings, now: int) -> None:
    """Removes events past their retention, once batch has ingested them. Moderation is kept for good."""
    catalog = DeltaCatalog(settings)
    ingested, archived = load_job_state(catalog).offsets, Archived(catalog)
    horizon = now - settings.retention_days * DAY
    old = archived.files.filter(pl.col("low_received") < horizon, pl.col("topic") == settings.kafka_topic)
    # A partition's last message stays, as it marks where the archive goes on.
    parts = [
        f"(log = '{log}' AND partition = '{partition}' AND offset < {min(ingested[log, partition], end) - 1})"
        for log, partition in old.select("log", "partition").unique().iter_rows()
        if (log, partition) in ingested and (end := archived.positions(log)[int(partition)].offset)
    ]
    if parts:
        spark.sql(
            f"DELETE FROM delta.`{spark_path(catalog.location(MESSAGES))}` "
            f"WHERE received < timestamp_millis({horizon}) AND ({' OR '.join(parts)})"
        )


def _start(spark: SparkSession, settings: Settings) -> StreamingQuery:
    catalog = DeltaCatalog(settings)
    kafka.ensure_topics(settings)
    catalog.open(MESSAGES)
    resumed = {topic: resume(settings, catalog, topic, found) for topic, found in topic_ids(settings).items()}
    for name, value in WRITING.items():
        spark.conf.set(name, value)
    # Each start goes on from what the table holds, so it needs a checkpoint only while it runs.
    system, root = catalog.filesystem()
    with suppress(FileNotFoundError):
        system.delete_dir(f"{root}/checkpoints/archive")
    logs = sql.create_map(*(sql.lit(text) for topic, (log, _) in resumed.items() for text in (topic, log)))
    return (
        spark.readStream.format("kafka")
        .options(**kafka.spark_options(settings))
        .option("kafka.isolation.level", "read_committed")
        .option("subscribe", ",".join(resumed))
        .option("startingOffsets", json.dumps({topic: offsets for topic, (_, offsets) in resumed.items()}))
        .option("maxOffsetsPerTrigger", settings.batch_messages)
        .load()
        .withColumns({"log": logs[sql.col("topic")], "partition": sql.col("partition").cast("string")})
        .withColumnRenamed("timestamp", "received")
        .select(*MESSAGES.columns)
        .writeStream.format("delta")
        .queryName(f"archive-{settings.kafka_topic}")
        .partitionBy(*MESSAGES.partitions)
        .option("maxRecordsPerFile", FILE_MESSAGES)
        .option("checkpointLocation", spark_path(f"{catalog.url}/checkpoints/archive/{secrets.token_hex(8)}"))
        .trigger(processingTime=f"{round(TRIGGER_SECONDS * SECOND)} milliseconds")
        .start(spark_path(catalog.location(MESSAGES)))
    )


def _attend(spark: SparkSession, settings: Settings, query: StreamingQuery, lock: Lock) -> None:
    """Holds the lock while the query runs, and applies the retention as the table's one writer."""
    due = time.monotonic() + 60
    try:
        # Whoever started the query hears of its failure from Spark.
        with suppress(Exception):
            while not query.awaitTermination(1):
                try:
                    lock.confirm()
                except Unavailable:
                    query.stop()
                if settings.retention_days and time.monotonic() >= due:
                    due = time.monotonic() + EXPIRY_SECONDS
                    try:
                        expire_messages(spark, settings, now())
                    except Exception as error:
                        logging.getLogger(__name__).warning("Old messages were not removed: %s", error)
    finally:
        lock.release()
