"""Atomic publication: writes a new version of the views, and then switches readers to it with one row."""

import time

import numpy as np
import polars as pl

from batch_layer.archive.positions import Archived
from batch_layer.publish.baselines import publish_baselines
from batch_layer.publish.live_error import live_error
from batch_layer.publish.recent_hours import publish_recent
from batch_layer.publish.versions import expire, versions
from batch_layer.runtime.context import RunContext
from batch_layer.runtime.job_state import JobState
from batch_layer.tables import OUTCOMES, RUNS, USES
from upswell import clock
from upswell.core.hashing import hash_texts
from upswell.core.moderation.decisions import Decision, standing
from upswell.core.scoring.baselines import REFRESH
from upswell.core.views import BatchInputs, BatchState
from upswell.core.windows import MINUTE, SECOND, floor
from upswell.storage.cassandra.baselines import BASELINE, drop_known_authors
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import (
    BATCH_INPUTS,
    BATCH_STATE,
    HEARTBEAT,
    RECENT_HOURS,
)

LIVE_WAIT_SECONDS = 10


def baselines_due(job_state: JobState, cutoff: int) -> bool:
    return job_state.baselines_cutoff != floor(cutoff, REFRESH)


def publish_views(
    run: RunContext,
    version: int,
    cutoff: int,
    gaps: list[tuple[int, int]],
    decisions: list[Decision],
    baselines: bool,
) -> None:
    job_state, store = run.job_state, run.store
    before = store.get(BATCH_STATE)
    baselines_version = before.baselines if before else 0
    if baselines:
        job_state.baselines_cutoff = floor(cutoff, REFRESH)
        made = publish_baselines(
            run.engine, run.settings, job_state, version, job_state.baselines_cutoff, gaps
        )
        baselines_version = version if made else 0
    bans = [decision for decision in standing(decisions).values() if decision.action == "ban"]
    banned_at = dict(zip(hash_texts([ban.subject for ban in bans]), (ban.at for ban in bans), strict=True))
    retracted = publish_recent(run.engine, run.settings, job_state, version, cutoff, banned_at)
    accounts = dict.fromkeys(OUTCOMES, 0) | job_state.accounts()
    state = BatchState(
        version=version,
        cutoff=cutoff,
        finished_at=clock.now(),
        first_post_at=min((file.low for file in run.catalog.files(USES)), default=None),
        messages=accounts,
        gaps=gaps,
        taken_back={tag: last for tag, (last, _) in retracted.items()},
        taken_back_posts={tag: posts for tag, (_, posts) in retracted.items()},
        live_error=live_error(store, version),
        baselines=baselines_version,
    )
    store.put(BATCH_INPUTS, _inputs(run), str(version))
    run.lock.confirm()
    store.put(BATCH_STATE, state)

    record = {
        "finished": state.finished_at,
        "version": version,
        "cutoff": cutoff,
        "live_error": state.live_error,
    }
    run.catalog.append(RUNS, pl.DataFrame([record | accounts | {"seconds": time.monotonic() - run.started}]))
    # A request may have read the row before this one a moment ago, so that version stays too.
    published = [state, before or state]
    shown = {one.version for one in published}
    store.delete(BATCH_INPUTS, [(str(old), "") for old in versions(store, RECENT_HOURS) - shown])
    expire(store, RECENT_HOURS, shown)
    kept = {one.baselines for one in published}
    for old in versions(store, BASELINE) - kept:
        drop_known_authors(store, old)
    expire(store, BASELINE, kept)


def _inputs(run: RunContext) -> BatchInputs:
    logs = Archived(run.catalog).starts.filter(topic=run.settings.kafka_topic)["log"]
    ingested, rules = run.job_state.offsets.items(), run.job_state.rules()
    offsets = {int(partition): offset for (log, partition), offset in ingested if log == logs[-1]}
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
