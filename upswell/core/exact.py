"""The rules of an exact count: which messages count, and how a tag is spelled."""

import numpy as np
import polars as pl

from upswell.core.scopes import GLOBAL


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


def best_spellings(spellings: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """`keys`, `spelling` and its `count`, for the most used spelling of each; ties go to the smallest.

    Takes the same columns, where a spelling may have several rows.
    """
    used = spellings.group_by(*keys, "spelling").agg(pl.col("count").sum())
    return used.sort("count", "spelling", descending=[True, False]).unique(keys, keep="first")


def in_scope(region: str | None = None, lang: str | None = None, kind: str = "post") -> pl.Expr:
    """Marks the rows of `Messages.posts` that count in the scope that `scopes.scope_name` gives."""
    marked = pl.col("kind") == kind
    if lang:
        marked &= pl.col("lang") == lang
    elif region and region != GLOBAL:
        marked &= (pl.col("region") == region) | pl.col("region").str.starts_with(f"{region}/")
    return marked.fill_null(False)
