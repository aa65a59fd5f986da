"""Write, audit, publish: a version of the views is written and checked, and then one row switches to it."""

import time

import numpy as np
import polars as pl
from msgspec.structs import replace

from batch_layer.archive.positions import Archived
from batch_layer.publish.baselines import write_baselines
from batch_layer.publish.live_error import live_error
from batch_layer.publish.recent_hours import write_recent_hours
from batch_layer.runtime.context import RunContext
from batch_layer.runtime.versions import expire, note_scopes, versions
from batch_layer.tables import OUTCOMES, RUNS, USES
from upswell import clock
from upswell.core.scoring.baselines import REFRESH
from upswell.core.views import BatchInputs, BatchState
from upswell.core.windows import HOUR, MINUTE, SECOND, floor, iso
from upswell.storage.cassandra.baselines import BASELINE, drop_known_authors
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_INPUTS, BATCH_STATE, HEARTBEAT, RECENT_HOURS

LIVE_WAIT_SECONDS = 10


def stage_views(run: RunContext, archived: Archived, with_baselines: bool) -> None:
    """Writes a new version if one is due. No reader sees it yet."""
    job_state, gaps = run.job_state, archived.gaps()
    last = job_state.staged or run.store.get(BATCH_STATE)
    cutoff = max(floor(job_state.read_until, HOUR), last.cutoff if last else 0)
    baselines = with_baselines and job_state.baselines_cutoff != floor(cutoff, REFRESH)
    if last and (last.cutoff, last.gaps) == (cutoff, gaps) and not (job_state.views_stale or baselines):
        run.say(f"Nothing new. Counts are exact until {iso(cutoff)}.")
        return
    version, of_baselines = (
        max(run.new_version(), last.version + 1 if last else 0),
        last.baselines if last else 0,
    )
    if baselines:
        job_state.baselines_cutoff, job_state.baselines_changed = floor(cutoff, REFRESH), 0
        of_baselines = version if write_baselines(run, version, job_state.baselines_cutoff, gaps) else 0
    note_scopes(run.store, RECENT_HOURS, version, -1, [])  # so that even a version with no view expires
    run.store.put(BATCH_INPUTS, _inputs(run, archived), str(version))
    job_state.staged = BatchState(
        version=version,
        cutoff=cutoff,
        finished_at=0,
        baselines=of_baselines,
        first_post_at=min((file.low for file in run.catalog.files(USES)), default=None),
        messages=dict.fromkeys(OUTCOMES, 0) | job_state.accounts(),
        gaps=gaps,
        unlisted_uses=write_recent_hours(run, version, cutoff),
    )
    job_state.views_stale, job_state.staged_seconds = False, time.monotonic() - run.started
    run.commit()


def publish_views(run: RunContext) -> None:
    job_state, store = run.job_state, run.store
    if not job_state.staged:
        return
    state = replace(
        job_state.staged, finished_at=clock.now(), live_error=live_error(store, job_state.staged.version)
    )
    before = store.get(BATCH_STATE) or state
    store.put(BATCH_STATE, state)
    record = {"finished": state.finished_at, "seconds": job_state.staged_seconds, **state.messages}
    record |= {name: getattr(state, name) for name in ("version", "cutoff", "live_error")}
    job_state.change(RUNS).added += run.catalog.write(RUNS, pl.DataFrame([record]))
    job_state.version, job_state.staged = state.version, None
    run.commit()

    # A request may have read the row before this one a moment ago, so that version stays too.
    expire_views(store, state, before)
    run.say(f"Published the views. Counts are exact until {iso(state.cutoff)}.")


def expire_views(store: Store, *states: BatchState) -> None:
    """Drops every version but these."""
    shown, kept = {state.version for state in states}, {state.baselines for state in states}
    store.delete(BATCH_INPUTS, [(str(old), "") for old in versions(store, RECENT_HOURS) - shown])
    expire(store, RECENT_HOURS, shown)
    for old in versions(store, BASELINE) - kept:
        drop_known_authors(store, old)
    expire(store, BASELINE, kept)


def _inputs(run: RunContext, archived: Archived) -> BatchInputs:
    logs = archived.starts.filter(topic=run.settings.kafka_topic)["log"].tail(1).to_list()
    ingested, rules = run.job_state.offsets.items(), run.job_state.rules()
    offsets = {int(partition): offset for (log, partition), offset in ingested if log in logs}
    return BatchInputs(offsets, np.array(rules.banned, np.uint64), rules.aliases, rules.alias_names)


def wait_until_live(store: Store) -> None:
    """Gives the stream and the API time to take up the cutoff, so that they show it when the run ends."""
    state, deadline = store.get(BATCH_STATE), time.monotonic() + LIVE_WAIT_SECONDS
    while state and (heartbeat := store.get(HEARTBEAT)) and time.monotonic() < deadline:
        if time.time() * SECOND - heartbeat.computed_at > MINUTE:
            break
        if heartbeat.cutoff == state.cutoff:
            time.sleep(1)
            break
        time.sleep(0.2)
