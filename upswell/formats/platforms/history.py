"""A stream-table join of a platform's records with the posts that were read before them.

It resolves what a record only refers to: a repost's original, the post that a delete names by another id,
and the posts of a deleted account. It looks back over the last `CAPACITY` posts that have tags.
"""

import polars as pl

from upswell.formats.mapping.edits import LatestEdits
from upswell.formats.mapping.records import IS_DELETE, IS_EDIT

CAPACITY = 1_000_000
KEPT = ("postId", "alias", "userId", "hashtags")


class History:
    def __init__(self) -> None:
        self._posts = pl.DataFrame(schema=dict.fromkeys(KEPT, pl.String) | {"hashtags": pl.List(pl.String)})
        self._edits = LatestEdits()

    def resolve(self, events: pl.DataFrame) -> pl.DataFrame:
        """Takes events in the order of their `row`, with the columns that `platform.py` lists."""
        valid, tagged = pl.col("reason").is_null(), pl.col("hashtags").list.len() > 0
        self._remember(events.filter(valid, tagged))
        lacking = pl.col("repost") & pl.col("original").is_not_null() & ~tagged & ~IS_DELETE
        if len(wanted := events.filter(lacking)["original"]):
            originals = self._last("postId", wanted).select(original="postId", theirs="hashtags")
            events = events.join(originals, "original", how="left", maintain_order="left")
            self._remember(events.filter(lacking, valid).with_columns(hashtags="theirs").filter(tagged))
            events = events.filter(~lacking | pl.col("theirs").is_not_null())
            events = events.with_columns(hashtags=pl.when(lacking).then("theirs").otherwise("hashtags"))
        if len(deleted := events.filter(IS_DELETE)["postId"]) and len(named := self._last("alias", deleted)):
            meant = pl.col("postId").replace(named["alias"], named["postId"])
            events = events.with_columns(postId=pl.when(IS_DELETE).then(meant).otherwise("postId"))
        if events["erase"].any():
            erased = events.filter("erase").select("row", "userId")
            posts = erased.join(self._posts, "userId").select("row", "postId", kind=pl.lit("delete")).unique()
            events = pl.concat([events.filter(~pl.col("erase")), posts], how="diagonal")
            events = events.sort("row", maintain_order=True)
        edits = events.with_row_index().filter(IS_EDIT, valid).select("index", "postId", "version")
        # Of two ids or two times in one form, the longer or the later in the alphabet is the newer.
        stale = [
            index
            for index, post, version in edits.iter_rows()
            if version and not self._edits.admit(post, (len(version) * version.isdigit(), version))
        ]
        return events.filter(~pl.int_range(pl.len()).is_in(stale)) if stale else events

    def _remember(self, posts: pl.DataFrame) -> None:
        # Copied, or each text would keep all of its block in memory.
        kept = pl.DataFrame(posts.select(KEPT).to_arrow(compat_level=pl.CompatLevel.oldest()))
        self._posts = pl.concat([self._posts, kept]).tail(CAPACITY)
        if self._posts.n_chunks() > 200:
            self._posts = self._posts.rechunk()

    def _last(self, column: str, values: pl.Series) -> pl.DataFrame:
        return self._posts.filter(pl.col(column).is_in(values.implode())).unique(column, keep="last")
