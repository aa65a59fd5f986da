"""Single uses of tags, as summaries that `merge` can take."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from upswell.core.sketches.kernel import kernel, offsets_of
from upswell.core.sketches.summary import ENTRY, NO_WORDS, Summary, scope_table
from upswell.core.windows import decay


@dataclass(frozen=True)
class Uses:
    # One row per post.
    counted: np.ndarray
    times: np.ndarray
    places: np.ndarray  # rows of a `Places`
    offsets: np.ndarray  # its uses
    # One row per use of a tag.
    tags: np.ndarray
    starts: np.ndarray  # of its record in `words`
    words: np.ndarray


@dataclass(frozen=True)
class Places:
    """The scopes that each place counts in."""

    scopes: np.ndarray  # ids, ascending
    offsets: np.ndarray
    members: np.ndarray  # indexes into `scopes`


def by_bucket(uses: Uses, places: Places, buckets: np.ndarray, now: int) -> Iterator[tuple[int, Summary]]:
    """`buckets` has a small number for each post, or -1 to leave it out. A tag is in a summary many times."""
    order = np.argsort(buckets, kind="stable")
    edges = np.searchsorted(buckets[order], np.arange(int(buckets.max(initial=-1)) + 2, dtype=buckets.dtype))
    weights = np.asarray(decay((now - uses.times).astype(np.float32)))
    sizes, members = np.diff(uses.offsets), np.diff(places.offsets)
    for bucket in np.flatnonzero(np.diff(edges)).tolist():
        posts = order[edges[bucket] : edges[bucket + 1]]
        per_place = np.bincount(uses.places[posts], sizes[posts], len(members))
        totals = np.bincount(places.members, np.repeat(per_place, members), len(places.scopes))
        offsets = offsets_of(totals.astype(np.int64))
        if offsets[-1]:
            entries = np.empty(offsets[-1], ENTRY)
            columns = (uses.places, weights, uses.offsets, uses.tags, uses.starts)
            _deal(posts, *columns, places.offsets, places.members, offsets.copy(), entries)
            scopes = scope_table(places.scopes, totals, np.zeros(len(totals)), offsets)
            yield bucket, Summary(now, scopes, entries, uses.words, NO_WORDS, int(members.max()))


@kernel
def _deal(
    posts: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    use_offsets: np.ndarray,
    tags: np.ndarray,
    starts: np.ndarray,
    member_offsets: np.ndarray,
    members: np.ndarray,
    ends: np.ndarray,
    entries: np.ndarray,
) -> None:
    for post in posts:
        for scope in members[member_offsets[places[post]] : member_offsets[places[post] + 1]]:
            end = ends[scope]
            for use in range(use_offsets[post], use_offsets[post + 1]):
                entry = entries[end]
                entry["tag"], entry["decayed"], entry["at"] = tags[use], weights[post], starts[use]
                entry["low"] = entry["high"] = entry["authors"] = 1
                end += 1
            ends[scope] = end
