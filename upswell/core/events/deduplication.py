"""Deduplicates posts by id.

Of the messages with one id the first received counts, unless a delete names it, earlier or later.
"""

import numpy as np
import polars as pl


def first_undeleted(posts: np.ndarray, deletes: np.ndarray) -> np.ndarray:
    """Marks the messages that count: the first of each post id, unless it has a delete, earlier or later.

    Takes the post ids of valid messages in order of receipt, and marks for those that are deletes.
    """
    # Sorting bare ids is several times faster than grouping them, and few of them are contested.
    ordered = np.sort(posts)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    stands = ~deletes
    if len(repeated):
        rows = pl.Series(posts).is_in(pl.Series(repeated).implode()).arg_true().to_numpy()
        contested = pl.Series(posts[rows])
        deleted = contested.is_in(contested.filter(deletes[rows]).implode())
        stands[rows] = (contested.is_first_distinct() & ~deleted).to_numpy()
    return stands
