"""Single signed uses of tags, fanned out to their scopes as summaries that `merge` can take."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from upswell.core.sketches.kernel import kernel, offsets_of
from upswell.core.sketches.records import single_records
from upswell.core.sketches.summary import ENTRY, NO_WORDS, Summary, scope_table
from upswell.core.windows import decay


@dataclass(frozen=True)
class Uses:
    """One row for each use of a tag."""

    tags: np.ndarray
    counts: np.ndarray  # negative for a retraction
    times: np.ndarray
    places: np.ndarray  # rows of a `Places`
    authors: np.ndarray  # uint32
    traits: np.ndarray
    text_offsets: np.ndarray  # of the spellings in `text`
    text: np.ndarray


@dataclass(frozen=True)
class Places:
    """The scopes that each place counts in."""

    scopes: np.ndarray  # ids, ascending
    offsets: np.ndarray
    members: np.ndarray  # indexes into `scopes`


def by_bucket(uses: Uses, places: Places, buckets: np.ndarray, now: int) -> Iterator[tuple[int, Summary]]:
    """`buckets` has a small number for each use, or -1 to leave it out. A tag is in a summary many times."""
    order = np.argsort(buckets, kind="stable")
    edges = np.searchsorted(buckets[order], np.arange(int(buckets.max(initial=-1)) + 2, dtype=buckets.dtype))
    weights = np.asarray(decay((now - uses.times).astype(np.float32)))
    words, starts = single_records(uses.authors, uses.traits, uses.counts, uses.text_offsets, uses.text)
    for bucket in np.flatnonzero(np.diff(edges)).tolist():
        rows = order[edges[bucket] : edges[bucket + 1]]
        sizes, totals = np.zeros((2, len(places.scopes)), np.int64)
        _measure(rows, uses.places, uses.counts, places.offsets, places.members, sizes, totals)
        offsets = offsets_of(sizes)
        if offsets[-1]:
            entries = np.empty(offsets[-1], ENTRY)
            columns = (uses.places, uses.counts, weights, uses.tags, starts)
            _deal(rows, *columns, places.offsets, places.members, offsets.copy(), entries)
            scopes = scope_table(places.scopes, totals, np.zeros(len(totals)), offsets)
            yield bucket, Summary(now, scopes, entries, words, NO_WORDS, int(np.diff(places.offsets).max()))


@kernel
def _measure(
    rows: np.ndarray,
    places: np.ndarray,
    counts: np.ndarray,
    member_offsets: np.ndarray,
    members: np.ndarray,
    sizes: np.ndarray,
    totals: np.ndarray,
) -> None:
    for use in rows:
        for member in range(member_offsets[places[use]], member_offsets[places[use] + 1]):
            sizes[members[member]] += 1
            totals[members[member]] += counts[use]


@kernel
def _deal(
    rows: np.ndarray,
    places: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    tags: np.ndarray,
    starts: np.ndarray,
    member_offsets: np.ndarray,
    members: np.ndarray,
    ends: np.ndarray,
    entries: np.ndarray,
) -> None:
    for use in rows:
        for member in range(member_offsets[places[use]], member_offsets[places[use] + 1]):
            entry = entries[ends[members[member]]]
            entry["tag"], entry["decayed"], entry["at"] = tags[use], counts[use] * weights[use], starts[use]
            entry["low"] = entry["high"] = entry["authors"] = counts[use]
            ends[members[member]] += 1
