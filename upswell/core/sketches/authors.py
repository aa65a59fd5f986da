"""Distinct authors: their sorted hashes up to EXACT of them, and a HyperLogLog above that (8 kB, σ = 1.15%).

Either way the SAMPLE smallest hashes are kept with their traits, as a fair sample of the authors.
As words, a sketch is its hashes, the sample's traits, then any registers.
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
HEAD = 2
_HALF = np.uint64(32)
_NO_TRAITS = np.uint64(0xFFFFFFFF)
_ANY = np.uint64(0xFFFFFFFFFFFFFFFF)


class Scratch(NamedTuple):
    """Authors are held as `hash << 32 | traits`, so that sorting puts an author's least traits first."""

    held: np.ndarray
    waiting: np.ndarray
    spare: np.ndarray
    buckets: np.ndarray
    registers: np.ndarray


def new_scratch() -> Scratch:
    held, waiting, spare = np.empty((3, 3 * EXACT + 1), np.uint64)
    return Scratch(held, waiting, spare, np.empty(2 * EXACT + 2, np.int64), np.empty(REGISTERS, np.uint8))


@inlined
def hash_count(authors: int) -> int:
    return SAMPLE if authors > EXACT else authors


@inlined
def sketch_words(authors: int) -> int:
    return hash_count(authors) + min(authors, SAMPLE) + (REGISTERS // 4 if authors > EXACT else 0)


@inlined
def look_ahead(addresses: np.ndarray, part: int) -> None:
    """Records lie far apart, so waiting for each would take most of the time."""
    coming = addresses[min(part + 16, len(addresses) - 1)]
    prefetch(coming)
    prefetch(coming + 48)


@inlined
def unite(addresses: np.ndarray, first: int, end: int, scratch: Scratch) -> int:
    """Leaves the union of these records' sketches in `scratch`, and returns its number of authors."""
    held = waiting = 0
    dense, limit = False, _ANY
    for part in range(first, end):
        look_ahead(addresses, part)
        address = addresses[part]
        record = words_at(address)
        authors = np.int64(record[0])
        hashes = hash_count(authors)
        if authors > EXACT:
            if not dense:
                held, waiting, dense = _fill_registers(scratch, _absorb(scratch, held, waiting)), 0, True
            theirs = bytes_at(address + 4 * (HEAD + 2 * SAMPLE))
            for i in range(REGISTERS):
                scratch.registers[i] = max(scratch.registers[i], theirs[i])
        elif dense:
            for i in range(hashes):
                _note(scratch.registers, record[HEAD + i])
        for i in range(min(hashes, SAMPLE) if dense else hashes):
            traits = np.uint64(record[HEAD + hashes + i]) if i < SAMPLE else _NO_TRAITS
            author = np.uint64(record[HEAD + i]) << _HALF | traits
            if author > limit:
                break
            scratch.waiting[waiting] = author
            waiting += 1
        # A long run is in order already, so it is cheapest to absorb alone.
        if waiting >= (SAMPLE if dense else EXACT) or hashes > 2 * SAMPLE:
            held, waiting = _absorb(scratch, held, waiting), 0
            if held > EXACT and not dense:
                held, dense = _fill_registers(scratch, held), True
            if dense and held >= SAMPLE:
                held, limit = SAMPLE, scratch.held[SAMPLE - 1]
    held = _absorb(scratch, held, waiting)
    if not dense:
        if held <= EXACT:
            return held
        _fill_registers(scratch, held)
    return max(_estimate(scratch.registers), EXACT + 1)


@inlined
def write(scratch: Scratch, authors: int, words: np.ndarray) -> None:
    """Writes what `unite` left. Given at most SAMPLE for `authors`, it writes only the sample."""
    hashes = hash_count(authors)
    for i in range(hashes):
        words[i] = scratch.held[i] >> _HALF
    for i in range(min(authors, SAMPLE)):
        words[hashes + i] = scratch.held[i] & _NO_TRAITS
    if authors > EXACT:
        copy(words_at(np.int64(scratch.registers.ctypes.data)), words[2 * SAMPLE :], REGISTERS // 4)


@kernel
def _absorb(scratch: Scratch, held: int, waiting: int) -> int:
    """Merges the waiting authors into the held ones, each hash once. Returns how many are held."""
    if waiting == 0:
        return held
    _sort(scratch, waiting)
    old, new, merged = scratch.held, scratch.waiting, scratch.spare
    i = j = size = 0
    last = _ANY
    while i < held or j < waiting:
        if j == waiting or (i < held and old[i] <= new[j]):
            author = old[i]
            i += 1
        else:
            author = new[j]
            j += 1
        merged[size] = author
        size += author >> _HALF != last
        last = author >> _HALF
    copy(merged, old, size)
    return size


@kernel
def _sort(scratch: Scratch, size: int) -> None:
    """Hashes are spread evenly, so dealing them into buckets leaves insertion sort almost nothing to do."""
    values, buckets = scratch.waiting, scratch.buckets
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
            scratch.spare[buckets[bucket]] = values[i]
            buckets[bucket] += 1
        copy(scratch.spare, values, size)
    for i in range(1, size):
        value, j = values[i], i
        while j and values[j - 1] > value:
            values[j] = values[j - 1]
            j -= 1
        values[j] = value


@kernel
def _fill_registers(scratch: Scratch, held: int) -> int:
    scratch.registers[:] = 0
    for i in range(held):
        _note(scratch.registers, np.uint32(scratch.held[i] >> _HALF))
    return min(held, SAMPLE)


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
