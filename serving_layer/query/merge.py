"""The lambda architecture's merge. In the 24h window batch owns the time before its cutoff, speed the rest.

Speed also supplies signed corrections to batch's part, for the messages and rules that came after its run.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from upswell.core.candidates import Candidates
from upswell.core.live_pages import BEFORE_CUTOFF, CORRECTIONS, PARTS, SINCE_CUTOFF, LiveCounts
from upswell.core.moderation.aliases import Aliases
from upswell.core.views import BatchState, Heartbeat, RecentHours
from upswell.core.windows import HOUR, ONE_DAY, ONE_HOUR, Window, decay
from upswell.storage.cassandra.live import LiveScope

BATCH_LEADERS = 128  # taken from batch's list beside the live candidates
FEW_AUTHORS = 2_048  # that speed counts exactly
LAST_HOUR = PARTS.index(ONE_HOUR.name)


@dataclass(frozen=True)
class Sources:
    """What both layers have published of one scope."""

    heartbeat: Heartbeat
    live: LiveScope
    state: BatchState | None = None
    hours: RecentHours | None = None  # of `state`'s version, like the next
    batch_aliases: Aliases | None = None

    @property
    def split(self) -> int | None:
        """Where the 24h window passes from batch to speed, if batch has a part in it."""
        # The stream splits its day where it last saw the cutoff, which is batch's unless it is behind.
        split, start = self.live.cutoff, ONE_DAY.start(self.live.computed_at)
        usable = self.state and split and start < split <= self.state.cutoff <= start + 2 * ONE_DAY.length
        return split if usable else None

    @property
    def corrected(self) -> bool:
        """Whether the stream's corrections are to this version of batch's views."""
        return self.state is not None and self.live.batch_version == self.state.version

    def counted_under(self, window: Window) -> list[Aliases]:
        """Each set of aliases that some of the window's counts were made under."""
        beat, start = self.heartbeat, window.start(self.live.computed_at)
        split = self.split if window is ONE_DAY else None
        found = [beat.aliases]
        for past in beat.past_aliases:
            if past.until >= (split or start) or (split and past.batch_version == self.live.batch_version):
                found.append(past.aliases)
        # Corrections cover only the posts that the stream still remembers.
        forgotten = max([beat.forgotten_until, *(end for _, end in beat.gaps)]) >= start
        if split and (forgotten or not self.corrected):
            found.append(self.batch_aliases or {})
        return found


@dataclass(frozen=True)
class Merged:
    candidates: Candidates  # also those whose count is 0
    start: int
    computed_at: int
    exact_until: int | None
    missing: bool  # a part of the window is held by neither layer


def merge_views(window: Window, sources: Sources, also: Collection[int] = ()) -> Merged:
    """The tags that can lead, and those of `also`."""
    now, gaps = sources.live.computed_at, sources.heartbeat.gaps
    start, split = window.start(now), sources.split if window is ONE_DAY else None
    if split is None or sources.state is None:
        candidates = sources.live.counts(also).candidates(window)
    else:
        candidates = _join(sources, sources.state, start, split, also)
        gaps = [gap for gap in gaps if gap[1] > split] + [gap for gap in sources.state.gaps if gap[0] < split]
    return Merged(candidates, start, now, split, any(end > start for _, end in gaps))


def _join(sources: Sources, state: BatchState, start: int, split: int, also: Collection[int]) -> Candidates:
    hours = sources.hours or _no_hours(state)
    first, last = (start - hours.start) // HOUR, (split - hours.start) // HOUR
    settled = hours.counts[:, first:last].sum(axis=1, dtype=np.int64)
    leaders = np.argsort(-settled, kind="stable")[: min(BATCH_LEADERS, np.count_nonzero(settled))]
    live = sources.live.counts([*also, *hours.tags[leaders].tolist()])
    figures, day = live.figures, live.candidates(ONE_DAY)
    known = np.flatnonzero(np.isin(figures.tags, hours.tags))
    rows = hours.tags.searchsorted(figures.tags[known])

    def of_batch(values: np.ndarray, absent: int = 0) -> np.ndarray:
        column = np.full(len(figures.tags), absent, np.result_type(values, np.int64))
        column[known] = values
        return column

    def corrections(table: np.ndarray) -> np.ndarray:
        return table[CORRECTIONS] * sources.corrected

    counts = hours.counts[rows]
    ceiling = int(hours.ceilings[first:last].sum()) if sources.hours else state.unlisted_uses
    low = (of_batch(settled[rows]) + corrections(figures.low)).clip(0) + figures.low[SINCE_CUTOFF]
    low = np.maximum(low, figures.low[LAST_HOUR])
    high = of_batch(settled[rows], ceiling) + corrections(figures.high) + figures.high[SINCE_CUTOFF]

    before = of_batch(hours.last_seen[rows, first:last].sum(axis=1))
    new = (day.authors - figures.authors[BEFORE_CUTOFF]).clip(0, figures.authors[SINCE_CUTOFF])
    authors = before + new
    if split < state.cutoff:  # batch's authors reach past the split
        authors = np.maximum(day.authors, before)
    elif live.author_pairs is not None and hours.author_hashes is not None:
        authors = _united(live, hours, first, of_batch(rows, -1), authors)
    # Where speed has counted the same posts, it knows their authors and ages better than any sum of parts.
    agreed = (day.low == low) & (day.high == high)
    better = (corrections(figures.low) != 0) | (before <= FEW_AUTHORS)
    authors = np.where(agreed & better, day.authors, authors + corrections(figures.authors))
    authors = np.maximum(authors, figures.authors[[LAST_HOUR, SINCE_CUTOFF]].max(axis=0))
    weights = decay(live.computed_at - (hours.start + (np.arange(first, last) + 0.5) * HOUR))
    by_hour = of_batch(counts[:, first:last] @ weights) + corrections(figures.decayed)

    names, previous = list(day.names), day.previous.copy()
    for column, row in zip(known.tolist(), rows.tolist(), strict=True):
        names[column] = names[column] if day.low[column] else hours.names[row]
    previous[known] = counts[:, max(first - ONE_DAY.length // HOUR, 0) : first].sum(axis=1)
    settled[rows] = 0
    return replace(
        day,
        names=[name or shorter for name, shorter in zip(names, live.names[LAST_HOUR], strict=True)],
        low=low,
        high=np.maximum(high, low),
        authors=authors.clip(low > 0, low),
        previous=previous,
        decayed=np.where(day.low == low, day.decayed, by_hour.clip(0) + figures.decayed[SINCE_CUTOFF]),
        ceiling=int(
            max(ceiling, settled.max(initial=0)) + corrections(live.ceilings) + live.ceilings[SINCE_CUTOFF]
        ),
        total=int(hours.totals[first:last].sum() + corrections(live.totals) + live.totals[SINCE_CUTOFF]),
    )


def _no_hours(state: BatchState) -> RecentHours:
    """Of a scope in which batch found no post, or which it left out."""
    size = 2 * ONE_DAY.length // HOUR + 1
    table, zeros, none = np.zeros((0, size), np.int64), np.zeros(size, np.int64), np.zeros(0, np.int64)
    return RecentHours(
        state.cutoff - size * HOUR, none.view(np.uint64), [], table, table, zeros, zeros, none, none, none
    )


def _united(
    live: LiveCounts, hours: RecentHours, first: int, batch_rows: np.ndarray, otherwise: np.ndarray
) -> np.ndarray:
    """Each tag's distinct authors, from both layers' hashes. `batch_rows` is -1 where batch has none."""
    assert live.author_pairs is not None and hours.author_rows is not None
    assert hours.author_hashes is not None and hours.author_hours is not None
    column_of = np.full(len(hours.tags) + 1, -1, np.int64)
    column_of[batch_rows] = np.arange(len(batch_rows))
    columns, (live_columns, live_hashes) = column_of[hours.author_rows], live.author_pairs
    wanted = (hours.author_hours >= first) & (columns >= 0)
    pairs = np.union1d(
        columns[wanted] << 32 | hours.author_hashes[wanted].astype(np.int64),
        live_columns << 32 | live_hashes.astype(np.int64),
    )
    authors = np.bincount(pairs >> 32, minlength=len(batch_rows))
    # A tag from the tail comes with no hashes.
    return np.where(np.bincount(live_columns, minlength=len(batch_rows)) > 0, authors, otherwise)
