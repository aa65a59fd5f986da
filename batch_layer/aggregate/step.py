"""The count step: counts the hours and days that are due, in one commit."""

from batch_layer.aggregate import backlog
from batch_layer.aggregate.hidden_keys import write_hidden_keys
from batch_layer.aggregate.recount import recount
from batch_layer.aggregate.uses import Interval
from batch_layer.days import day_of, days_of
from batch_layer.runtime.context import RunContext
from upswell.core.windows import HOUR
from upswell.core.wording import counted
from upswell.storage.cassandra.reports import reported_until
from upswell.storage.cassandra.views import BATCH_STATE


def mark_asked(
    run: RunContext, interval: Interval | None, hourly: bool, daily: bool, everything: bool
) -> None:
    """Adds what the user asked for, and what Cassandra has lost, to what is due."""
    job_state = run.job_state
    if interval:
        hours = {hour for hour in job_state.hours if interval[0] - HOUR < hour < interval[1]}
        first, last = (
            day_of(min(max(edge, 0), job_state.read_until), job_state.zone)
            for edge in (interval[0], interval[1] - 1)
        )
        job_state.stale_hours |= hours if hourly else set()
        job_state.stale_days |= {
            day for day in days_of(hours, job_state.zone) if daily and first <= day <= last
        }
    if everything or reported_until(run.store) is None:
        job_state.unreported_days |= job_state.days.keys()
    state = run.store.get(BATCH_STATE)
    known = job_state.version, job_state.staged.version if job_state.staged else None
    if everything or (state.version if state else 0) not in known:
        job_state.views_stale, job_state.baselines_cutoff = True, 0
        job_state.staged = job_state.window = None


def count(run: RunContext, hourly: bool, daily: bool) -> None:
    job_state = run.job_state
    hours = backlog.due_hours(job_state) if hourly else set()
    count_periods(run, hours, backlog.due_days(job_state) if daily else set())


def settle(run: RunContext) -> None:
    """Counts the changed days that have waited longest."""
    count_periods(run, set(), backlog.longest_waiting(run.job_state))


def count_periods(run: RunContext, hours: set[int], days: set[int]) -> None:
    """A day's changed hours are counted with it, as they are read anyway."""
    job_state = run.job_state
    hours = hours | backlog.changed_hours_of(job_state, days)
    if hours or days:
        recount(run.engine, run.catalog, job_state, hours, days)
    write_hidden_keys(run)
    backlog.note_counted(job_state, hours, days)
    if hours or days or job_state.pending:
        run.commit()
    if hours or days:
        run.say(f"Counted {counted(len(hours), 'hour')} and {counted(len(days), 'day')}.")
