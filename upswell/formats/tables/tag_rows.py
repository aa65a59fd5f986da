"""Group-by for tables that have a row for each tag of a post.

A post's rows may stand anywhere, so such a table is held in memory until it ends.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from upswell.core.events.decoding import Faults
from upswell.formats.ids import ROUNDED_ID
from upswell.formats.rows import Rows, fields_of

POST = ("postId", "timestamp", "userId", "kind")


def has_row_per_tag(rows: Rows) -> bool:
    """Whether no row has two tags, and either one post has different ones or the rows are grouped by tag."""
    listed = rows.fields.columns["hashtags"]
    if np.diff(pl.Series(listed.offsets).to_numpy()).max(initial=0) != 1:
        return False
    tags = pl.Series(listed)
    table = _table(rows, POST).with_columns(tag=tags.list.first()).drop_nulls(["postId", "tag"])
    table = table.filter(~pl.col("postId").str.contains(ROUNDED_ID))
    if len(table) > 10_000 and table["tag"].rle_id()[-1] + 1 == table["tag"].n_unique():
        return True
    return table.n_unique([*POST, "tag"]) > table.n_unique(POST)


def merged_by_post(blocks: Iterator[Rows]) -> Iterator[Rows]:
    """Passes on the blocks of any other table as they are."""
    for first in blocks:
        yield _merged([first, *blocks]) if first.per_tag else first


def _merged(blocks: list[Rows]) -> Rows:
    table = pl.concat(
        _table(rows, tuple(rows.fields.columns)).with_columns(
            reason=rows.fields.faults.reasons, place=pl.Series(rows.places, dtype=pl.Int64)
        )
        for rows in blocks
    ).with_row_index()
    alone = pl.col("postId").str.contains(ROUNDED_ID).fill_null(True) | pl.col("reason").is_not_null()
    posts = table.group_by(*POST, alone=pl.when(alone).then(pl.int_range(pl.len())), maintain_order=True).agg(
        pl.exclude("hashtags", *POST).first(),
        pl.col("hashtags").explode().drop_nulls(),
    )
    faults = Faults(len(posts))
    faults.add_each(posts["reason"])
    return replace(
        blocks[0],
        fields=fields_of({column.name: column for column in posts}, faults),
        places=posts["place"].to_numpy(),
        content=lambda: pl.concat(rows.content() for rows in blocks).gather(posts["index"]),
        skipped=sum(rows.skipped for rows in blocks),
        form=f"{blocks[0].form} with a row for each tag",
    )


def _table(rows: Rows, names: tuple[str, ...]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, rows.fields.columns[name]) for name in names])
