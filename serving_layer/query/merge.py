"""The lambda architecture's merge. In the 24h window batch owns the time before its cutoff, and speed the
rest.
"""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from upswell.core.candidates import Candidates
from upswell.core.scoring.signals import SHAPE
from upswell.core.views import BatchState, Heartbeat, LiveView, RecentHours, SinceCutoff
from upswell.core.windows import HOUR, ONE_DAY, Window, decay

BATCH_LEADERS = 128  # taken from batch's list beside the live candidates
_NONE = np.empty(0, np.int64)
NO_CANDIDATES = Candidates(
    np.empty(0, np.uint64), [], _NONE, _NONE, _NONE, _NONE, np.empty(0), np.empty((0, len(SHAPE)), "f4"), 0, 0
)


@dataclass(frozen=True)
class Merged:
    candidates: Candidates
    start: int
    computed_at: int
    exact_until: int | None
    missing: bool  # a part of the window is held by neither layer


def merge_views(
    window: Window,
    heartbeat: Heartbeat,
    live: LiveView | None,
    state: BatchState | None,
    hours: RecentHours | None,
) -> Merged:
    """`live` must have been read after `heartbeat`, and `hours` is of `state`'s version."""
    now = max(heartbeat.computed_at, live.computed_at if live else 0)
    start = window.start(now)
    candidates = live.windows[window.name] if live else NO_CANDIDATES
    cutoff, gaps = None, heartbeat.gaps
    if window is ONE_DAY and state:
        since = live.since_cutoff if live else None
        # The stream splits its day where it last saw the cutoff, which is this one but for a few seconds.
        split = since.cutoff if since else None if live else heartbeat.cutoff
        if split and start < split <= state.cutoff <= start + 2 * ONE_DAY.length:
            cutoff = split
            candidates = _join(
                candidates, since, hours, start, split, state.cutoff, live.computed_at if live else now
            )
            gaps = [gap for gap in gaps if gap[1] > split] + [gap for gap in state.gaps if gap[0] < split]
    faded = decay(now - live.computed_at) if live else 1
    candidates = replace(candidates, decayed=candidates.decayed.astype(np.float64) * faded)
    return Merged(candidates, start, now, cutoff, any(end > start for _, end in gaps))


def _join(
    day: Candidates,
    since: SinceCutoff | None,
    hours: RecentHours | None,
    start: int,
    split: int,
    cutoff: int,
    now: int,
) -> Candidates:
    since = since or SinceCutoff(split, _NONE, _NONE, _NONE, _NONE, np.empty(0), 0, 0, _NONE, _NONE)
    if hours is None:  # batch found no post in this scope
        alone = {
            name: getattr(since, name) for name in ("low", "high", "authors", "decayed", "ceiling", "total")
        }
        return replace(day, **alone).take(np.flatnonzero(since.low))

    first, last = (start - hours.start) // HOUR, (split - hours.start) // HOUR
    settled = hours.counts[:, first:last].sum(axis=1, dtype=np.int64)
    rows = np.searchsorted(hours.tags, day.tags).clip(max=max(len(hours.tags) - 1, 0))
    known = hours.tags[rows] == day.tags if len(hours.tags) else np.zeros(len(rows), np.bool_)
    others = settled.copy()
    others[rows[known]] = 0
    order = np.argsort(-others, kind="stable")[: BATCH_LEADERS + 1]
    added, left_out = order[:-1] if len(order) > BATCH_LEADERS else order, others[order[BATCH_LEADERS:]].sum()
    added = added[others[added] > 0]
    # From here on, the live candidates come first and batch's own leaders after them.
    in_batch = np.concatenate([np.flatnonzero(known), len(rows) + np.arange(len(added))])
    batch_rows, size = np.concatenate([rows[known], added]), len(rows) + len(added)

    def of_batch(values: np.ndarray, absent: int = 0) -> np.ndarray:
        column = np.full(size, absent, np.result_type(values, np.int64))
        column[in_batch] = values
        return column

    def of_speed(values: np.ndarray, absent: int = 0) -> np.ndarray:
        return np.concatenate([values, np.full((len(added), *values.shape[1:]), absent, values.dtype)])

    counts, ceiling = hours.counts[batch_rows], int(hours.ceilings[first:last].sum())
    low = of_batch(settled[batch_rows]) + of_speed(since.low)
    if split < cutoff:  # batch's authors reach past the split
        authors = np.maximum(
            of_speed(day.authors), of_batch(hours.last_seen[batch_rows, first:last].sum(axis=1))
        )
    elif since.author_hashes is not None and hours.author_hashes is not None:
        authors = _united(since, hours, first, of_batch(batch_rows, -1))
    else:
        before = of_batch(hours.last_seen[batch_rows, first:].sum(axis=1))
        authors = np.maximum(before + of_speed(since.new_authors), of_speed(since.authors))

    # Batch knows only the hour of a post. Where speed counted as many, its finer ages are used.
    weights = decay(now - (hours.start + (np.arange(first, last) + 0.5) * HOUR))
    by_hour = of_batch(counts[:, first:last] @ weights) + of_speed(since.decayed)
    previous = of_speed(day.previous)
    previous[in_batch] = counts[:, max(first - ONE_DAY.length // HOUR, 0) : first].sum(axis=1)
    joined = Candidates(
        tags=np.concatenate([day.tags, hours.tags[added]]),
        names=day.names + [hours.names[row] for row in added.tolist()],
        low=low,
        high=of_batch(settled[batch_rows], ceiling) + of_speed(since.high, since.ceiling),
        authors=np.minimum(authors, low),
        previous=previous,
        decayed=np.where(of_speed(day.low) == low, of_speed(day.decayed), by_hour),
        shape=of_speed(day.shape),
        ceiling=int(max(ceiling, left_out)) + since.ceiling,
        total=int(hours.totals[first:last].sum()) + since.total,
    )
    return joined if low.all() else joined.take(np.flatnonzero(low))


def _united(since: SinceCutoff, hours: RecentHours, first: int, batch_rows: np.ndarray) -> np.ndarray:
    """Each row's distinct authors, from both layers' hashes. `batch_rows` is -1 where batch has none."""
    assert since.author_rows is not None and since.author_hashes is not None
    assert (
        hours.author_rows is not None and hours.author_hashes is not None and hours.author_hours is not None
    )
    row_of = np.full(len(hours.tags) + 1, -1, np.int64)
    row_of[batch_rows] = np.arange(len(batch_rows))
    rows = row_of[hours.author_rows]
    wanted = (hours.author_hours >= first) & (rows >= 0)
    pairs = np.union1d(
        rows[wanted] << 32 | hours.author_hashes[wanted].astype(np.int64),
        since.author_rows.astype(np.int64) << 32 | since.author_hashes.astype(np.int64),
    )
    return np.bincount(pairs >> 32, minlength=len(batch_rows))
