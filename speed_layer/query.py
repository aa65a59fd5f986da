"""The Structured Streaming query. It runs a micro-batch for new messages, and one when only the clock has
moved.
"""

import logging
import threading
import time

from msgspec.structs import replace
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from speed_layer.job import run_job
from speed_layer.micro_batch import MicroBatch, Report
from speed_layer.state.checkpoint import Checkpoint
from speed_layer.state.segments import StateLost
from upswell import clock
from upswell.core.moderation.rules import Rules
from upswell.core.views import Heartbeat
from upswell.core.windows import MINUTE, ONE_DAY, SECOND, floor
from upswell.jvm.spark import spark_path
from upswell.settings import Settings
from upswell.storage import kafka
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_STATE, HEARTBEAT, LIVE_SCOPES
from upswell.storage.decisions import load_rules

log = logging.getLogger(__name__)
CAUGHT_UP = 10 * SECOND
BACKLOG = 100_000  # messages beyond those that a round was planned with
SQL = {
    "spark.sql.adaptive.enabled": "false",  # it would drop a shard that has no input
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    "spark.sql.streaming.pollingDelay": "200ms",
}
# Few, large fetches; the defaults suit small consumers.
CONSUMER: dict[str, str | int] = {
    "kafka.isolation.level": "read_committed",
    "kafka.max.poll.records": 20_000,
    "kafka.max.partition.fetch.bytes": 4 << 20,
    "kafka.receive.buffer.bytes": 4 << 20,
    "kafka.fetch.max.wait.ms": 20,
}


class LiveQuery:
    def __init__(
        self, spark: SparkSession, settings: Settings, store: Store, generation: str, missing_until: int
    ) -> None:
        """Up to `missing_until`, posts were received that this Kafka never had."""
        self._missing_until = missing_until
        self.generation = generation
        self._spark, self._settings, self._store = spark.newSession(), settings, store
        for name, value in SQL.items():
            self._spark.conf.set(name, value)
        self._checkpoint = Checkpoint(settings)
        since = ONE_DAY.previous(clock.now())[0]
        self._progress = self._checkpoint.progress(generation) or self._checkpoint.new_progress(since)
        self._rules: Rules | None = None
        self._turn = threading.Lock()
        self._stopping = threading.Event()
        self._last_round = 0.0
        self._failure: Exception | None = None
        self._cleaned = False
        self._query = (
            self._spark.readStream.format("kafka")
            .options(**kafka.spark_options(settings), **CONSUMER)
            .option("subscribe", settings.kafka_topic)
            .option("startingTimestamp", self._progress.since)
            .option("startingOffsetsByTimestampStrategy", "latest")
            .option("maxOffsetsPerTrigger", settings.batch_messages)
            .option("failOnDataLoss", False)  # a loss is reported as a gap, and the stream goes on
            .load()
            .select("value", F.unix_millis("timestamp").alias("received"))
            .writeStream.queryName(f"live-{generation}")
            .option("checkpointLocation", spark_path(self._checkpoint.spark_folder(generation)))
            .foreachBatch(self._on_batch)
            .start()
        )

    def poll(self) -> None:
        """Call this often. It raises what stopped the query, and moves the windows while no input comes."""
        if failure := self._failure or self._query.exception():
            raise failure
        if self._turn.acquire(blocking=False):
            try:
                if time.monotonic() - self._last_round > self._settings.refresh_seconds + 0.2:
                    now, offsets = clock.now(), self._progress.offsets
                    marks = kafka.watermarks(self._settings, self._settings.kafka_topic)
                    if {partition: high for partition, (_, high) in marks.items()} == offsets:
                        self._round(None, self._progress.batch, offsets, marks, now)
            finally:
                self._turn.release()

    def stop(self) -> None:
        self._stopping.set()
        with self._turn:
            self._query.stop()

    def _on_batch(self, messages: DataFrame, batch: int) -> None:
        """Spark runs this at least once per micro-batch, and takes a return for success."""
        try:
            while not self._turn.acquire(timeout=0.1):
                if self._stopping.is_set():
                    raise InterruptedError("stopping")
            try:
                lag = self._take(messages, batch)
            finally:
                self._turn.release()
        except Exception as error:
            self._failure = error
            raise RuntimeError("The round failed") from None
        # The pause is here, not in a trigger, so that a backlog is read with none.
        if lag < BACKLOG:
            self._stopping.wait(self._last_round + self._settings.refresh_seconds - time.monotonic())

    def _take(self, messages: DataFrame, batch: int) -> int:
        progress, ends = self._progress, self._checkpoint.batch_end(self.generation, batch)
        if (batch, ends) == (progress.batch, progress.offsets):
            return 0
        if batch != progress.batch + 1:
            raise StateLost(f"Spark is at micro-batch {batch}, but the state is at {progress.batch}")
        now = clock.now()
        marks = kafka.watermarks(self._settings, self._settings.kafka_topic)
        return self._round(messages, batch, ends, marks, now).lag

    def _round(
        self,
        messages: DataFrame | None,
        batch: int,
        ends: dict[int, int],
        marks: dict[int, tuple[int, int]],
        now: int,
    ) -> Heartbeat:
        began = self._last_round = time.monotonic()
        progress, last = self._progress, self._progress.heartbeat
        published, state, rules = (
            self._store.get(HEARTBEAT),
            self._store.get(BATCH_STATE),
            load_rules(self._store),
        )
        replacing = published is not None and published.generation != self.generation
        micro_batch = MicroBatch(
            generation=self.generation,
            sequence=last.sequence + 1 if last else 1,
            now=max(now, last.computed_at if last else 0),
            cutoff=state.cutoff if state else None,
            baselines=state.baselines if state else 0,
            rules=rules,
            # Cassandra may have lost or rolled back its data since the last round.
            republish=self._rules is None
            or rules.blocked != self._rules.blocked
            or not (replacing or published == last),
            heads=progress.heads,
        )
        missing = [(progress.since, self._missing_until)] if self._missing_until > progress.since else []
        beat = last or Heartbeat(self.generation, 0, 0, progress.since, gaps=missing)
        moved = (floor(micro_batch.now, MINUTE), micro_batch.cutoff) != (
            floor(beat.computed_at, MINUTE),
            beat.cutoff,
        )
        heads, read_until = progress.heads, beat.read_until
        if messages is not None or moved or micro_batch.republish:
            reports = run_job(self._spark, self._settings, micro_batch, messages)
            heads, beat = [report.manifest for report in reports], _counted(beat, reports[0])
            read_until = reports[0].last_received or read_until
        lag = sum(max(high - ends.get(partition, 0), 0) for partition, (_, high) in marks.items())
        read_until = min(max(read_until, beat.read_until), micro_batch.now) if lag else micro_batch.now
        gaps = [gap for gap in beat.gaps if gap[1] > ONE_DAY.start(micro_batch.now)]
        if messages is not None and self._lost_messages(ends, marks):
            log.warning(
                "Kafka dropped messages before they were read. Windows that lack them are marked stale."
            )
            gaps.append((beat.read_until, read_until))
        beat = replace(
            beat,
            sequence=micro_batch.sequence,
            computed_at=micro_batch.now,
            read_until=read_until,
            cutoff=micro_batch.cutoff,
            gaps=gaps,
            lag=lag,
            seconds=round(time.monotonic() - began, 3),
        )
        progress = replace(progress, batch=batch, offsets=ends, heads=heads, heartbeat=beat)
        self._checkpoint.commit(self.generation, progress)
        self._progress, self._rules = progress, rules
        # During a rebuild the API goes on with the old views, until the new ones are as complete.
        if not replacing or micro_batch.now - read_until < CAUGHT_UP:
            self._publish(beat)
        return beat

    def _publish(self, beat: Heartbeat) -> None:
        self._store.put(HEARTBEAT, beat)
        if not self._cleaned and self._checkpoint.current() == self.generation:
            for old in self._checkpoint.drop_others(self.generation):
                self._store.delete(LIVE_SCOPES, [(old, part) for part in self._store.parts(LIVE_SCOPES, old)])
            self._cleaned = True

    def _lost_messages(self, ends: dict[int, int], marks: dict[int, tuple[int, int]]) -> bool:
        if starts := self._progress.offsets:
            return any(
                low > starts.get(partition, 0) or ends.get(partition, high) < starts.get(partition, 0)
                for partition, (low, high) in marks.items()
            )
        # A new generation has lost nothing if each partition still begins before its own start.
        starts = kafka.offsets_at(self._settings, self._settings.kafka_topic, self._progress.since)
        return any(0 < low == starts[partition] for partition, (low, _) in marks.items())


def _counted(beat: Heartbeat, report: Report) -> Heartbeat:
    """Every shard reads every message, so one report speaks for all."""
    running = ("messages", "uses", "repeats", "set_aside")
    current = ("scopes", "refused_scopes", "refused_scope_count")
    return replace(
        beat,
        unsettled_at=max(beat.unsettled_at, report.unsettled_at),
        **{name: getattr(beat, name) + getattr(report, name) for name in running},
        **{name: getattr(report, name) for name in current},
    )
