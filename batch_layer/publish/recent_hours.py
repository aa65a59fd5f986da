"""Writes each scope's exact hours before the cutoff, which the API merges with the live counts."""

import polars as pl

from batch_layer.aggregate import backlog
from batch_layer.aggregate.scope_cap import busiest
from batch_layer.checks import require
from batch_layer.days import RECENT_HOURS_LENGTH
from batch_layer.runtime.context import RunContext
from batch_layer.runtime.job_state import JobState, Window
from batch_layer.runtime.private_files import LEADERS, SCOPE_HOURS
from batch_layer.window.details import Details, write_views
from batch_layer.window.leaders import choose_leaders
from batch_layer.window.plan import SHARD_ROWS, Plan
from upswell.core.scopes import GLOBAL, SEARCH
from upswell.core.windows import HOUR, iso

# Up to this many times `CHEAP_USES`, a window is made from the tables each time, with exact authors.
CARRIED_ABOVE = 5
EVERYONE = [GLOBAL, SEARCH + GLOBAL]


def write_recent_hours(run: RunContext, version: int, cutoff: int) -> int:
    """Notes the window's state in the job state. Returns the uses of the busiest scope that got no view."""
    engine, catalog, job_state, plan = run.engine, run.catalog, run.job_state, _plan(run, cutoff)
    before = catalog.read(SCOPE_HOURS, plan.state.get(SCOPE_HOURS.name, []), plan.start)
    changes = plan.changes(engine, job_state)
    leaders, sums = choose_leaders(engine, plan, changes, before)
    _check(job_state, plan, sums)

    uses = sums.group_by("scope").agg(uses=pl.sum("total"))
    listed = busiest(uses.filter(~pl.col("scope").is_in(EVERYONE)), run.settings.max_scopes)
    details = Details(plan, leaders, sums.filter(pl.col("scope").is_in([*listed, *EVERYONE])))
    fresh = details.leaders().filter("fresh")["tag"].unique()
    of_fresh = plan.uses(engine, job_state, plan.start, plan.since, fresh) if len(fresh) else []
    state, written = write_views(engine, details, changes, of_fresh, run.sink, version)
    catalog.remove(f"{LEADERS.name}/{file.path}" for file in leaders)

    shown = pl.concat([before.clear(), *written])
    left_out = sums.join(shown, "scope", "anti").with_columns(ceiling="total")
    job_state.cutoff, job_state.window = cutoff, None
    if plan.carried:
        state[SCOPE_HOURS.name] = catalog.write(SCOPE_HOURS, pl.concat([shown, left_out]))
        job_state.window = Window(cutoff, state)
    return max(uses.join(left_out, "scope", "semi")["uses"], default=0)


def _plan(run: RunContext, cutoff: int) -> Plan:
    job_state, start = run.job_state, cutoff - RECENT_HOURS_LENGTH
    carried = job_state.uses_in(range(start, cutoff, HOUR)) > CARRIED_ABOVE * backlog.CHEAP_USES
    window = job_state.window
    if not (carried and window and start < window.cutoff <= cutoff):
        window = Window(start, {})
    rows = job_state.uses_in(range(window.cutoff, cutoff, HOUR))
    rows += sum(file.rows for files in window.files.values() for file in files)
    return Plan(
        *(run.catalog, job_state.rules(), start, window.cutoff, cutoff, window.files, carried),
        pairs=run.settings.summary_size * run.settings.shards,
        shards=run.engine.shards(rows, SHARD_ROWS),
    )


def _check(job_state: JobState, plan: Plan, sums: pl.DataFrame) -> None:
    """The window must agree with each hour whose counts are current."""
    totals = dict(sums.filter(pl.col("scope").is_in(EVERYONE)).group_by("hour").agg(pl.sum("total")).rows())
    for hour in range(plan.start, plan.cutoff, HOUR):
        if hour not in job_state.changed_hours and hour not in job_state.stale_hours:
            counted = job_state.hours[hour].counted_uses if hour in job_state.hours else 0
            require(f"uses in the view of the hour from {iso(hour)}", totals.get(hour, 0), counted)
