"""Finds repeated posts exactly, from sorted runs of the hashes of their ids."""

import numpy as np
import polars as pl

from upswell.core.sketches.kernel import kernel


def first_sightings(
    ids: np.ndarray, precedence: np.ndarray, earlier: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Marks the one row of each new id that has the least precedence. Also returns the ids as a run."""
    run = np.sort(ids)
    known = np.zeros(len(run), np.bool_)
    for other in earlier:
        _mark_known(run, other, known)
    first = np.ones(len(ids), np.bool_)
    old = run[known]
    suspects = np.concatenate([old, run[1:][run[1:] == run[:-1]]])
    if len(suspects):
        rows = np.flatnonzero(pl.Series(ids).is_in(pl.Series(suspects).implode()).to_numpy())
        rows = rows[np.lexsort((precedence[rows], ids[rows]))]
        first[rows[1:][ids[rows[1:]] == ids[rows[:-1]]]] = False
        first[rows[np.isin(ids[rows], old)]] = False
    return first, run


@kernel
def _mark_known(run: np.ndarray, other: np.ndarray, known: np.ndarray) -> None:
    at, last = 0, len(other) - 1
    for index, value in enumerate(run):
        # Strides skip most of a long run.
        while at + 64 <= last and other[at + 64] <= value:
            at += 64
        while at < last and other[at] < value:
            at += 1
        known[index] |= at <= last and other[at] == value
