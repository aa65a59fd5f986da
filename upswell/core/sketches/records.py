"""A tag's record: its authors (see `authors`) and its most used spellings, as 32-bit words.

Each spelling is its signed uses, its length in bytes, then its UTF-8 padded with zeros. The most used comes
first. Records add up, so merging a post's record with its retraction's leaves neither.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.scoring.signals import SEEN_SHIFT
from upswell.core.sketches import authors
from upswell.core.sketches.authors import HEADER, NO_TRAITS, Scratch, look_ahead, sketch_words
from upswell.core.sketches.kernel import bytes_at, copy, gather_runs, inlined, kernel, words_at

SPELLINGS = 6
_STRETCH_WORDS = 16 << 20
_COMPARED = 24  # spellings that one union counts at a time


class Detail(IntEnum):
    NAME = 0
    COUNT = 1  # and the number of authors
    SAMPLE = 2  # and their sample: enough for a view, but not to merge again
    FULL = 3


_NAME, _COUNT, _FULL = int(Detail.NAME), int(Detail.COUNT), int(Detail.FULL)


@dataclass(frozen=True)
class Records:
    words: np.ndarray
    starts: np.ndarray
    authors: np.ndarray
    retracted: np.ndarray  # authors with retractions only, whose posts are in another summary

    def sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Offsets, traits, hashes and posts of each record's sample. Not for `Detail.FULL`."""
        sizes = self.words[self.starts]
        (offsets, hashes), (_, posts), (_, traits) = (
            gather_runs(self.words, self.starts + HEADER + column * sizes, sizes) for column in range(3)
        )
        # Those who moved up into the sample, as others left, get traits that say nothing against them.
        traits[traits == NO_TRAITS] = NO_TRAITS >> SEEN_SHIFT << SEEN_SHIFT
        return offsets, traits, hashes, posts.view(np.int32)

    def text(self) -> tuple[np.ndarray, np.ndarray]:
        """Offsets and bytes of each record's most used spelling. Not for `Detail.FULL`."""
        first = self.starts + HEADER + 3 * self.words[self.starts]
        return gather_runs(self.words.view(np.uint8), 4 * (first + 2), self.words[first + 1])

    def names(self) -> pl.Series:
        buffers = map(pa.py_buffer, self.text())
        return pl.Series(pa.LargeStringArray.from_buffers(len(self.starts), *buffers))


def unite_records(
    offsets: np.ndarray, addresses: np.ndarray, room: int, detail: Detail, releases: list[Callable[[], None]]
) -> Records:
    """One record for each run of `addresses`. `room` is the words of all the records that those point to."""
    rows = len(offsets) - 1
    # A union outgrows its parts only as an empty record, or by traits for authors who moved into its sample.
    words = np.empty(room + room // 2 + (rows + 1) * (HEADER + 2), np.uint32)
    starts, present, retracted = np.empty((3, rows), np.int64)
    spellings = np.empty((2, _COMPARED), np.int64)
    scratch, end = authors.new_scratch(), 0
    # Rows and records are both in order of scope, so each stretch of rows reads only a stretch of the input.
    for first, last in pairwise(np.linspace(0, rows, 2 + min(room // _STRETCH_WORDS, rows), dtype=np.int64)):
        own = offsets[first : last + 1], starts[first:last], present[first:last], retracted[first:last]
        end = _unite_all(*own, addresses, int(detail), words, end, scratch, spellings)
        for release in releases:
            release()
    return Records(words[:end], starts, present, retracted)


def single_records(
    hashes: np.ndarray, traits: np.ndarray, counts: np.ndarray, text_offsets: np.ndarray, text: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A record for each single use of a tag. Returns the words, and where each record starts."""
    words = np.empty((HEADER + 6) * len(hashes) + len(text) // 4 + 1, np.uint32)
    starts = np.empty(len(hashes), np.int64)
    end = _write_singles(hashes, traits, counts, text_offsets, text, starts, words, words.view(np.uint8))
    return words[:end], starts


@kernel
def _write_singles(
    hashes: np.ndarray,
    traits: np.ndarray,
    counts: np.ndarray,
    text_offsets: np.ndarray,
    text: np.ndarray,
    starts: np.ndarray,
    words: np.ndarray,
    as_bytes: np.ndarray,
) -> int:
    end = 0
    for use, count in enumerate(counts):
        record, length = words[end:], text_offsets[use + 1] - text_offsets[use]
        size = HEADER + 5 + (length + 3) // 4
        record[size - 1] = 0
        record[0] = record[1] = 1
        record[HEADER], record[HEADER + 2] = hashes[use], traits[use] if count > 0 else NO_TRAITS
        record[HEADER + 1] = record[HEADER + 3] = np.int32(count)
        record[HEADER + 4] = length
        copy(text[text_offsets[use] :], as_bytes[4 * (end + HEADER + 5) :], length)
        starts[use] = end
        end += size
    return end


@kernel
def _unite_all(
    offsets: np.ndarray,
    starts: np.ndarray,
    present: np.ndarray,
    retracted: np.ndarray,
    addresses: np.ndarray,
    detail: int,
    words: np.ndarray,
    end: int,
    scratch: Scratch,
    spellings: np.ndarray,
) -> int:
    for row in range(len(starts)):
        first, last, record = offsets[row], offsets[row + 1], words[end:]
        starts[row] = end
        if last == first + 1 and detail == _FULL and words_at(addresses[first])[0] <= authors.EXACT:
            look_ahead(addresses, first)
            end += _copy_record(addresses[first], record)
            united = int(np.int64(record[0]))
            present[row], retracted[row] = authors.count(record[HEADER + united :], united, 0)
            continue
        found = _count_spellings(addresses, first, last, spellings[0], spellings[1])
        united = 0 if detail == _NAME else authors.unite(addresses, first, last, scratch)
        uses = spellings[1, :found].sum()
        present[row], retracted[row] = authors.count(scratch.united_posts, united, uses)
        written = (
            united if detail == _FULL else 0 if detail == _COUNT else authors.keep_sample(scratch, united)
        )
        authors.write(scratch, written, record[HEADER:])
        size = HEADER + sketch_words(written)
        record[0], record[1] = written, min(found, SPELLINGS if detail == _FULL else 1)
        record[size] = record[size + 1] = 0
        for _ in range(record[1]):
            size += _write_best(spellings[0], spellings[1], found, record[size:])
        end += size if found else size + 2
    return end


@inlined
def _copy_record(address: int, target: np.ndarray) -> int:
    record = words_at(address)
    size = HEADER + sketch_words(np.int64(record[0]))
    for _ in range(record[1]):
        size += _spelling_words(words_at(address + 4 * size))
    copy(record, target, size)
    return size


@inlined
def _count_spellings(
    addresses: np.ndarray, first: int, end: int, places: np.ndarray, uses: np.ndarray
) -> int:
    found = 0
    for part in range(first, end):
        look_ahead(addresses, part)
        address = addresses[part]
        record = words_at(address)
        at = HEADER + sketch_words(np.int64(record[0]))
        for _ in range(record[1]):
            spelling = words_at(address + 4 * at)
            size = _spelling_words(spelling)
            slot = 0
            while slot < found and not _same(spelling, words_at(places[slot]), size):
                slot += 1
            if slot == found:
                if found < _COMPARED:
                    found += 1
                else:
                    slot = _best(places, uses, found, -1)
                places[slot], uses[slot] = address + 4 * at, 0
            uses[slot] += np.int32(spelling[0])
            at += size
    return found


@inlined
def _spelling_words(spelling: np.ndarray) -> np.int64:
    return 2 + (np.int64(spelling[1]) + 3) // 4


@inlined
def _same(one: np.ndarray, other: np.ndarray, size: int) -> bool:
    i = 1
    while i < size and one[i] == other[i]:
        i += 1
    return i == size


@inlined
def _write_best(places: np.ndarray, uses: np.ndarray, found: int, target: np.ndarray) -> int:
    slot = _best(places, uses, found, 1)
    spelling = words_at(places[slot])
    copy(spelling, target, _spelling_words(spelling))
    target[0], uses[slot] = min(uses[slot], 2**31 - 1), -(2**62)
    return _spelling_words(spelling)


@inlined
def _best(places: np.ndarray, uses: np.ndarray, found: int, sign: int) -> int:
    """The most used spelling, or with a negative sign the least. Of equals, the first in byte order."""
    best = 0
    for slot in range(1, found):
        lead = sign * (uses[slot] - uses[best])
        if lead > 0 or (lead == 0 and _precedes(places[slot], places[best])):
            best = slot
    return best


@kernel
def _precedes(one: int, other: int) -> bool:
    ours, theirs = bytes_at(one + 8), bytes_at(other + 8)
    for i in range(min(words_at(one)[1], words_at(other)[1])):
        if ours[i] != theirs[i]:
            return ours[i] < theirs[i]
    return words_at(one)[1] < words_at(other)[1]
