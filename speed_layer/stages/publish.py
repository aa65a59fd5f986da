"""A shard's live views and series, for the scopes that changed."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from speed_layer.stages.candidates import SINCE_CUTOFF, WindowSums, choose
from speed_layer.state.windows import SETTLED, BucketRange, Windows, previous
from upswell.core.candidates import Candidates
from upswell.core.scoring.shapes import shapes
from upswell.core.scoring.signals import SAMPLE
from upswell.core.sketches.grouping import Grouping, group
from upswell.core.sketches.kernel import offsets_of
from upswell.core.sketches.records import Detail
from upswell.core.sketches.summary import ENTRY, NO_WORDS, SCOPE, Summary, scope_table
from upswell.core.views import LIVE_AUTHOR_HASHES, LiveSeries, LiveView, SinceCutoff
from upswell.core.windows import MINUTE, ONE_DAY, WINDOWS

# Few enough for their sums to stay in the processor's cache, and for their memory to be used again.
ENTRIES_AT_ONCE = 200_000


def live_views(ring: Windows, scopes: np.ndarray, now: int, blocked: frozenset[int]) -> list[LiveView]:
    """A view for each of the scopes, whose ids ascend."""
    summaries, spans = ring.by_span()
    runs = np.concatenate([np.empty(0, SCOPE), *(summary.scopes for summary in summaries)])
    runs = runs[np.isin(runs["id"], scopes)]
    entries = np.bincount(scopes.searchsorted(runs["id"]), runs["stop"] - runs["start"], len(scopes))
    views = []
    for some in np.split(scopes, np.flatnonzero(np.diff(entries.cumsum() // ENTRIES_AT_ONCE)) + 1):
        grouping = group([summary.between(some[0], some[-1]) for summary in summaries], some)
        views += _views(WindowSums.of(grouping, spans, now), ring.state.spans[SETTLED], now, blocked)
    return views


def _views(totals: WindowSums, settled: BucketRange, now: int, blocked: frozenset[int]) -> list[LiveView]:
    scopes = totals.grouping.scopes
    chosen = choose(totals, blocked)
    groupings = {window: totals.grouping.take(rows) for window, rows in chosen.items()}
    windows = {
        window: list(_candidates(totals, window, chosen[window], groupings[window])) for window in WINDOWS
    }
    day = ONE_DAY.name
    since: list = [None] * len(scopes)
    if settled.end > settled.start:
        since = list(_since_cutoff(totals, chosen[day], groupings[day], windows[day], settled.end))
    return [
        LiveView(now, {window: windows[window][scope] for window in WINDOWS}, since[scope])
        for scope in range(len(scopes))
    ]


def _counts(
    totals: WindowSums, span: str, rows: np.ndarray, grouping: Grouping
) -> Iterator[tuple[slice, dict[str, np.ndarray | int]]]:
    """Each scope's rows, with the fields that a window and its part since the cutoff have in common."""
    which, kept = totals.which[span], np.zeros(len(totals.grouping.tags), np.bool_)
    kept[rows] = True
    sums = totals.sums[span].take(rows)
    high = sums["high"] + grouping.unseen(which)
    ceilings = totals.grouping.ceilings(which, totals.sums[span], kept).tolist()
    totals = grouping.totals(which).tolist()
    for scope, (start, stop) in enumerate(pairwise(grouping.offsets.tolist())):
        own = slice(start, stop)
        counts = {"low": sums["low"][own], "high": high[own], "decayed": sums["decayed"][own]}
        yield own, counts | {"ceiling": ceilings[scope], "total": totals[scope]}


def _candidates(
    totals: WindowSums, window: str, rows: np.ndarray, grouping: Grouping
) -> Iterator[Candidates]:
    records = grouping.records(totals.which[window], Detail.SAMPLE)
    offsets, authors, traits = records.sample()
    names, shape = records.names().to_list(), shapes(offsets, traits, authors, np.ones_like(authors))
    before = totals.sums[previous(window)]["low"][rows]
    for own, counts in _counts(totals, window, rows, grouping):
        yield Candidates(
            tags=grouping.tags[own],
            names=names[own],
            authors=np.minimum(records.authors[own], counts["low"]),
            previous=before[own],
            shape=shape[own],
            **counts,  # type: ignore[arg-type]
        )


def _since_cutoff(
    totals: WindowSums, rows: np.ndarray, grouping: Grouping, days: list[Candidates], cutoff: int
) -> Iterator[SinceCutoff]:
    records = grouping.records(totals.which[SINCE_CUTOFF], Detail.SAMPLE)
    earlier = grouping.records(totals.which[SETTLED], Detail.SAMPLE).authors
    offsets, hashes, _ = records.sample()
    for day, (own, counts) in zip(days, _counts(totals, SINCE_CUTOFF, rows, grouping), strict=True):
        authors = np.minimum(records.authors[own], counts["low"])
        small = authors.max(initial=0) <= SAMPLE and authors.sum() <= LIVE_AUTHOR_HASHES
        yield SinceCutoff(
            cutoff=cutoff,
            authors=authors,
            new_authors=(day.authors - earlier[own]).clip(0, authors),
            author_rows=np.repeat(np.arange(len(authors), dtype=np.uint16), authors) if small else None,
            author_hashes=hashes[offsets[own.start] : offsets[own.stop]] if small else None,
            **counts,  # type: ignore[arg-type]
        )


def live_series(ring: Windows, scopes: np.ndarray, views: list[LiveView], now: int) -> Iterator[LiveSeries]:
    tags = [np.unique(np.concatenate([window.tags for window in view.windows.values()])) for view in views]
    sizes = np.array([len(own) for own in tags], np.int64)
    entries = np.zeros(sizes.sum(), ENTRY)
    entries["tag"] = np.concatenate(tags)
    wanted = Summary(
        now, scope_table(scopes, sizes, sizes * 0, offsets_of(sizes)), entries, NO_WORDS, NO_WORDS
    )
    summaries, buckets = ring.by_bucket(now)
    grouping = group([wanted, *summaries], scopes, opening=1)
    counts = np.zeros((len(buckets), len(entries)), np.uint32)
    for column, which in zip(counts, buckets.values(), strict=True):
        column[:] = grouping.counts(1 + index for index in which)
    minutes = sum(bucket.bucket == MINUTE for bucket in buckets)
    for own, (start, stop) in zip(tags, pairwise(grouping.offsets.tolist()), strict=True):
        yield LiveSeries(now, own, counts[:minutes, start:stop].T, counts[minutes:, start:stop].T)
