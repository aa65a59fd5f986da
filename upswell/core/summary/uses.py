"""Single uses of tags, as summaries that `merge` can take."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from upswell.core.summary.kernel import kernel, offsets_of
from upswell.core.summary.layout import ENTRY, NO_WORDS, Summary, scope_table
from upswell.core.windows import decay


@dataclass(frozen=True)
class Uses:
    """One row per use of a tag."""

    tags: np.ndarray
    times: np.ndarray
    places: np.ndarray  # rows of a `Places`
    starts: np.ndarray  # of each use's record in `words`
    words: np.ndarray


@dataclass(frozen=True)
class Places:
    """The scopes that each place counts in."""

    scopes: np.ndarray  # ids, ascending
    offsets: np.ndarray
    members: np.ndarray  # indexes into `scopes`


def by_bucket(uses: Uses, places: Places, buckets: np.ndarray, now: int) -> Iterator[tuple[int, Summary]]:
    """`buckets` has a small number for each use, or -1 to leave it out. A tag is in a summary many times."""
    order = np.argsort(buckets, kind="stable")
    edges = np.searchsorted(buckets[order], np.arange(int(buckets.max(initial=-1)) + 2))
    weights = np.asarray(decay((now - uses.times).astype(np.float32)))
    sharing = int(np.diff(places.offsets).max(initial=1))
    for bucket in np.flatnonzero(np.diff(edges)).tolist():
        rows = order[edges[bucket] : edges[bucket + 1]]
        per_place = np.bincount(uses.places[rows], minlength=len(places.offsets) - 1)
        totals = np.bincount(
            places.members, np.repeat(per_place, np.diff(places.offsets)), len(places.scopes)
        )
        offsets = offsets_of(totals.astype(np.int64))
        if offsets[-1]:
            entries, ends = np.empty(offsets[-1], ENTRY), offsets.copy()
            _deal(
                rows,
                uses.tags,
                weights,
                uses.starts,
                uses.places,
                places.offsets,
                places.members,
                ends,
                entries,
            )
            scopes = scope_table(places.scopes, totals, np.zeros(len(totals)), offsets)
            yield bucket, Summary(now, scopes, entries, uses.words, NO_WORDS, sharing)


@kernel
def _deal(
    rows: np.ndarray,
    tags: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    offsets: np.ndarray,
    members: np.ndarray,
    ends: np.ndarray,
    entries: np.ndarray,
) -> None:
    for use in rows:
        for member in range(offsets[places[use]], offsets[places[use] + 1]):
            entry = entries[ends[members[member]]]
            ends[members[member]] += 1
            entry["tag"], entry["decayed"], entry["at"] = tags[use], weights[use], starts[use]
            entry["low"] = entry["high"] = entry["authors"] = 1
