"""Batch's views, made from the oracle's exact counts."""

from collections import defaultdict

import numpy as np

from tests.support.oracle import exact_uses
from upswell.core.hashing import hash_text, hash_texts
from upswell.core.moderation.rules import Rules
from upswell.core.views import BatchInputs, BatchState, RecentHours
from upswell.core.windows import HOUR
from upswell.storage.cassandra.views import BATCH_INPUTS, BATCH_STATE, RECENT_HOURS, view_key

HOURS = 49


def recent_hours(uses, cutoff, *, hashes=True, keep=10_000):
    """Takes the oracle's uses of one scope, and lists the `keep` most used tags."""
    start, by_tag = cutoff - HOURS * HOUR, defaultdict(list)
    for use in uses:
        if start <= use.time < cutoff:
            by_tag[use.key].append(use)
    if not by_tag:
        return None
    ranked = sorted(by_tag, key=lambda key: -len(by_tag[key]))
    keys = sorted(ranked[:keep], key=hash_text) + ranked[keep:]
    counts, last = np.zeros((len(keys), HOURS), np.int64), {}
    for row, key in enumerate(keys):
        for use in sorted(by_tag[key], key=lambda use: use.time):
            counts[row, (use.time - start) // HOUR] += 1
            if row < keep:
                last[row, use.author] = (use.time - start) // HOUR
    rows, hours = np.array([row for row, _ in last]), np.array(list(last.values()))
    last_seen = np.zeros_like(counts[:keep])
    np.add.at(last_seen, (rows, hours), 1)
    authors = (np.array(hash_texts([str(author) for _, author in last]), np.uint64) >> 32).astype(np.uint32)
    return RecentHours(
        start,
        np.array(hash_texts(keys[:keep]), np.uint64),
        [by_tag[key][0].spelling for key in keys[:keep]],
        counts[:keep],
        last_seen,
        counts[keep:].max(axis=0, initial=0),
        counts.sum(axis=0),
        *((rows, authors, hours) if hashes else (None, None, None)),
    )


def publish_batch(store, events, cutoff, now, scopes=None, *, rules=None, banned=(), aliases=None, **listing):
    """As a run that has read exactly these events, which are the first of a topic with one partition."""
    rules, before = rules or Rules(), store.get(BATCH_STATE)
    state = BatchState(before.version + 1 if before else 1, cutoff, now)
    for scope, where in (scopes or {"global": {}}).items():
        if hours := recent_hours(
            exact_uses(events, banned=banned, aliases=aliases, **where), cutoff, **listing
        ):
            store.put(RECENT_HOURS, hours, view_key(state.version, scope))
    inputs = BatchInputs(
        {0: len(events)}, np.array(rules.banned, np.uint64), rules.aliases, rules.alias_names
    )
    store.put(BATCH_INPUTS, inputs, str(state.version))
    store.put(BATCH_STATE, state)
    return state
