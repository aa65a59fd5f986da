"""Top-K selection for each scope, with a min-heap. Of equal rows, the first are chosen."""

import numpy as np

from upswell.core.sketches.kernel import kernel


def mark_best(offsets: np.ndarray, scores: np.ndarray, limits: np.ndarray | int, marks: np.ndarray) -> None:
    """Marks each scope's `limit` best rows. Of equal rows, the first ones."""
    limits = np.broadcast_to(limits, len(offsets) - 1).copy()
    _mark(offsets, scores, limits, thresholds(offsets, scores, limits), marks)


def thresholds(offsets: np.ndarray, scores: np.ndarray, limits: np.ndarray | int) -> np.ndarray:
    """Each scope's `limit`-th best score. Where it has no more rows than that, the lowest number."""
    limits = np.broadcast_to(limits, len(offsets) - 1).copy()
    found = np.full(len(limits), np.finfo(np.float64).min)
    _find_thresholds(offsets, scores, limits, np.empty(len(scores)), found)
    return found


@kernel
def _find_thresholds(
    offsets: np.ndarray, scores: np.ndarray, limits: np.ndarray, heap: np.ndarray, found: np.ndarray
) -> None:
    for scope in range(len(limits)):
        size = limits[scope]
        if offsets[scope + 1] - offsets[scope] <= size:
            continue
        heap[:size] = found[scope]
        for score in scores[offsets[scope] : offsets[scope + 1]]:
            if score > heap[0]:
                at, child = 0, 1
                while child < size:
                    child += heap[min(child + 1, size - 1)] < heap[child]
                    if heap[child] >= score:
                        break
                    heap[at], at, child = heap[child], child, 2 * child + 1
                heap[at] = score
        found[scope] = heap[0]


@kernel
def _mark(
    offsets: np.ndarray, scores: np.ndarray, limits: np.ndarray, least: np.ndarray, marks: np.ndarray
) -> None:
    for scope in range(len(limits)):
        ties = limits[scope]
        for row in range(offsets[scope], offsets[scope + 1]):
            ties -= scores[row] > least[scope]
        for row in range(offsets[scope], offsets[scope + 1]):
            tied = (scores[row] == least[scope]) & (ties > 0)
            ties -= tied
            marks[row] |= tied | (scores[row] > least[scope])
