"""Skew handling by key salting: a tag too large for one shard is split by author, so its splits add up."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from batch_layer.aggregate.uses import Interval, UsePart, tag_shard, use_parts
from batch_layer.runtime.engine import Engine, ShuffleBlock, by_shard
from batch_layer.tables import USES
from upswell.core.moderation.rules import Rules
from upswell.storage.delta.catalog import DeltaCatalog

SPLITS_PER_SHARD = 4
# Of a split's uses. With this many, a tag of two splits is missed less than once in a billion times.
SAMPLED = 64
SAMPLED_AT_ONCE = 4_000_000
Splits = dict[int, int]  # tag → into how many it is split


def sample_uses(
    engine: Engine, catalog: DeltaCatalog, rules: Rules, intervals: Sequence[Interval], shard_uses: int
) -> pl.DataFrame:
    """`time` and `tag` of some uses, and the share of a `split` that each stands for."""
    split = shard_uses // SPLITS_PER_SHARD
    step = max(1, split // SAMPLED)
    parts = use_parts(catalog, intervals, engine, SAMPLED_AT_ONCE) if intervals else []
    parts = [part for part in parts if not part.of_edits]
    rows = pl.concat(
        [catalog.read(USES, [], columns=["time", "tag"]), *engine.run(parts, partial(_sample, step))]
    )
    sources, targets = (
        pl.Series(list(tags), dtype=pl.UInt64) for tags in (rules.aliases, rules.aliases.values())
    )
    return rows.with_columns(pl.col("tag").replace(sources, targets), split=step / split)


def hot_tags(sample: pl.DataFrame, start: int, end: int) -> Splits:
    """A wrong estimate costs time or memory, and never changes a count."""
    sizes = sample.filter(pl.col("time").is_between(start, end, "left")).group_by("tag").agg(pl.sum("split"))
    return dict(sizes.filter(pl.col("split") > 1).select("tag", pl.col("split").ceil().cast(int)).iter_rows())


def is_hot(hot: Splits) -> pl.Expr:
    return pl.col("tag").is_in(pl.Series(list(hot), dtype=pl.UInt64).implode())


def route(uses: pl.DataFrame, hot: Splits, shards: range, grain: int) -> Iterator[ShuffleBlock]:
    """Sends whole tags as `uses`, and hot ones as `splits`, with a `count` and times rounded to `grain`."""
    if hot:
        # Equal uses travel as one row, or a single busy author would fill a shard.
        splits = uses.filter(is_hot(hot)).with_columns(pl.col("time") // grain * grain)
        splits = splits.group_by(uses.columns).agg(count=pl.len())
        tags, sizes = (pl.Series(list(values), dtype=pl.UInt64) for values in (hot, hot.values()))
        split = pl.col("author") % pl.col("tag").replace_strict(tags, sizes)
        for shard, frame in by_shard(splits, (tag_shard(len(shards)) + split.cast(pl.Int32)) % len(shards)):
            yield shards[shard], {"splits": frame}
        uses = uses.filter(~is_hot(hot))
    for shard, frame in by_shard(uses, tag_shard(len(shards))):
        yield shards[shard], {"uses": frame}


def _sample(step: int, part: UsePart) -> pl.DataFrame:
    low, high = part.intervals[0][0], part.intervals[-1][1] - 1
    return part.catalog.read(USES, part.files, low, high, ["time", "tag"], where=pl.col("post") % step == 0)
