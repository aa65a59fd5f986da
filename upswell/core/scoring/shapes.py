"""Crowd statistics from a bottom-k sample of a tag's authors: their weight, age, clients and regions.

The sample is chosen by hash, so the stream and `upswell top` take the same one.
"""

import numpy as np

from upswell.core.scoring import signals

NEW_ACCOUNT_VOTE = 0.5
_VOTE_STEPS = 2 * signals.FULL_WEIGHT
_CHUNK = 1 << 15  # words at a time, so that the passes stay in the processor's cache


def shapes(offsets: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """A row of `signals.SHAPE` for each sample `traits[offsets[i]:offsets[i + 1]]`.

    A sample is in the order of its authors' hashes, which is a random one. So neighbours are random pairs,
    and how often they match measures how narrow the crowd is, with no count per client or region.
    """
    offsets = offsets.astype(np.int64, copy=False)
    sizes = np.diff(offsets)
    filled = np.flatnonzero(sizes)
    starts = offsets[filled]
    sums = np.zeros(len(sizes), "<u8")
    first = 0
    while first < len(starts):
        last = int(starts.searchsorted(starts[first] + _CHUNK))
        words = traits[starts[first] : offsets[filled[last - 1] + 1]]
        sums[filled[first:last]] = _sum_counters(words, starts[first:last] - starts[first])
        first = last
    counters = sums.view(np.uint8).reshape(-1, 8)
    shape = counters[:, 1:].astype(np.float32)
    shape[:, 0] = (shape[:, 0] * 256 + counters[:, 0]) / _VOTE_STEPS
    shape[:, :3] /= np.maximum(sizes, 1)[:, None]
    return shape


def _sum_counters(words: np.ndarray, starts: np.ndarray) -> np.ndarray:
    pairs = np.zeros(len(words), np.uint8)
    for shift in (signals.CLIENT_SHIFT, 0):
        labels = (words >> shift).astype(np.uint16) & signals.LABEL_MASK
        named = labels != 0
        both = named[1:] & named[:-1]
        pairs *= 4
        pairs[1:] += both.view(np.uint8) + (both & (labels[1:] == labels[:-1])).view(np.uint8)
    pairs[starts] = 0
    cases = (words >> signals.SEEN_SHIFT).astype(np.uint16) * 16 + pairs
    return np.add.reduceat(_COUNTERS.take(cases), starts)


def _counters() -> np.ndarray:
    """What each case adds to every column, in one word: 16 bits for the first and 8 for the others."""
    case = np.arange(1 << 10)
    weight, new, unseen, client, region = case >> 6, ~case >> 5 & 1, ~case >> 4 & 1, case >> 2 & 3, case & 3
    vote = weight / signals.FULL_WEIGHT * np.where(new, NEW_ACCOUNT_VOTE, 1)
    flags = (new, unseen, client > 0, client > 1, region > 0, region > 1)
    words = np.rint((1 - vote) * _VOTE_STEPS).astype(np.uint64)
    for byte, flag in enumerate(flags, start=2):
        words |= flag.astype(np.uint64) << 8 * byte
    return words


_COUNTERS = _counters()
