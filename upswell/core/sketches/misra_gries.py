"""The mergeable Misra-Gries summary, with both bounds of each count as in Space-Saving, and with retractions.

It holds about `Size.entries` tags, and is exact while they all fit. Past that, a true count still lies within
its bounds. A negative count is kept like a tombstone in an LSM tree, until it is merged with all that it can
cancel.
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

# A scope with ten times the traffic gets five times the entries: a small one has a top list to fill too.
TRAFFIC_POWER = 0.7


@dataclass(frozen=True)
class Size:
    entries: int
    sketch_width: int
    least: int = 32  # entries that every scope may keep, however many scopes share the summary


def merge(
    summaries: list[Summary],
    size: Size,
    *,
    whole: bool = False,
    counts_only: bool = False,
    guides: Sequence[Summary] = (),
    scopes: np.ndarray | None = None,
) -> Summary:
    """Exact where the summaries are, and have at most `size.entries` tags between them.

    `whole` says that they hold every post that their retractions refer to. Only `scopes` are kept, if given.

    `guides` are summaries of the time around. They add to no count, but help to choose what is kept: within
    one minute, a small scope's 50th tag looks like any one-off.
    """
    landmark = max((summary.landmark for summary in summaries), default=0)
    everything = range(len(summaries))
    if sum(len(summary.entries) for summary in summaries) <= size.entries:
        guides = ()
    used = np.unique(np.concatenate([np.empty(0, np.uint64), *(one.scopes["id"] for one in summaries)]))
    used = used if scopes is None else used[np.isin(used, scopes, assume_unique=True)]
    grouping = group([*summaries, *guides], used, opening=len(summaries))
    sums = grouping.sums(everything, landmark)
    totals = grouping.totals(everything)
    positive = sums["low"] > 0
    kept = positive if whole else np.ones(len(sums), np.bool_)
    if np.count_nonzero(positive) > size.entries:
        # The Misra-Gries counter lets a rising tag in; the sure count holds a steady one against one-offs.
        weights = np.add(sums["excess"], sums["low"], dtype=np.float64)
        if around := range(len(summaries), len(grouping.parts)):
            scale = totals.clip(1) / np.maximum(grouping.totals(around), totals.clip(1))
            weights += grouping.counts(around) * grouping.per_row(scale)
        weights[~positive] = -np.inf
        best = np.zeros(len(sums), np.bool_)
        mark_best(grouping.offsets, weights, capacities(np.diff(grouping.offsets), totals, size), best)
        kept &= best | ~positive
    grouping = replace(grouping, parts=grouping.parts[: len(summaries)])
    ceilings = grouping.ceilings(everything, sums, kept)
    dropped = _sketch_dropped(grouping, sums, kept, size.sketch_width) if ceilings.any() else NO_WORDS
    if not kept.all():
        rows = np.flatnonzero(kept)
        grouping, sums = grouping.take(rows), sums.take(rows)

    entries = np.zeros(len(sums), ENTRY)
    entries["tag"], entries["low"], entries["decayed"] = grouping.tags, sums["low"], sums["decayed"]
    entries["high"] = sums["high"] + grouping.unseen(everything)
    entries["authors"], words = sums["authors"], NO_WORDS
    if not counts_only:
        records = grouping.records(everything, Detail.FULL)
        entries["authors"], entries["at"], words = (
            records.authors - records.retracted,
            records.starts,
            records.words,
        )
    scopes = scope_table(grouping.scopes, totals, ceilings, grouping.offsets)
    return Summary(landmark, scopes, entries, words, dropped)


def capacities(tags: np.ndarray, totals: np.ndarray, size: Size) -> np.ndarray:
    """Shares entries among scopes. What one leaves unused goes to the rest."""
    weights = totals.clip(1) ** TRAFFIC_POWER
    order = np.argsort(tags / weights)
    taken = np.cumsum(tags[order]) - tags[order]
    rates = (size.entries - taken) / np.cumsum(weights[order][::-1])[::-1]
    return np.maximum(rates.max(initial=0) * weights, min(size.least, size.entries)).astype(np.int64)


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
