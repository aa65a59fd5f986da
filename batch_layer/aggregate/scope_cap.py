"""Admission by traffic: which scopes get views of their own. The tables count every scope."""

import polars as pl


def busiest(uses: pl.DataFrame, most: int) -> pl.Series:
    """Takes `scope` and its `uses`. Returns at most `most` scopes.

    All that tie at the edge are left out, so a flood of made-up regions gets no place by chance.
    """
    edge = int(uses["uses"].top_k(most + 1).to_numpy().min()) if uses.height > most else 0
    return uses.filter(pl.col("uses") > edge)["scope"]
