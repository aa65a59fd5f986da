"""Scope membership as a predicate on parsed posts. It agrees with `scopes.scopes_of`."""

import polars as pl

from upswell.core.scopes import GLOBAL


def in_scope(region: str | None = None, lang: str | None = None, kind: str = "post") -> pl.Expr:
    """Marks the rows of `Messages.posts` that count in the scope that `scopes.scope_name` gives."""
    marked = pl.col("kind") == kind
    if lang:
        marked &= pl.col("lang") == lang
    elif region and region != GLOBAL:
        marked &= (pl.col("region") == region) | pl.col("region").str.starts_with(f"{region}/")
    return marked.fill_null(False)
