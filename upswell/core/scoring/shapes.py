"""Crowd statistics from a bottom-k sample of a tag's authors, with a MinHash signature of the crowd.

The sample is chosen by hash, so the stream and `upswell top` take the same one. Every figure is a sum
over authors in which each has a bounded part, however much they post.
"""

import numba
import numpy as np

from upswell.core.scoring import signals
from upswell.core.scoring.signals import (
    CLIENT_SHIFT,
    ESTABLISHED_SHIFT,
    FULL_WEIGHT,
    LABEL_MASK,
    MANY_POSTS,
    SEEN_SHIFT,
    SHARE_SHIFT,
    SHARES,
    SIGNATURE,
    SOME_POSTS,
    WEIGHT_SHIFT,
)

NEW_ACCOUNT_VOTE = 0.5
_FIRST_MARK = len(signals.SHAPE) - SIGNATURE
_MARKS = (1 << 23) - 1  # with one more bit, a float32 still holds them exactly


def shapes(offsets: np.ndarray, traits: np.ndarray, authors: np.ndarray, posts: np.ndarray) -> np.ndarray:
    """A row of `signals.SHAPE` for each sample `offsets[i]:offsets[i + 1]`.

    A sample has its authors' ascending hashes, the word of each, and the standing posts of each.
    """
    rows = np.zeros((len(offsets) - 1, len(signals.SHAPE)), np.float32)
    columns = (np.require(column, np.uint32, ["C", "W"]) for column in (traits, authors, posts))
    _describe(np.require(offsets, np.int64, ["C", "W"]), *columns, rows)
    return rows


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _describe(
    offsets: np.ndarray, traits: np.ndarray, authors: np.ndarray, posts: np.ndarray, rows: np.ndarray
) -> None:
    for row in range(len(rows)):
        start, end = offsets[row], offsets[row + 1]
        if start == end:
            continue
        voters, votes, new, unseen, flooding, weak, named, on_client = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
        capped, marks, client, lead, region, region_pairs, same_region = 0, 0, 0, 0, 0, 0, 0
        for i in range(start, end):
            word, count = int(traits[i]), int(posts[i])
            capped += min(count, MANY_POSTS)
            if not word >> WEIGHT_SHIFT:
                continue
            share, is_new = SHARES[word >> SHARE_SHIFT & 3], 1 - (word >> ESTABLISHED_SHIFT & 1)
            vote = share * (word >> WEIGHT_SHIFT) / FULL_WEIGHT * (NEW_ACCOUNT_VOTE if is_new else 1.0)
            if count > MANY_POSTS:
                vote *= MANY_POSTS / count
                flooding += share
            if count > SOME_POSTS or word >> WEIGHT_SHIFT < FULL_WEIGHT // 3:
                weak += share
            voters += share
            votes += vote
            new += share * is_new
            unseen += vote * (1 - (word >> SEEN_SHIFT & 1))
            if marks < SIGNATURE:
                rows[row, _FIRST_MARK + marks] = (int(authors[i]) % _MARKS + 1) * 2 + is_new
                marks += 1
            # Boyer-Moore majority vote for the main client.
            label = word >> CLIENT_SHIFT & LABEL_MASK
            if label:
                named += share
                client = client if lead else label
                lead += 1 if label == client else -1
            # The order of hashes is a random one, so neighbours are random pairs.
            label = word & LABEL_MASK
            if label:
                region_pairs += region != 0
                same_region += region == label
                region = label
        for i in range(start, end if client else start):
            word = int(traits[i])
            if word >> WEIGHT_SHIFT and word >> CLIENT_SHIFT & LABEL_MASK == client:
                on_client += SHARES[word >> SHARE_SHIFT & 3]
        size, out = end - start, rows[row]
        out[0], out[1], out[2] = 1 - votes / size, new / size, unseen / votes if votes else 0.0
        out[3], out[4], out[5], out[6] = named, on_client, region_pairs, same_region
        out[7], out[8], out[9] = client, 1 - voters / size, flooding / size
        out[10], out[11] = weak / size, capped / size - 1
