"""A batch run. Each step does what the ledger says is owed, so any step can be repeated or cut short."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

import polars as pl

from batch_layer import upkeep
from batch_layer.catching_up import Held, unread, wait_for_archive
from batch_layer.counts import recount
from batch_layer.daily import publish_reports
from batch_layer.days import day_of, days_of
from batch_layer.engine import Engine
from batch_layer.intake import take_in
from batch_layer.ledger import Ledger, commit, recover
from batch_layer.locks import Lock, run_lock
from batch_layer.positions import Archived
from batch_layer.publishing import baselines_due, publish_views, wait_until_live
from batch_layer.rule_changes import adopt_rules, archived_decisions
from batch_layer.uses import Span
from batch_layer.year.job import publish_years
from upswell import clock
from upswell.core.decisions import Decision
from upswell.core.errors import Unavailable
from upswell.core.history import HISTORY
from upswell.core.moderation import Rules
from upswell.core.windows import DAY, HOUR, floor, iso
from upswell.core.wording import counted
from upswell.jvm.spark import spark_session
from upswell.settings import Settings
from upswell.storage.cassandra import Store
from upswell.storage.delta import Lake
from upswell.storage.moderation import restore
from upswell.storage.reports import reported_until
from upswell.storage.shelves import BATCH_STATE

Say = Callable[[str], None]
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
    span: Span | None = None,
    *,
    years: Iterable[int] | None = None,
    from_archive: bool = False,
    engine: Engine | None = None,
    say: Say = lambda _: None,
) -> None:
    """With no step, all that is due. `span` is counted again even if nothing in it has changed."""
    engine = engine or spark_engine(settings)
    with Store(settings) as store, run_lock(settings, say) as lock:
        lake = Lake(settings)
        run = Run(settings, engine, lake, store, lock, recover(lake, from_archive), say, time.monotonic())
        if step == "upkeep":
            run.tidy(thorough=True)
            return
        archived, decisions = run.take_in(patient=step != "rebuild")
        if not run.ledger.messages:
            say("The archive holds no events yet, so there is nothing to publish.")
            return
        views, reports = step not in ("daily", "year"), step != "hourly"
        if step == "baselines" and span:
            run.ledger.baselines_cutoff = 0  # they are of the present, whatever the dates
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
            run.tidy(thorough=False)
        if views:
            wait_until_live(store)


@dataclass
class Run:
    settings: Settings
    engine: Engine
    lake: Lake
    store: Store
    lock: Lock
    ledger: Ledger
    say: Say
    started: float

    def take_in(self, patient: bool) -> tuple[Archived, list[Decision]]:
        ledger = self.ledger
        archived, held = self._catch_up(patient)
        ends = held.ends(archived) if held else {}
        moderation = pl.col("topic") == self.settings.moderation_topic
        decisions = archived_decisions(self.lake, unread(archived, moderation, {}, ends))
        restore(self.store, decisions)
        touched = adopt_rules(self.engine, self.lake, ledger, Rules.from_decisions(decisions))
        if parts := unread(archived, pl.col("topic") == self.settings.kafka_topic, ledger.offsets, ends):
            self.say("Taking in new messages.")
            before = ledger.messages
            touched |= take_in(self.engine, self.lake, ledger, parts)
            for part in parts:
                place = part.log, part.partition
                ledger.offsets[place] = max(part.end, ledger.offsets.get(place, 0))
            ledger.views_stale = True
            self.say(f"Took in {counted(ledger.messages - before, 'message')}.")
        ledger.read_until = max(ledger.read_until, held.at if held else archived.read_until())
        if ledger.zone != self.settings.report_zone:
            ledger.zone = self.settings.report_zone
            ledger.stale_days = ledger.days.keys() | days_of(ledger.hours, ledger.zone)
        ledger.stale_hours |= touched
        ledger.stale_days |= days_of(touched, ledger.zone)
        self._commit()
        return archived, decisions

    def mark_stale(self, span: Span | None, hourly: bool, daily: bool, everything: bool) -> None:
        ledger = self.ledger
        if span:
            hours = {hour for hour in ledger.hours if span[0] - HOUR < hour < span[1]}
            first, last = (
                day_of(min(max(edge, 0), ledger.read_until), ledger.zone) for edge in (span[0], span[1] - 1)
            )
            ledger.stale_hours |= hours if hourly else set()
            ledger.stale_days |= {
                day for day in days_of(hours, ledger.zone) if daily and first <= day <= last
            }
        # An empty Cassandra is filled again without being asked.
        if everything or reported_until(self.store) is None:
            ledger.unreported_days |= ledger.days.keys()
        state = self.store.get(BATCH_STATE)
        if everything or state is None or state.version != ledger.version:
            ledger.views_stale, ledger.baselines_cutoff = True, 0

    def count(self, hourly: bool, daily: bool) -> None:
        ledger = self.ledger
        hours, days = set(ledger.stale_hours if hourly else ()), set(ledger.stale_days if daily else ())
        if not hours and not days:
            return
        recount(self.engine, self.lake, ledger, hours, days)
        ledger.stale_hours -= hours
        ledger.stale_days -= days
        ledger.unreported_days |= days
        ledger.days |= dict.fromkeys(days, ledger.sequence + 1)
        ledger.views_stale |= bool(hours)
        if any(ledger.baselines_cutoff - HISTORY <= hour < ledger.baselines_cutoff for hour in hours):
            ledger.baselines_cutoff = 0
        self._commit()
        self.say(f"Counted {counted(len(hours), 'hour')} and {counted(len(days), 'day')}.")

    def report(self) -> None:
        self.lock.confirm()
        publish_reports(self.engine, self.settings, self.store, self.ledger, _new_version(self.ledger))
        if self.ledger.unreported_days:
            self.say(f"Published the reports of {counted(len(self.ledger.unreported_days), 'day')}.")
            self.ledger.unreported_days = set()
            self._commit()

    def publish(self, archived: Archived, decisions: list[Decision], with_baselines: bool) -> None:
        ledger, state = self.ledger, self.store.get(BATCH_STATE)
        cutoff = max(floor(ledger.read_until, HOUR), state.cutoff if state else 0)
        baselines = with_baselines and baselines_due(ledger, cutoff)
        if (
            state
            and (state.cutoff, state.gaps) == (cutoff, archived.gaps())
            and not (ledger.views_stale or baselines)
        ):
            self.say(f"Nothing new. Counts are exact until {iso(cutoff)}.")
            return
        version = max(_new_version(ledger), state.version + 1 if state else 0)
        publish_views(self, version, cutoff, archived.gaps(), decisions, baselines)
        ledger.version, ledger.views_stale = version, False
        self._commit()
        self.say(f"Published the views. Counts are exact until {iso(cutoff)}.")

    def tidy(self, thorough: bool) -> None:
        merged = upkeep.compact(self.engine, self.lake, self.ledger, 2 if thorough else upkeep.MANY_FILES)
        now, removed = clock.now(), 0
        if due := thorough or now - self.ledger.vacuumed_at > DAY:
            removed, self.ledger.vacuumed_at = upkeep.vacuum(self.lake), now
        if merged or due:
            self._commit()
        if thorough or merged or removed:
            self.say(f"Merged {counted(merged, 'file')}. Removed {counted(removed, 'old file')}.")

    def _catch_up(self, patient: bool) -> tuple[Archived, Held | None]:
        if not patient:
            with suppress(Unavailable):
                held, archived = Held.now(self.settings), Archived(self.lake)
                if not held.missing(archived):
                    return archived, held
            return Archived(self.lake), None
        held, archived = Held.now(self.settings), Archived(self.lake)
        if any(topic == self.settings.kafka_topic for topic, _ in held.missing(archived)):
            self.say("Starting Spark.")
            self.engine.session()  # while the archive catches up
        return wait_for_archive(self.settings, held, self.say), held

    def _commit(self) -> None:
        self.lock.confirm()
        commit(self.lake, self.ledger)


def _new_version(ledger: Ledger) -> int:
    """By the clock, so that none is used twice even if the ledger and Cassandra are both lost."""
    return max(clock.now(), ledger.version + 1)
