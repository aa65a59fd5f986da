"""Uses are sharded by tag. A tag that is too large for that is split by author, so its pieces add up."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from batch_layer.engine import Engine, Parcel, by_shard
from batch_layer.tables import USES
from batch_layer.tally import scope_levels
from batch_layer.uses import Span, UsePart, tag_shard, use_parts
from upswell.core.moderation import Rules
from upswell.storage.delta import Lake

PIECES_PER_SHARD = 4
# Of a piece's uses. With this many, a tag of two pieces is missed less than once in a billion times.
SAMPLED = 64
SAMPLED_AT_ONCE = 4_000_000
Pieces = dict[int, int]  # tag → into how many it is split


def sample_uses(
    engine: Engine, lake: Lake, rules: Rules, spans: Sequence[Span], shard_uses: int
) -> pl.DataFrame:
    """`time` and `tag` of some uses, and the share of a `piece` that each stands for."""
    piece = shard_uses // PIECES_PER_SHARD
    step = max(1, piece // SAMPLED)
    parts = use_parts(lake, spans, engine, SAMPLED_AT_ONCE) if spans else []
    rows = pl.concat(
        [lake.read(USES, [], columns=["time", "tag"]), *engine.run(parts, partial(_sample, step))]
    )
    sources, targets = (
        pl.Series(list(tags), dtype=pl.UInt64) for tags in (rules.aliases, rules.aliases.values())
    )
    return rows.with_columns(pl.col("tag").replace(sources, targets), piece=step / piece)


def hot_tags(sample: pl.DataFrame, start: int, end: int) -> Pieces:
    """A wrong estimate costs time or memory, and never changes a count."""
    sizes = sample.filter(pl.col("time").is_between(start, end, "left")).group_by("tag").agg(pl.sum("piece"))
    return dict(sizes.filter(pl.col("piece") > 1).select("tag", pl.col("piece").ceil().cast(int)).iter_rows())


def is_hot(hot: Pieces) -> pl.Expr:
    return pl.col("tag").is_in(pl.Series(list(hot), dtype=pl.UInt64).implode())


def route(uses: pl.DataFrame, hot: Pieces, shards: range, grain: int) -> Iterator[Parcel]:
    """Sends whole tags as `uses`, and hot ones as `pieces`, with a `count` and times rounded to `grain`."""
    if hot:
        # Equal uses travel as one row, or a single busy author would fill a shard.
        pieces = uses.filter(is_hot(hot)).with_columns(pl.col("time") // grain * grain)
        pieces = pieces.group_by(uses.columns).agg(count=pl.len())
        tags, sizes = (pl.Series(list(values), dtype=pl.UInt64) for values in (hot, hot.values()))
        piece = pl.col("author") % pl.col("tag").replace_strict(tags, sizes)
        for shard, frame in by_shard(pieces, (tag_shard(len(shards)) + piece.cast(pl.Int32)) % len(shards)):
            yield shards[shard], {"pieces": frame}
        uses = uses.filter(~is_hot(hot))
    for shard, frame in by_shard(uses, tag_shard(len(shards))):
        yield shards[shard], {"uses": frame}


def in_scopes(pieces: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The rows with their `scope`, one level of scopes at a time."""
    rows = pieces.drop("search", "region", "lang").cast({"count": pl.Int64})
    for names, scope in scope_levels(pieces):
        if len(inside := np.flatnonzero(scope >= 0)):
            yield rows[inside].with_columns(scope=names.gather(scope[inside]))


def _sample(step: int, part: UsePart) -> pl.DataFrame:
    low, high = part.spans[0][0], part.spans[-1][1] - 1
    return part.lake.read(USES, part.files, low, high, ["time", "tag"], where=pl.col("post") % step == 0)
