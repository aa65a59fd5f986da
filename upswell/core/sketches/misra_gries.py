"""The mergeable Misra-Gries summary, with both bounds of each count as in Space-Saving.

It holds at most `Size.entries` tags, and is exact while they all fit. Past that, a true count still lies
within its bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from upswell.core.sketches import count_min
from upswell.core.sketches.grouping import Grouping, group
from upswell.core.sketches.kernel import kernel
from upswell.core.sketches.records import Detail
from upswell.core.sketches.summary import ENTRY, NO_WORDS, Summary, scope_table
from upswell.core.sketches.top_k import mark_best

# Every scope may keep this many tags, however many scopes share a summary.
LEAST_CAPACITY = 32
# A scope with ten times the traffic gets five times the entries: a small one has a top list to fill too.
TRAFFIC_POWER = 0.7


@dataclass(frozen=True)
class Size:
    entries: int
    sketch_width: int


def merge(
    summaries: list[Summary], size: Size, counts_only: bool = False, guides: Sequence[Summary] = ()
) -> Summary:
    """Exact where the summaries are, and have at most `size.entries` tags between them.

    `guides` are summaries of the time around. They add to no count, but help to choose what is kept: within
    one minute, a small scope's 50th tag looks like any one-off.
    """
    landmark = max((summary.landmark for summary in summaries), default=0)
    everything = range(len(summaries))
    if sum(len(summary.entries) for summary in summaries) <= size.entries:
        guides = ()
    grouping = group([*summaries, *guides], opening=len(summaries))
    sums = grouping.sums(everything, landmark)
    totals = grouping.totals(everything)
    kept = np.ones(len(sums), np.bool_)
    if len(sums) > size.entries:
        kept[:] = False
        # The Misra-Gries counter lets a rising tag in; the sure count holds a steady one against one-offs.
        weights = np.add(sums["excess"], sums["low"], dtype=np.float64)
        if around := range(len(summaries), len(grouping.parts)):
            scale = totals / np.maximum(grouping.totals(around), totals.clip(1))
            weights += grouping.counts(around) * grouping.per_row(scale)
        limits = capacities(np.diff(grouping.offsets), totals.clip(1), size.entries)
        mark_best(grouping.offsets, weights, limits, kept)
    grouping = replace(grouping, parts=grouping.parts[: len(summaries)])
    ceilings = grouping.ceilings(everything, sums, kept)
    dropped = _sketch_dropped(grouping, sums, kept, size.sketch_width) if ceilings.any() else NO_WORDS
    if not kept.all():
        rows = np.flatnonzero(kept)
        grouping, sums = grouping.take(rows), sums.take(rows)

    entries = np.zeros(len(sums), ENTRY)
    entries["tag"], entries["low"], entries["decayed"] = grouping.tags, sums["low"], sums["decayed"]
    entries["high"] = sums["high"] + grouping.unseen(everything)
    words = NO_WORDS
    if not counts_only:
        records = grouping.records(everything, Detail.FULL)
        entries["authors"], entries["at"], words = records.authors, records.starts, records.words
    scopes = scope_table(grouping.scopes, totals, ceilings, grouping.offsets)
    return Summary(landmark, scopes, entries, words, dropped)


def capacities(tags: np.ndarray, totals: np.ndarray, entries: int) -> np.ndarray:
    """Shares entries among scopes. What one leaves unused goes to the rest."""
    weights = totals**TRAFFIC_POWER
    order = np.argsort(tags / weights)
    taken = np.cumsum(tags[order]) - tags[order]
    rates = (entries - taken) / np.cumsum(weights[order][::-1])[::-1]
    return np.maximum(rates.max() * weights, min(LEAST_CAPACITY, entries)).astype(np.int64)


def _sketch_dropped(grouping: Grouping, sums: np.ndarray, kept: np.ndarray, width: int) -> np.ndarray:
    earlier = [part.summary.dropped for part in grouping.parts if len(part.summary.dropped)]
    before = count_min.add_sketches(earlier, width)
    after = before.copy()
    ceilings = sum(part.ceilings for part in grouping.parts)
    _drop(grouping.scopes, grouping.offsets, grouping.tags, sums, kept, ceilings, before, after)
    return after


@kernel
def _drop(
    scopes: np.ndarray,
    offsets: np.ndarray,
    tags: np.ndarray,
    sums: np.ndarray,
    kept: np.ndarray,
    ceilings: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
) -> None:
    for scope in range(len(scopes)):
        for row in range(offsets[scope], offsets[scope + 1]):
            if not kept[row]:
                most = sums[row]["excess"] + ceilings[scope]
                if ceilings[scope]:
                    unseen = count_min.bound(before, scopes[scope], tags[row], ceilings[scope])
                    most = min(most, sums[row]["high"] + unseen)
                count_min.raise_to(after, scopes[scope], tags[row], most)
