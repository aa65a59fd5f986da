"""A merge join of sorted ids with a sorted run of them, as an LSM tree's look-up makes."""

import numpy as np

from upswell.core.sketches.kernel import kernel, read_only


def find_in_run(ids: np.ndarray, run: np.ndarray) -> np.ndarray:
    """The places in `run` that hold one of `ids`. Both ascend, and may hold a value more than once."""
    places = np.empty(len(run), np.int64)
    return places[: _find(read_only(ids), read_only(run), places)].copy()


@kernel
def _find(ids: np.ndarray, run: np.ndarray, places: np.ndarray) -> int:
    at = found = 0
    for value in ids:
        # Counting the lesser of eight takes no branch that could be mispredicted.
        while at + 8 <= len(run):
            lesser = 0
            for step in range(8):
                lesser += run[at + step] < value
            at += lesser
            if lesser < 8:
                break
        while at < len(run) and run[at] <= value:
            places[found] = at
            found += run[at] == value
            at += 1
    return found
