"""Distributed top-K with ceilings: chooses each scope's leading tags, and bounds the hours of all others.

A tag that the last version listed has exact hours. So has any other in a scope whose ceilings were all 0.
The rest are unknown: their past is at most the old ceilings, and must be looked up before they are listed.
"""

from collections.abc import Iterator
from functools import partial

import polars as pl

from batch_layer.aggregate.uses import scope_shard, tag_shard
from batch_layer.runtime.engine import Engine, Frames, ShuffleBlock, shuffle_blocks
from batch_layer.runtime.private_files import LEADER_COUNTS, LEADERS
from batch_layer.window.plan import CELL, EVERY_AUTHOR, Plan, Source
from upswell.core.events.membership import in_scopes
from upswell.core.views import BATCH_AUTHOR_HASHES
from upswell.core.windows import HOUR
from upswell.storage.delta.table import DataFile

TAGS = 2_000
# A scope's unknown tags are looked up once one of them ranks this high.
PRESSING = 256
# A tag is kept for its best rank by any of these, as the 24h window may reach back to any hour of the day.
REACHES = {"count_49": 49, "count_24": 24, "count_6": 6, "count_1": 1}
# The authors that are sampled of a scope's first tag. Its n-th has an n-th of them.
LARGEST_SAMPLE, SMALLEST_SAMPLE = 16_384, 64
SCOPE_HOUR = "scope", "hour"
_HOURS = {"scope": pl.String, "tag": pl.UInt64, "hour": pl.Int64, "count": pl.Int64}
count, unknown = pl.col("count"), pl.col("unknown")


def choose_leaders(
    engine: Engine, plan: Plan, changes: list[Source], before: pl.DataFrame
) -> tuple[list[DataFile], pl.DataFrame]:
    """Takes the rows of `SCOPE_HOURS`. Returns the files of the leaders, and the new rows."""
    tasks = [
        *(partial(_changes, source) for source in changes),
        *(partial(_kept, source) for source in plan.stored(LEADER_COUNTS)),
        *(partial(_listed, source) for source in plan.stored(LEADERS)),
    ]
    results = engine.exchange(
        tasks,
        lambda task: shuffle_blocks(task(), tag_shard(plan.shards)),
        plan.shards,
        partial(_choose, plan),
        relay=partial(_offer, plan, before.filter(pl.col("ceiling") > 0).drop("total")),
    )
    sums = pl.concat([before, *(rows for _, rows in results)], how="diagonal_relaxed").group_by(SCOPE_HOUR)
    after = sums.agg(pl.sum("total"), pl.max("ceiling").fill_null(0)).filter(pl.col("total") != 0)
    return [file for files, _ in results for file in files], after


def _changes(source: Source) -> Frames:
    places = source().group_by("hour", "tag", "search", "region", "lang").agg(count.sum())
    levels = (rows.group_by(*CELL, "hour").agg(count.sum()) for rows in in_scopes(places))
    return {"changes": pl.concat([pl.DataFrame(schema=_HOURS), *levels])}


def _kept(source: Source) -> Frames:
    return {"kept": source().group_by(*CELL, "hour").agg(count.sum())}


def _listed(source: Source) -> Frames:
    return {"listed": source().select(*CELL, "limit", sampled="size")}


def _offer(plan: Plan, ceilings: pl.DataFrame, _: int, frames: Frames) -> Iterator[ShuffleBlock]:
    """A shard holds its tags in every scope. It offers those that may lead, and a ceiling for the rest."""
    changes, kept = (frames.get(name, pl.DataFrame(schema=_HOURS)) for name in ("changes", "kept"))
    none = changes.select(*CELL, limit="tag", sampled="count").clear()
    hours = pl.concat([changes, kept]).group_by(*CELL, "hour").sum().filter(count > 0)
    cells = hours.group_by(CELL).agg(
        (count * (pl.col("hour") >= plan.cutoff - reach * HOUR)).sum().alias(name)
        for name, reach in REACHES.items()
    )
    cells = cells.join(frames.get("listed", none), CELL, "left").with_columns(
        unknown=pl.col("limit").is_null() & pl.col("scope").is_in(ceilings["scope"].unique().implode()),
        crowded=cells.height > plan.pairs,
    )
    if cells.height > plan.pairs:
        # Tags are spread evenly over the shards, so each offers its share of the leaders, and as many again.
        share = min(TAGS, 2 * TAGS // plan.shards + 30)
        cells = cells.with_columns(offered=_place(cells, "scope", "unknown") <= share)
    else:
        cells = cells.with_columns(offered=True)
    hours = hours.join(cells.select(*CELL, "unknown", "offered"), CELL).join(ceilings, SCOPE_HOUR, "left")
    hours = hours.select(*CELL, "hour", "offered", ceiling=count + unknown * pl.col("ceiling").fill_null(0))
    sent = {
        "cells": cells.filter("offered"),
        "hours": hours.filter("offered").drop("offered"),
        "ceilings": hours.filter(~pl.col("offered")).group_by(SCOPE_HOUR).agg(pl.max("ceiling")),
        "totals": changes.group_by(SCOPE_HOUR).agg(total=count.sum()),
    }
    return shuffle_blocks(sent, scope_shard(plan.shards))


def _choose(plan: Plan, _: int, frames: Frames) -> tuple[list[DataFile], pl.DataFrame]:
    cells = frames["cells"].with_columns(
        crowded=(pl.col("crowded").any() | (pl.len() > plan.pairs)).over("scope")
    )
    crowded, place = pl.col("crowded"), pl.col("place")
    if cells["unknown"].any():
        pressing = (unknown & (_best_rank(cells, "scope") <= PRESSING)).alias("pressing")
        admitted = pl.col("pressing").any().over("scope") | (~crowded & (plan.since < plan.cutoff))
        cells = cells.with_columns(pressing).filter(~unknown | admitted)
    if plan.carried or cells["crowded"].any():
        cells = cells.with_columns(place=_place(cells, "scope")).filter(~crowded | (place <= TAGS))
    size = pl.lit(0)  # every author
    if plan.carried:
        sample = (LARGEST_SAMPLE // place).clip(SMALLEST_SAMPLE)
        size = pl.when(pl.sum("count_49").over("scope") > BATCH_AUTHOR_HASHES).then(sample).otherwise(0)
    # A sample shrinks as its hours leave the window, and is then drawn again.
    size, limit = size.cast(pl.Int64), pl.col("limit").fill_null(EVERY_AUTHOR)
    fresh = unknown | ((limit < EVERY_AUTHOR) & ((size == 0) | (pl.col("sampled") < size // 4)))
    leaders = cells.select(
        *CELL, size=size, fresh=fresh, limit=pl.when(fresh).then(EVERY_AUTHOR).otherwise(limit)
    )
    left_out = frames["hours"].join(leaders, CELL, "anti").group_by(SCOPE_HOUR).agg(pl.max("ceiling"))
    sums = pl.concat([frames["totals"], frames["ceilings"], left_out], how="diagonal").group_by(SCOPE_HOUR)
    return plan.catalog.write(LEADERS, leaders), sums.agg(pl.sum("total"), pl.max("ceiling"))


def _best_rank(cells: pl.DataFrame, *groups: str) -> pl.Series:
    """Each cell's best rank by any reach. Ties go by hash."""
    ranks = (
        pl.when(pl.col(name) > 0).then(pl.col(name).rank("ordinal", descending=True).over(groups))
        for name in REACHES
    )
    ranked = cells.with_row_index().sort("tag").select("index", rank=pl.min_horizontal(ranks))
    return ranked.sort("index")["rank"]


def _place(cells: pl.DataFrame, *groups: str) -> pl.Series:
    ranked = (
        cells.select(*groups, "tag", rank=_best_rank(cells, *groups)).with_row_index().sort("rank", "tag")
    )
    return ranked.select("index", place=pl.int_range(1, pl.len() + 1).over(groups)).sort("index")["place"]
