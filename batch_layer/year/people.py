"""What daily counts can't add up to: a year's distinct authors, its posts, and its most used spellings.

Shards are by author, so their numbers of authors add up, and no tag is too popular for a shard.
"""

from collections.abc import Iterator

import polars as pl

from batch_layer.aggregate.uses import UsePart
from batch_layer.runtime.engine import Engine, Frames, ShuffleBlock, shuffle_blocks
from batch_layer.year.frame import Frame
from batch_layer.year.lists import PAIR, SHARD_ROWS
from upswell.core.events.membership import in_scopes
from upswell.core.events.spellings import best_spellings
from upswell.core.moderation.rules import Rules

MONTHS = range(1, 13)
PLACE = ("search", "region", "lang")
count = pl.col("count")


def count_people(
    engine: Engine, parts: list[UsePart], rules: Rules, zone: str, frame: Frame, pairs: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns each scope's `posts` and `authors`, and for those of `pairs` that the year used:

    `spelling`, `authors`, and the lists `months` and `month_authors`.
    """
    shards = engine.shards(int(frame.total.sum()), SHARD_ROWS)
    listed = pairs["tag"].unique().implode()

    def scatter(part: UsePart) -> Iterator[ShuffleBlock]:
        uses = part.counted(rules).filter(~pl.col("search"))
        local = pl.from_epoch("time", "ms").dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
        by_author = uses.group_by(*PLACE, "author").agg(count=pl.col("post").n_unique())
        chosen = uses.filter(pl.col("tag").is_in(listed))
        chosen = chosen.group_by(*PLACE, "tag", "author", "spelling", month=local.dt.month()).agg(
            count=pl.len()
        )
        frames = {
            "people": _in_scopes(by_author, frame).rename({"count": "posts"}),
            "uses": _in_scopes(chosen, frame).join(pairs, PAIR, "semi"),
        }
        return shuffle_blocks(frames, pl.col("author") % shards)

    def relay(_: int, frames: Frames) -> Iterator[ShuffleBlock]:
        authors = pl.col("author").n_unique().cast(pl.Int64).alias("authors")
        uses = frames["uses"]
        sums = {
            "people": frames["people"].group_by("scope").agg(pl.col("posts").sum(), authors),
            "authors": uses.group_by(PAIR).agg(authors),
            "months": uses.group_by(*PAIR, "month").agg(count.sum(), authors),
            "spellings": uses.group_by(*PAIR, "spelling").agg(count.sum()),
        }
        return shuffle_blocks(sums, pl.col("scope") % shards)

    def gather(_: int, frames: Frames) -> tuple[pl.DataFrame, pl.DataFrame]:
        months = (
            frames["months"].group_by(PAIR).agg(months=_by_month("count"), month_authors=_by_month("authors"))
        )
        spellings = best_spellings(frames["spellings"], *PAIR).drop("count")
        tags = frames["authors"].group_by(PAIR).sum().join(months, PAIR).join(spellings, PAIR)
        return frames["people"].group_by("scope").sum(), tags

    people, tags = zip(*engine.exchange(parts, scatter, shards, gather, relay=relay), strict=True)
    return pl.concat(people), pl.concat(tags)


def _in_scopes(rows: pl.DataFrame, frame: Frame) -> pl.DataFrame:
    """Each row in each of its scopes that has a report, as its place in `frame.scopes`."""
    number = pl.col("scope").replace_strict(
        frame.scopes, range(len(frame.scopes)), default=None, return_dtype=pl.UInt32
    )
    none = rows.drop(PLACE).clear().with_columns(count.cast(pl.Int64), scope=pl.lit(None, pl.String))
    return pl.concat([none, *in_scopes(rows)]).with_columns(number).drop_nulls("scope")


def _by_month(column: str) -> pl.Expr:
    return pl.concat_list((pl.col(column) * (pl.col("month") == month)).sum() for month in MONTHS)
