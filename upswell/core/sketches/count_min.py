"""A count-min sketch, mainly of the tags that a summary dropped. It is never under the true count.

Updates are conservative: a cell is raised to a tag's count, not increased by it. So the many tags that were
used once hardly fill it, and the error is at most the usual e/width of all uses, with probability 1 − e^−3.
That takes independent rows, so each has a hash function of its own. Sketches of one width add cell by cell.
"""

import numpy as np

from upswell.core.sketches.kernel import kernel

DEPTH = 3
FULL = 0xFFFFFFFF  # a cell that has overflowed bounds nothing
_MIX = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def add_sketches(sketches: list[np.ndarray], width: int) -> np.ndarray:
    total = np.zeros(DEPTH * width, np.int64)
    for sketch in sketches:
        total += sketch
    return np.minimum(total, FULL).astype(np.uint32)


@kernel
def _cell(sketch: np.ndarray, scope: np.uint64, tag: np.uint64, level: int) -> np.uint64:
    width = np.uint64(len(sketch) // DEPTH)
    # The output function of SplitMix64, in which every bit of the input moves every bit of the result.
    mixed = (tag ^ scope) + _MIX * np.uint64(level + 1)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.uint64(level) * width + ((mixed >> _HALF) * width >> _HALF)


@kernel
def bound(sketch: np.ndarray, scope: np.uint64, tag: np.uint64, ceiling: int) -> int:
    """The tighter of the sketch's bound and the scope's ceiling."""
    least = FULL
    for level in range(DEPTH):
        least = min(least, sketch[_cell(sketch, scope, tag, level)])
    return ceiling if least == FULL else min(least, ceiling)


@kernel
def raise_to(sketch: np.ndarray, scope: np.uint64, tag: np.uint64, count: int) -> None:
    for level in range(DEPTH):
        cell = _cell(sketch, scope, tag, level)
        sketch[cell] = max(np.int64(sketch[cell]), min(count, FULL))


@kernel
def raise_each(sketch: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> None:
    for row, key in enumerate(keys):
        raise_to(sketch, np.uint64(0), key, counts[row])


@kernel
def bound_each(sketch: np.ndarray, keys: np.ndarray, bounds: np.ndarray) -> None:
    for row, key in enumerate(keys):
        bounds[row] = bound(sketch, np.uint64(0), key, FULL)
