"""A batch run: wait for the archive, ingest, count, check, publish, and maintain the tables.

Each step does what the job state says is owed, so any step can be repeated or cut short.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial

from batch_layer import maintenance
from batch_layer.aggregate.step import count, mark_asked, settle
from batch_layer.aggregate.uses import Interval
from batch_layer.checks import CheckFailed, audit, require
from batch_layer.erasure.step import erase_users
from batch_layer.ingest.migration import migrate, migrate_runs
from batch_layer.ingest.step import ingest_new
from batch_layer.publish.reports import report
from batch_layer.publish.views import publish_views, stage_views, wait_until_live
from batch_layer.runtime.context import RunContext, Say
from batch_layer.runtime.engine import Engine
from batch_layer.runtime.heartbeat import heartbeat
from batch_layer.runtime.job_state import FIRST_FORMAT_FILE, load_job_state
from batch_layer.runtime.recovery import is_current, recover, table_ids
from batch_layer.year.job import publish_years
from upswell import clock
from upswell.core.windows import DAY
from upswell.core.wording import counted
from upswell.jvm.spark import spark_session
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.locks import run_lock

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


@contextmanager
def locked_run(
    settings: Settings, engine: Engine | None = None, say: Say = lambda _: None, from_archive: bool = False
) -> Iterator[RunContext]:
    """Takes the batch lock, recovers and migrates the tables, and fences any earlier run."""
    engine, catalog = engine or spark_engine(settings), DeltaCatalog(settings, sole_writer=True)
    with Store(settings) as store, run_lock(settings, say) as lock:
        job_state = recover(catalog, settings.kafka_topic, from_archive)
        if not is_current(job_state):
            say("Migrating the tables.")
            job_state = migrate(engine, catalog, job_state)
        migrate_runs(catalog, job_state)
        run = RunContext(settings, engine, catalog, store, lock, job_state, say)
        if not job_state.tables:
            job_state.tables = table_ids(catalog, job_state)
            run.commit()
            maintenance.vacuum_private(catalog, job_state, hours=0)
            catalog.remove([FIRST_FORMAT_FILE])
        yield run


def run_batch(
    settings: Settings,
    step: str | None = None,
    interval: Interval | None = None,
    *,
    years: Iterable[int] | None = None,
    scopes: Collection[str] = (),
    from_archive: bool = False,
    staged: bool = False,
    engine: Engine | None = None,
    say: Say = lambda _: None,
) -> None:
    """With no step, all that is due. `interval` is counted again even if nothing in it has changed.

    `scopes` get a year's report however small they are. A `staged` run stops before its check, and leaves a
    failed one to be reported there: see stages.py.
    """
    command = f"upswell batch {step or ''}".strip()
    with locked_run(settings, engine, say, from_archive) as run, heartbeat(settings, command, say) as run.say:
        run.job_state.failed_checks.pop(step or "", None)
        try:
            _compute(run, step, interval, years, scopes, publish=not staged)
        except CheckFailed as failure:
            if not staged:
                raise
            committed = load_job_state(run.catalog)
            committed.pending, committed.failed_checks[step or ""] = {}, str(failure)
            run.job_state = committed
            run.commit()


def check(run: RunContext) -> None:
    for figure in audit(run.catalog, run.job_state):
        require(*figure)


def _compute(
    run: RunContext,
    step: str | None,
    interval: Interval | None,
    years: Iterable[int] | None,
    scopes: Collection[str],
    publish: bool,
) -> None:
    if step == "upkeep" and not run.job_state.messages and run.job_state.unreported_days:
        step = None  # the tables have just been emptied, to be made again
    if step == "upkeep":
        _maintain(run, thorough=True)
        return
    archived, erasures = ingest_new(run, patient=step != "rebuild")
    erase_users(run, erasures)
    if not run.job_state.messages:
        run.say("The archive holds no events yet, so there is nothing to publish.")
        return
    views, reports = step not in ("daily", "year"), step != "hourly"
    if step == "baselines" and interval:
        run.job_state.baselines_cutoff = 0  # they are of the present, whatever the dates
    mark_asked(run, None if step == "baselines" else interval, views, reports, everything=step == "rebuild")
    count(run, hourly=views, daily=reports)
    if reports:
        report(run)
    if views:
        stage_views(run, archived, with_baselines=step != "hourly")
    if views and publish:
        check(run)
        publish_views(run)
    if step in (None, "year", "rebuild"):
        force = step == "rebuild" or (step == "year" and interval is not None)
        publish_years(run, years, scopes, force)
    if maintenance.compact_indexes(run.engine, run.catalog, run.job_state):
        run.commit()
    if step is None:
        _maintain(run, thorough=False)
    if views and publish:
        wait_until_live(run.store)


def _maintain(run: RunContext, thorough: bool) -> None:
    job_state, now, removed = run.job_state, clock.now(), 0
    if daily := thorough or now - job_state.vacuumed_at > DAY:
        settle(run)
        report(run)
    merged = maintenance.compact(
        run.engine, run.catalog, job_state, 2 if thorough else maintenance.MANY_FILES
    )
    if merged:
        run.commit()
    if daily:
        removed, job_state.vacuumed_at = maintenance.vacuum(run.catalog, job_state), now
        run.commit()
    if thorough or merged or removed:
        run.say(f"Merged {counted(merged, 'file')}. Removed {counted(removed, 'old file')}.")
