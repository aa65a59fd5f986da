"""Distinct authors, with deletion: a counted set up to `EXACT` authors, and a HyperLogLog above that.

The set holds each author's hash with a signed number of posts, so retracting an author's last post removes
the author, in whatever order sketches are merged. A HyperLogLog (8 kB, σ = 1.15%) can't subtract. Beside it
a bottom-k sample keeps the `SAMPLE` smallest hashes with their posts, which tell what share is still there.

As 32-bit words, a sketch is its hashes, their posts, the traits of the first `SAMPLE`, then any registers.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from upswell.core.scoring.signals import SAMPLE
from upswell.core.sketches.kernel import bytes_at, copy, inlined, kernel, prefetch, words_at

EXACT = 2_048
INDEX_BITS = 13
REGISTERS = 1 << INDEX_BITS
# A record starts with its number of authors and its number of spellings; the sketch follows.
HEADER = 2
NO_TRAITS = 0xFFFFFFFF  # any real traits are less, and so replace it
_HALF = np.uint64(32)
_NO_TRAITS = np.uint64(NO_TRAITS)
_ANY = np.uint64(0xFFFFFFFFFFFFFFFF)


class Scratch(NamedTuple):
    """An author is `hash << 32 | traits`, so that sorting puts an author's least traits first."""

    united: np.ndarray
    united_posts: np.ndarray
    waiting: np.ndarray
    waiting_posts: np.ndarray
    spare: np.ndarray
    spare_posts: np.ndarray
    buckets: np.ndarray
    registers: np.ndarray


def new_scratch() -> Scratch:
    authors, posts = np.empty((3, 3 * EXACT + 1), np.uint64), np.empty((3, 3 * EXACT + 1), np.int32)
    lists = [array for pair in zip(authors, posts, strict=True) for array in pair]
    return Scratch._make([*lists, np.empty(2 * EXACT + 2, np.int32), np.empty(REGISTERS, np.uint8)])


@inlined
def hash_count(authors: int) -> int:
    return SAMPLE if authors > EXACT else authors


@inlined
def sketch_words(authors: int) -> int:
    return 2 * hash_count(authors) + min(authors, SAMPLE) + (REGISTERS // 4 if authors > EXACT else 0)


@inlined
def look_ahead(addresses: np.ndarray, part: int) -> None:
    """Records lie far apart, so waiting for each would take most of the time."""
    coming = addresses[min(part + 16, len(addresses) - 1)]
    prefetch(coming)
    prefetch(coming + 48)


@inlined
def unite(addresses: np.ndarray, first: int, end: int, scratch: Scratch) -> int:
    """Leaves the union of these records' sketches in `scratch`.

    Returns its size, which includes authors with retractions only and, past `EXACT`, those who have left.
    """
    united = waiting = 0
    dense, limit = False, _ANY
    for part in range(first, end):
        look_ahead(addresses, part)
        address = addresses[part]
        record = words_at(address)
        authors = np.int64(record[0])
        hashes = hash_count(authors)
        if authors > EXACT:
            if not dense:
                united = _fill_registers(scratch, _absorb(scratch, united, waiting, False))
                waiting, dense = 0, True
            theirs = bytes_at(address + 4 * (HEADER + 3 * SAMPLE))
            for i in range(REGISTERS):
                scratch.registers[i] = max(scratch.registers[i], theirs[i])
        elif dense:
            for i in range(hashes):
                if np.int32(record[HEADER + hashes + i]) > 0:
                    _note(scratch.registers, record[HEADER + i])
        for i in range(min(hashes, SAMPLE) if dense else hashes):
            traits = np.uint64(record[HEADER + 2 * hashes + i]) if i < SAMPLE else _NO_TRAITS
            author = np.uint64(record[HEADER + i]) << _HALF | traits
            if author > limit:
                break
            scratch.waiting[waiting] = author
            scratch.waiting_posts[waiting] = np.int32(record[HEADER + hashes + i])
            waiting += 1
        # A long run is in order already, so it is cheapest to absorb alone.
        if waiting >= (SAMPLE if dense else EXACT) or hashes > SAMPLE // 4:
            united, waiting = _absorb(scratch, united, waiting, dense), 0
            if united > EXACT and not dense:
                united, dense = _fill_registers(scratch, united), True
            if dense and united >= SAMPLE:
                united, limit = SAMPLE, scratch.united[SAMPLE - 1] | _NO_TRAITS
    united = _absorb(scratch, united, waiting, dense)
    if not dense:
        if united <= EXACT:
            return united
        _fill_registers(scratch, united)
    return max(_estimate(scratch.registers), EXACT + 1)


@inlined
def write(scratch: Scratch, authors: int, words: np.ndarray) -> None:
    """Writes what `unite` or `keep_sample` left."""
    hashes = hash_count(authors)
    for i in range(hashes):
        words[i] = scratch.united[i] >> _HALF
        words[hashes + i] = scratch.united_posts[i]
    for i in range(min(authors, SAMPLE)):
        words[2 * hashes + i] = scratch.united[i] & _NO_TRAITS
    if authors > EXACT:
        copy(words_at(np.int64(scratch.registers.ctypes.data)), words[3 * SAMPLE :], REGISTERS // 4)


@inlined
def keep_sample(scratch: Scratch, authors: int) -> int:
    """Reduces what `unite` left to at most `SAMPLE` authors who have posts, and returns their number."""
    kept = 0
    for i in range(hash_count(authors)):
        scratch.united[kept], scratch.united_posts[kept] = scratch.united[i], scratch.united_posts[i]
        kept += scratch.united_posts[i] > 0
        if kept == SAMPLE:
            break
    return kept


@inlined
def count(posts: np.ndarray, authors: int, uses: int) -> tuple[int, int]:
    """A sketch's authors with posts, and those with retractions only. `uses` is the tag's count."""
    present = retracted = their_posts = 0
    for i in range(hash_count(authors)):
        own = int(np.int32(posts[i]))
        present += own > 0
        retracted += own < 0
        their_posts += max(own, 0)
    if authors <= EXACT:
        return present, retracted
    estimate = authors * present // SAMPLE
    if 2 * present < SAMPLE:
        # Too few of the sample are left to scale up, so the count is divided by their posts each.
        most = int(authors * (present + 2 * math.sqrt(present) + 3) / SAMPLE)
        by_count = min(uses * present // their_posts if present else uses, most)
        estimate = max(min(estimate, uses), by_count, 0)
    return estimate, authors * retracted // SAMPLE


@kernel
def _absorb(scratch: Scratch, united: int, waiting: int, keep_zeros: bool) -> int:
    """Merges the waiting authors into the united ones, adding up each hash's posts. Returns their number."""
    if waiting == 0:
        return united
    _sort(scratch, waiting)
    old, new, merged, posts = scratch.united, scratch.waiting, scratch.spare, scratch.spare_posts
    i = j = size = 0
    last = _ANY
    while i < united or j < waiting:
        if j == waiting or (i < united and old[i] <= new[j]):
            author, own = old[i], scratch.united_posts[i]
            i += 1
        else:
            author, own = new[j], scratch.waiting_posts[j]
            j += 1
        if author >> _HALF == last:
            posts[size - 1] += own
        else:
            merged[size], posts[size], last = author, own, author >> _HALF
            size += 1
    kept = 0
    for i in range(size):
        old[kept], scratch.united_posts[kept] = merged[i], posts[i]
        kept += keep_zeros | (posts[i] != 0)
    return kept


@kernel
def _sort(scratch: Scratch, size: int) -> None:
    """Hashes are spread evenly, so dealing them into buckets leaves insertion sort almost nothing to do."""
    values, posts, buckets = scratch.waiting, scratch.waiting_posts, scratch.buckets
    ordered, largest = True, values[0]
    for i in range(1, size):
        ordered &= values[i - 1] <= values[i]
        largest = max(largest, values[i])
    if ordered:
        return
    if size > 12:
        scale = (np.uint64(size) << _HALF) // ((largest >> _HALF) + np.uint64(1))
        buckets[: size + 1] = 0
        for i in range(size):
            buckets[np.int64((values[i] >> _HALF) * scale >> _HALF) + 1] += 1
        for i in range(size):
            buckets[i + 1] += buckets[i]
        for i in range(size):
            bucket = (values[i] >> _HALF) * scale >> _HALF
            scratch.spare[buckets[bucket]], scratch.spare_posts[buckets[bucket]] = values[i], posts[i]
            buckets[bucket] += 1
        copy(scratch.spare, values, size)
        copy(scratch.spare_posts, posts, size)
    for i in range(1, size):
        value, own, j = values[i], posts[i], i
        while j and values[j - 1] > value:
            values[j], posts[j] = values[j - 1], posts[j - 1]
            j -= 1
        values[j], posts[j] = value, own


@kernel
def _fill_registers(scratch: Scratch, united: int) -> int:
    scratch.registers[:] = 0
    for i in range(united):
        if scratch.united_posts[i] > 0:
            _note(scratch.registers, np.uint32(scratch.united[i] >> _HALF))
    return min(united, SAMPLE)


@inlined
def _note(registers: np.ndarray, author: np.uint32) -> None:
    index = author >> (32 - INDEX_BITS)
    rank = trailing_zeros(np.int64(author) | 1 << (32 - INDEX_BITS)) + 1
    registers[index] = max(registers[index], rank)


@kernel
def _estimate(registers: np.ndarray) -> int:
    """Ertl's estimator, which needs no bias table, less the collisions of a 32-bit hash."""
    top = 33 - INDEX_BITS
    empty = scaled = 0
    for i in range(REGISTERS):
        empty += registers[i] == 0
        scaled += (1 << top) >> registers[i]
    share = sigma = empty / REGISTERS
    for step in range(24):
        share *= share
        sigma += share * (1 << step)
    hashes = REGISTERS**2 / (2 * math.log(2)) / (REGISTERS * sigma + scaled / (1 << top) - empty)
    return int(-(2.0**32) * math.log1p(-min(hashes / 2.0**32, 0.6)) + 0.5)
