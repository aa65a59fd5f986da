"""The memory layout of a Misra-Gries summary. It is immutable, and is read from mapped bytes in place."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

SCOPE = np.dtype([("id", "<u8"), ("total", "<i8"), ("ceiling", "<i8"), ("start", "<i8"), ("stop", "<i8")])
ENTRY = np.dtype(
    [("tag", "<u8"), ("low", "<i8"), ("high", "<i8"), ("decayed", "<f4"), ("authors", "<i4"), ("at", "<i8")]
)
_ARRAYS = (SCOPE, ENTRY, np.dtype("<u4"), np.dtype("<u4"))
_HEADER = 8 * (1 + len(_ARRAYS))


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Summary:
    """The tags of one stretch of time, for any number of scopes. It never changes once made.

    An entry's true count lies in [low, high]. A tag with no entry has at most its scope's ceiling, and at
    most what `dropped` says, and at least 0. A count is negative where it retracts posts that are in another
    summary. An entry takes 40 bytes, and its record 32 bytes to 17 kB.
    """

    landmark: int  # the time at which `decayed` holds; no post is later, so nothing overflows
    scopes: np.ndarray  # SCOPE, by id; `start` and `stop` are its entries
    entries: np.ndarray  # ENTRY; `at` is its record
    records: np.ndarray  # authors and spellings (see `records`); empty where only counts are kept
    dropped: np.ndarray  # a count-min sketch; empty while the summary is exact
    sharing: int = 1  # the most entries that point to one record
    release: Callable[[], None] = _nothing  # gives up the pages that were read of a mapped summary

    @property
    def nbytes(self) -> int:
        return _HEADER + sum(array.nbytes for array in self._arrays())

    @property
    def counts_only(self) -> bool:
        return len(self.entries) > 0 and len(self.records) == 0

    def between(self, first: np.uint64, last: np.uint64) -> "Summary":
        """The scopes with these ids and those between them, without a copy of their entries."""
        ids = self.scopes["id"]
        scopes = self.scopes[ids.searchsorted(first) : ids.searchsorted(last, "right")].copy()
        start, stop = (int(scopes["start"][0]), int(scopes["stop"][-1])) if len(scopes) else (0, 0)
        scopes["start"] -= start
        scopes["stop"] -= start
        return replace(self, scopes=scopes, entries=self.entries[start:stop])

    def buffers(self) -> list[np.ndarray]:
        header = np.array([self.landmark, *map(len, self._arrays())], "<i8")
        return [array.view(np.uint8) for array in (header, *self._arrays())]

    @classmethod
    def read(cls, data: np.ndarray, release: Callable[[], None] = _nothing) -> "Summary":
        """Views the bytes that `buffers` gave, without a copy."""
        landmark, *lengths = data[:_HEADER].view("<i8").tolist()
        arrays, start = [], _HEADER
        for dtype, length in zip(_ARRAYS, lengths, strict=True):
            arrays.append(np.frombuffer(data, dtype, length, start))
            start += length * dtype.itemsize
        return cls(landmark, arrays[0], arrays[1], arrays[2], arrays[3], release=release)

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.scopes, self.entries, self.records, self.dropped


def scope_table(ids: np.ndarray, totals: np.ndarray, ceilings: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Leaves out the scopes that have nothing to say."""
    scopes = np.empty(len(ids), SCOPE)
    scopes["id"], scopes["total"], scopes["ceiling"] = ids, totals, ceilings
    scopes["start"], scopes["stop"] = offsets[:-1], offsets[1:]
    return scopes[(totals != 0) | (ceilings > 0) | (offsets[1:] > offsets[:-1])]


NO_WORDS = np.empty(0, np.uint32)


def keys_only(scopes: np.ndarray, tags: np.ndarray, count: int = 0) -> Summary:
    """Entries with no records, to look these tags up or to guide a merge.

    Takes each one's scope, in ascending order.
    """
    ids, starts = np.unique(scopes, return_index=True)
    entries, zeros = np.zeros(len(tags), ENTRY), np.zeros(len(ids), np.int64)
    entries["tag"], entries["low"] = tags, count
    return Summary(
        0, scope_table(ids, zeros, zeros, np.append(starts, len(tags))), entries, NO_WORDS, NO_WORDS
    )
