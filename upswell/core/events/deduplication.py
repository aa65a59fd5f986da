"""Deduplicates messages by post id, and applies deletes and edits.

Of the posts and searches with one id the first received counts, unless a delete names it, earlier or later.
The last received edit gives a post its tags. It leaves a search alone, and counts nothing without its post.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from upswell.core.events.parsing import DELETE, EDIT, POST, SEARCH


class Copies(NamedTuple):
    first: np.ndarray  # marks the first post or search of each id
    deleted: np.ndarray  # marks every message whose id has a delete
    last_edit: np.ndarray  # marks the last edit of each id
    edited: np.ndarray  # the rows of the posts that stand and have an edit
    edits: np.ndarray  # the row of the edit that gives each of those its tags

    @property
    def stands(self) -> np.ndarray:
        return self.first & ~self.deleted


def is_copy(kinds: np.ndarray) -> np.ndarray:
    """Marks posts and searches."""
    return (kinds == POST) | (kinds == SEARCH)


def deduplicate(posts: np.ndarray, kinds: np.ndarray) -> Copies:
    """Takes the post ids of valid messages in order of receipt, and their kinds as numbers."""
    first, deleted, last_edit = is_copy(kinds), kinds == DELETE, kinds == EDIT
    # Sorting bare ids is several times faster than grouping them, and few of them are contested.
    ordered = np.sort(posts)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return Copies(first, deleted, last_edit, *np.zeros((2, 0), np.int64))
    rows = np.flatnonzero(pl.Series(posts).is_in(pl.Series(repeated).implode()).to_numpy())
    row = pl.col("row")
    contested = pl.DataFrame(
        {
            "post": posts[rows],
            "row": rows,
            "copy": first[rows],
            "delete": deleted[rows],
            "edit": last_edit[rows],
        }
    ).select(
        first=pl.when("copy").then(row).min().over("post").fill_null(-1),
        deleted=pl.col("delete").any().over("post"),
        edit=pl.when("edit").then(row).max().over("post").fill_null(-1),
    )
    edit = contested["edit"].to_numpy()
    first[rows], last_edit[rows] = contested["first"].to_numpy() == rows, edit == rows
    deleted[rows] = contested["deleted"].to_numpy()
    edited = first[rows] & ~deleted[rows] & (edit >= 0) & (kinds[rows] == POST)
    return Copies(first, deleted, last_edit, rows[edited], edit[edited])


def kind_numbers(posts: pl.DataFrame) -> np.ndarray:
    return posts["kind"].to_physical().to_numpy()
