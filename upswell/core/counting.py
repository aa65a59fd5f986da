"""Sort-based aggregation: the exact count and distinct authors of each cell, for batch and for files.

A use becomes one integer: cell, author and slot, from the highest bits down. One sort of those puts equal
cells, and within them equal authors, side by side. That is several times faster than grouping by hash, and
needs no set of authors.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

KEY_BITS = 63
Measures = dict[str, np.ndarray]


def exact_counts(uses: pl.DataFrame, keys: Sequence[str], slots: np.ndarray | None = None) -> pl.DataFrame:
    """`count_cells` for each distinct value of the `keys`, which are numbers. Takes `author` too."""
    if uses.is_empty():
        one = np.zeros(1, np.int64)
        return uses.select(keys).hstack(
            pl.DataFrame(count_cells(one, one, None if slots is None else one)[1]).clear()
        )
    cells = np.zeros(uses.height, np.int64)
    for key in keys:
        values, places = numbered(uses[key].to_numpy())
        cells = numbered(cells * len(values) + places)[1] if cells.any() else places
    examples = np.empty(cells.max() + 1, np.int64)
    examples[cells] = np.arange(uses.height)
    _, measures = count_cells(cells, numbered(uses["author"].to_numpy())[1], slots)
    return uses.select(keys)[examples].with_columns(**measures)


def count_cells(
    cells: np.ndarray, authors: np.ndarray, slots: np.ndarray | None = None
) -> tuple[np.ndarray, Measures]:
    """Takes numbers from 0 for each use. Returns the distinct cells in order, with `count` and `authors`.

    With `slots`, also the sum of the slots' squared counts, and the sum and the most of their authors.
    """
    author_bits, slot_bits = (
        int(authors.max()).bit_length(),
        0 if slots is None else int(slots.max()).bit_length(),
    )
    known = None
    if int(cells.max()).bit_length() + author_bits + slot_bits > KEY_BITS:
        known, cells = numbered(cells)
    keys = cells << author_bits | authors
    if slots is not None:
        keys = keys << slot_bits | slots
    keys.sort()
    slot = (keys & (1 << slot_bits) - 1).astype(np.uint8)
    keys >>= slot_bits
    new_author = _changes(keys)
    keys >>= author_bits
    starts = np.flatnonzero(_changes(keys))
    counts = np.diff(starts, append=len(keys))
    measures = {"count": counts, "authors": np.diff(np.cumsum(new_author)[starts + counts - 1], prepend=0)}
    if slots is not None:
        measures |= _of_slots(counts, slot, new_author | _changes(slot))
    return keys[starts] if known is None else known, measures


def numbered(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and each value's place among them."""
    return np.unique(values, return_inverse=True)


def _of_slots(counts: np.ndarray, slot: np.ndarray, firsts: np.ndarray) -> Measures:
    """Most cells have one use, and only the others need a row of slots."""
    shared, width = counts > 1, int(slot.max()) + 1
    rows, size = np.repeat(shared, counts), int(shared.sum())
    places = np.repeat(np.arange(size) * width, counts[shared]) + slot[rows]
    uses = np.bincount(places, minlength=size * width).reshape(-1, width)
    authors = np.bincount(places[firsts[rows]], minlength=size * width).reshape(-1, width)
    squares, summed, peak = np.ones((3, len(counts)), np.int64)
    squares[shared], summed[shared] = np.einsum("ij,ij->i", uses, uses), np.einsum("ij->i", authors)
    peak[shared] = authors.max(axis=1)
    return {"slot_squares": squares, "slot_authors": summed, "slot_peak": peak}


def _changes(values: np.ndarray) -> np.ndarray:
    """Marks each value that differs from the one before it."""
    marks = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=marks[1:])
    return marks
