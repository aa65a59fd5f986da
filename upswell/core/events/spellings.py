"""Majority vote on a tag's spelling. The result doesn't depend on the order of the uses."""

import polars as pl


def best_spellings(spellings: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """`keys`, `spelling` and its `count`, for the most used spelling of each; ties go to the smallest.

    Takes the same columns, where a spelling may have several rows.
    """
    used = spellings.group_by(*keys, "spelling").agg(pl.col("count").sum())
    return used.sort("count", "spelling", descending=[True, False]).unique(keys, keep="first")
