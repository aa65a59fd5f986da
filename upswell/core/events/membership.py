"""Scope membership of whole columns. `scopes.scopes_of` decides it, once for each distinct place."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from upswell.core.scopes import GLOBAL, scope_name, scopes_of


def in_scope(region: str | None = None, lang: str | None = None, kind: str = "post") -> pl.Expr:
    """Marks the rows of `Messages.posts` that count in the scope that `scopes.scope_name` gives."""
    name = scope_name(region, lang)

    def inside(places: pl.Series) -> pl.Series:
        members = [
            place
            for place in places.unique().drop_nulls()
            if name in (scopes_of(None, place) if lang else scopes_of(place, None))
        ]
        return places.is_in(members).fill_null(False)

    marked = pl.col("kind") == kind
    return (
        marked
        if name == GLOBAL
        else marked & pl.col("lang" if lang else "region").map_batches(inside, pl.Boolean)
    )


def in_scopes(uses: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Rows with a place and a `count`, each with its `scope` instead, one level of scopes at a time."""
    rows = uses.drop("search", "region", "lang").cast({"count": pl.Int64})
    for names, scope in scope_levels(uses):
        if len(inside := np.flatnonzero(scope >= 0)):
            yield rows[inside].with_columns(scope=names.gather(scope[inside]))


def scope_levels(uses: pl.DataFrame) -> Iterator[tuple[pl.Series, np.ndarray]]:
    """Scopes' names and each use's place among them, or -1: for everyone, by language, by depth of region."""
    search = uses["search"].to_numpy().astype(np.int32)
    kinds = ("post", "search") if search.any() else ("post",)
    yield pl.Series([scope_name(kind=kind) for kind in kinds]), search
    for column in ("lang", "region"):
        places = uses[column].unique().drop_nulls().to_list()
        place = uses[column].cast(pl.Enum(places)).to_physical().cast(pl.Int32).fill_null(len(places))
        code = place.to_numpy() * len(kinds) + search
        chains = [
            (scopes_of(name, None, kind) if column == "region" else scopes_of(None, name, kind))[1:]
            for name in [*places, None]
            for kind in kinds
        ]
        for depth in range(max(map(len, chains))):
            numbers: dict[str, int] = {}
            scopes = [
                numbers.setdefault(one[depth], len(numbers)) if depth < len(one) else -1 for one in chains
            ]
            yield pl.Series(list(numbers)), np.array(scopes, np.int32)[code]
