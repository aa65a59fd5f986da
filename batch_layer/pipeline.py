"""A batch run: ingest, aggregate, publish, review the year, and maintain the tables.

Each step does what the job state says is owed, so any step can be repeated or cut short.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial

import polars as pl

from batch_layer import maintenance
from batch_layer.aggregate.recount import recount
from batch_layer.aggregate.uses import Interval
from batch_layer.archive.end_offsets import EndOffsets, request_commit, unread, wait_for_archive
from batch_layer.archive.positions import ARCHIVE_LOCK, Archived
from batch_layer.days import day_of, days_of
from batch_layer.ingest.messages import ingest
from batch_layer.ingest.rule_changes import adopt_rules, archived_decisions
from batch_layer.publish.daily_reports import publish_reports
from batch_layer.publish.views import baselines_due, publish_views, wait_until_live
from batch_layer.runtime.context import RunContext, Say
from batch_layer.runtime.engine import Engine
from batch_layer.runtime.job_state import JobState, commit, recover
from batch_layer.year.job import publish_years
from upswell import clock
from upswell.core.errors import Unavailable
from upswell.core.moderation.decisions import Decision
from upswell.core.moderation.rules import Rules
from upswell.core.scoring.history import HISTORY
from upswell.core.windows import DAY, HOUR, floor, iso
from upswell.core.wording import counted
from upswell.jvm.spark import spark_session
from upswell.settings import Settings
from upswell.storage.cassandra.reports import reported_until
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_STATE
from upswell.storage.decisions import restore
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.locks import named_lock, run_lock

SPARK = {
    # There is nothing to plan: each job's tasks and shards are fixed beforehand.
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(8 * 2**20),
    "spark.buffer.size": str(2**20),
    "spark.shuffle.file.buffer": "256k",
    "spark.cleaner.periodicGC.interval": "1min",  # shuffle files go only when their owners are collected
    # A task needs the memory that the last one freed, and fresh pages would take a fifth of its time.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(512 * 2**20),
    "spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system",
    "spark.executorEnv._RJEM_MALLOC_CONF": "dirty_decay_ms:30000",  # Polars' allocator
}


def spark_engine(settings: Settings) -> Engine:
    """Starts its JVM only once there is a job."""
    return Engine(cache(partial(spark_session, settings, "batch", light=True, **SPARK)))


def run_batch(
    settings: Settings,
    step: str | None = None,
    span: Interval | None = None,
    *,
    years: Iterable[int] | None = None,
    from_archive: bool = False,
    engine: Engine | None = None,
    say: Say = lambda _: None,
) -> None:
    """With no step, all that is due. `span` is counted again even if nothing in it has changed."""
    engine = engine or spark_engine(settings)
    with Store(settings) as store, run_lock(settings, say) as lock:
        catalog = DeltaCatalog(settings)
        run = Run(
            settings, engine, catalog, store, lock, recover(catalog, from_archive), say, time.monotonic()
        )
        if step == "upkeep":
            run.maintain(thorough=True)
            return
        archived, decisions = run.ingest(patient=step != "rebuild")
        if not run.job_state.messages:
            say("The archive holds no events yet, so there is nothing to publish.")
            return
        views, reports = step not in ("daily", "year"), step != "hourly"
        if step == "baselines" and span:
            run.job_state.baselines_cutoff = 0  # they are of the present, whatever the dates
        run.mark_stale(None if step == "baselines" else span, views, reports, everything=step == "rebuild")
        run.count(hourly=views, daily=reports)
        if reports:
            run.report()
        if views:
            run.publish(archived, decisions, with_baselines=step != "hourly")
        if step in (None, "year", "rebuild"):
            force = step == "rebuild" or (step == "year" and span is not None)
            publish_years(engine, settings, store, years, force, say)
        if step is None:
            run.maintain(thorough=False)
        if views:
            wait_until_live(store)


class Run(RunContext):
    def ingest(self, patient: bool) -> tuple[Archived, list[Decision]]:
        job_state = self.job_state
        archived, kafka_ends = self._catch_up(patient)
        ends = kafka_ends.ends(archived) if kafka_ends else {}
        moderation = pl.col("topic") == self.settings.moderation_topic
        decisions = archived_decisions(self.catalog, unread(archived, moderation, {}, ends))
        restore(self.store, decisions)
        touched = adopt_rules(self.engine, self.catalog, job_state, Rules.from_decisions(decisions))
        if parts := unread(archived, pl.col("topic") == self.settings.kafka_topic, job_state.offsets, ends):
            self.say("Taking in new messages.")
            before = job_state.messages
            touched |= ingest(self.engine, self.catalog, job_state, parts)
            for part in parts:
                place = part.log, part.partition
                job_state.offsets[place] = max(part.end, job_state.offsets.get(place, 0))
            job_state.views_stale = True
            self.say(f"Took in {counted(job_state.messages - before, 'message')}.")
        job_state.read_until = max(
            job_state.read_until, kafka_ends.at if kafka_ends else archived.read_until()
        )
        if job_state.zone != self.settings.report_zone:
            job_state.zone = self.settings.report_zone
            job_state.stale_days = job_state.days.keys() | days_of(job_state.hours, job_state.zone)
        job_state.stale_hours |= touched
        job_state.stale_days |= days_of(touched, job_state.zone)
        self._commit()
        return archived, decisions

    def mark_stale(self, span: Interval | None, hourly: bool, daily: bool, everything: bool) -> None:
        job_state = self.job_state
        if span:
            hours = {hour for hour in job_state.hours if span[0] - HOUR < hour < span[1]}
            first, last = (
                day_of(min(max(edge, 0), job_state.read_until), job_state.zone)
                for edge in (span[0], span[1] - 1)
            )
            job_state.stale_hours |= hours if hourly else set()
            job_state.stale_days |= {
                day for day in days_of(hours, job_state.zone) if daily and first <= day <= last
            }
        # An empty Cassandra is filled again without being asked.
        if everything or reported_until(self.store) is None:
            job_state.unreported_days |= job_state.days.keys()
        state = self.store.get(BATCH_STATE)
        if everything or state is None or state.version != job_state.version:
            job_state.views_stale, job_state.baselines_cutoff = True, 0

    def count(self, hourly: bool, daily: bool) -> None:
        job_state = self.job_state
        hours, days = set(job_state.stale_hours if hourly else ()), set(job_state.stale_days if daily else ())
        if not hours and not days:
            return
        recount(self.engine, self.catalog, job_state, hours, days)
        job_state.stale_hours -= hours
        job_state.stale_days -= days
        job_state.unreported_days |= days
        job_state.days |= dict.fromkeys(days, job_state.sequence + 1)
        job_state.views_stale |= bool(hours)
        if any(job_state.baselines_cutoff - HISTORY <= hour < job_state.baselines_cutoff for hour in hours):
            job_state.baselines_cutoff = 0
        self._commit()
        self.say(f"Counted {counted(len(hours), 'hour')} and {counted(len(days), 'day')}.")

    def report(self) -> None:
        self.lock.confirm()
        publish_reports(self.engine, self.settings, self.store, self.job_state, _new_version(self.job_state))
        if self.job_state.unreported_days:
            self.say(f"Published the reports of {counted(len(self.job_state.unreported_days), 'day')}.")
            self.job_state.unreported_days = set()
            self._commit()

    def publish(self, archived: Archived, decisions: list[Decision], with_baselines: bool) -> None:
        job_state, state = self.job_state, self.store.get(BATCH_STATE)
        cutoff = max(floor(job_state.read_until, HOUR), state.cutoff if state else 0)
        baselines = with_baselines and baselines_due(job_state, cutoff)
        if (
            state
            and (state.cutoff, state.gaps) == (cutoff, archived.gaps())
            and not (job_state.views_stale or baselines)
        ):
            self.say(f"Nothing new. Counts are exact until {iso(cutoff)}.")
            return
        version = max(_new_version(job_state), state.version + 1 if state else 0)
        publish_views(self, version, cutoff, archived.gaps(), decisions, baselines)
        job_state.version, job_state.views_stale = version, False
        self._commit()
        self.say(f"Published the views. Counts are exact until {iso(cutoff)}.")

    def maintain(self, thorough: bool) -> None:
        merged = maintenance.compact(
            self.engine, self.catalog, self.job_state, 2 if thorough else maintenance.MANY_FILES
        )
        now, removed = clock.now(), 0
        if due := thorough or now - self.job_state.vacuumed_at > DAY:
            removed, self.job_state.vacuumed_at = maintenance.vacuum(self.catalog), now
        if merged or due:
            self._commit()
        if thorough or merged or removed:
            self.say(f"Merged {counted(merged, 'file')}. Removed {counted(removed, 'old file')}.")

    def _catch_up(self, patient: bool) -> tuple[Archived, EndOffsets | None]:
        if not patient:
            with suppress(Unavailable):
                kafka_ends, archived = EndOffsets.now(self.settings), Archived(self.catalog)
                if named_lock(self.settings, ARCHIVE_LOCK).taken():
                    return wait_for_archive(self.settings, kafka_ends, self.say), kafka_ends
                if not kafka_ends.missing(archived):
                    return archived, kafka_ends
            return Archived(self.catalog), None
        kafka_ends, archived = EndOffsets.now(self.settings), Archived(self.catalog)
        if any(topic == self.settings.kafka_topic for topic, _ in kafka_ends.missing(archived)):
            self.say("Starting Spark.")
            request_commit(self.catalog)
            self.engine.session()  # while the archive catches up
        return wait_for_archive(self.settings, kafka_ends, self.say), kafka_ends

    def _commit(self) -> None:
        self.lock.confirm()
        commit(self.catalog, self.job_state)


def _new_version(job_state: JobState) -> int:
    """By the clock, so that none is used twice even if the job state and Cassandra are both lost."""
    return max(clock.now(), job_state.version + 1)
