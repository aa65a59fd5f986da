"""Publishes each scope's exact hours before the cutoff, which the API merges with the live counts."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from batch_layer.aggregate.exact_count import Cells, ExactCount
from batch_layer.aggregate.skew import Splits, hot_tags, in_scopes, is_hot, route, sample_uses
from batch_layer.aggregate.uses import UsePart, scope_shard, tag_shard, under_rules, use_parts
from batch_layer.publish.versions import note_scopes
from batch_layer.runtime.engine import Engine, Frames, ShuffleBlock, by_shard, join_blocks
from batch_layer.runtime.job_state import JobState
from upswell.core.events.spellings import best_spellings
from upswell.core.events.tags import tag_keys
from upswell.core.moderation.rules import Rules
from upswell.core.scoring.signals import author_hash
from upswell.core.views import BATCH_AUTHOR_HASHES, RecentHours
from upswell.core.windows import DAY, HOUR, SECOND
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import RECENT_HOURS, view_key
from upswell.storage.delta.catalog import DeltaCatalog

HOURS = 49
TAGS = 2_000
SHARD_USES = 1_000_000
RETRACTED_TAGS = 2_000
# The most pairs of a tag and an author that all shards together send for one scope.
SENT_PAIRS = 2_000_000
# How long the speed layer may take to hear of a ban. Later posts of that author never reach its counts.
BAN_DELAY = 5 * SECOND
# A tag is kept for its best rank by any of these, as the 24h window may reach back to any hour of the day.
REACHES = {"count_49": HOURS, "count_24": 24, "count_6": 6, "count_1": 1}
MEASURES = (*REACHES, "authors_24")
CELL = "scope", "tag"


def publish_recent(
    engine: Engine, settings: Settings, job_state: JobState, version: int, cutoff: int, bans: dict[int, int]
) -> dict[int, tuple[int, int]]:
    """Takes the time of each author's ban. Returns the last time and the posts of tags mostly taken back."""
    start = cutoff - HOURS * HOUR
    uses = sum(hour.uses for time, hour in job_state.hours.items() if time >= start)
    if not uses:
        return {}
    shards = engine.shards(uses, SHARD_USES)
    banned = pl.DataFrame(
        {"author": list(bans), "banned": list(bans.values())}, {"author": pl.UInt64, "banned": pl.Int64}
    )
    catalog, rules, span = DeltaCatalog(settings), job_state.rules(), (start, max(job_state.hours) + HOUR)
    hot = hot_tags(
        sample_uses(engine, catalog, rules, [span] if uses > SHARD_USES else [], SHARD_USES), *span
    )
    results = engine.exchange(
        use_parts(catalog, [span], engine, job_state=job_state),
        partial(_scatter, rules, banned, cutoff, hot, shards),
        shards,
        partial(_gather, settings, version, start),
        relay=partial(_by_tag, cutoff, shards),
    )
    largest = sorted((row for rows in results for row in rows), reverse=True)[:RETRACTED_TAGS]
    return {tag: (last, gone) for gone, tag, last in largest}


def _scatter(
    rules: Rules, banned: pl.DataFrame, cutoff: int, hot: Splits, shards: int, part: UsePart
) -> Iterator[ShuffleBlock]:
    stored = part.stored()
    # What the live counts still hold, though it no longer stands.
    gone = stored.filter(pl.col("time") >= cutoff - DAY, ~pl.col("search"))
    gone = gone.filter(pl.col("deleted") | pl.col("author").is_in(banned["author"].implode()))
    gone = gone.join(banned, "author", "left", maintain_order="left")
    gone = gone.filter((pl.col("time") <= pl.col("banned") + BAN_DELAY).fill_null(True))
    gone = under_rules(
        gone.with_columns(deleted=False), Rules(aliases=rules.aliases, alias_names=rules.alias_names)
    )
    uses = under_rules(stored, rules).drop("post", "first")
    yield from route(uses, hot, range(shards), HOUR)
    frames = {
        "gone": gone.group_by("tag").agg(gone=pl.len().cast(pl.Int64), last=pl.max("time")),
        "left": _left(uses, is_hot(hot), cutoff),
    }
    for name, rows in frames.items():
        for shard, frame in by_shard(rows, tag_shard(shards)):
            yield shard, {name: frame}


def _by_tag(cutoff: int, shards: int, shard: int, frames: Frames) -> Iterator[ShuffleBlock]:
    if "gone" in frames:
        yield shard, {"taken_back": _mostly_gone(frames, cutoff)}
    for kind, offers in (("uses", _whole_offers), ("splits", _split_offers)):
        if kind in frames and (uses := frames.pop(kind).filter(pl.col("time") < cutoff)).height:
            hour = (HOURS + (pl.col("time") - cutoff) // HOUR).cast(pl.UInt8)
            for offer in offers(uses.with_columns(hour=hour), shards):
                for name, rows in offer.items():
                    for number, frame in by_shard(rows, scope_shard(shards)):
                        yield number, {name: frame}


def _left(uses: pl.DataFrame, chosen: pl.Expr, cutoff: int) -> pl.DataFrame:
    """How many posts of the last day still stand, for the chosen tags."""
    left = uses.lazy().filter(chosen, pl.col("time") >= cutoff - DAY, ~pl.col("search"))
    return left.group_by("tag").agg(left=pl.len().cast(pl.Int64)).collect()


def _mostly_gone(frames: Frames, cutoff: int) -> pl.DataFrame:
    tags = frames["gone"].group_by("tag").agg(pl.sum("gone"), pl.max("last"))
    counts = [frames["left"]] if "left" in frames else []
    if "uses" in frames:
        counts.append(_left(frames["uses"], pl.col("tag").is_in(tags["tag"].implode()), cutoff))
    if counts:
        tags = tags.join(pl.concat(counts).group_by("tag").sum(), "tag", "left")
        tags = tags.filter(pl.col("gone") > pl.col("left").fill_null(0))
    return tags.select("gone", "tag", "last").top_k(RETRACTED_TAGS, by="gone")


def _whole_offers(uses: pl.DataFrame, shards: int) -> Iterator[Frames]:
    counter = ExactCount(uses)
    for cells in counter.cells(
        np.zeros(uses.height, np.int8), uses["hour"].to_numpy(), named_from=HOURS - 24
    ):
        yield _offer(cells, counter.authors, shards)


def _split_offers(splits: pl.DataFrame, shards: int) -> Iterator[Frames]:
    """A split can't tell whether its tag leads, so all are offered."""
    for rows in in_scopes(splits):
        pairs = rows.group_by(*CELL, "author").agg(pl.max("hour"))
        last_seen = pairs.group_by(*CELL, "hour").agg(last_seen=pl.len().cast(pl.Int64))
        hours = rows.group_by(*CELL, "hour").agg(pl.sum("count")).join(last_seen, [*CELL, "hour"], "left")
        scopes, small = _sizes(pairs.group_by("scope").agg(pairs=pl.len().cast(pl.Int64)), shards)
        yield {
            "piece_hours": hours,
            "spellings": rows.group_by(*CELL, "spelling", late=pl.col("hour") >= HOURS - 24).agg(
                pl.sum("count")
            ),
            "scopes": scopes,
            "pairs": pairs.filter(small).with_columns(author_hash(pl.col("author"))),
        }


def _sizes(scopes: pl.DataFrame, shards: int) -> tuple[pl.DataFrame, pl.Expr]:
    """Marks the scopes whose pairs this shard sends. The others then count as too large to have any."""
    small = pl.col("pairs") <= min(BATCH_AUTHOR_HASHES, SENT_PAIRS // shards)
    sizes = scopes.with_columns(pl.when(small).then("pairs").otherwise(BATCH_AUTHOR_HASHES + 1))
    return sizes, pl.col("scope").is_in(scopes.filter(small)["scope"].implode())


def _offer(cells: Cells, authors: np.ndarray, shards: int) -> Frames:
    """The leaders with their hours and authors, and for each scope and hour what the others add up to."""
    size = cells.table.height
    last_use = np.append(cells.new_author[1:], True)
    chosen = {name: cells.slot >= HOURS - reach for name, reach in REACHES.items()}
    chosen["authors_24"] = chosen["count_24"] & last_use
    table = cells.table.select(*CELL, "key", "hashtag").with_columns(
        **{name: np.bincount(cells.cell[rows], minlength=size) for name, rows in chosen.items()}
    )
    # Tags are spread evenly over the shards, so each offers its share of the leaders, and as many again.
    leads = table.select(_leads(min(TAGS, 2 * TAGS // shards + 30))).to_series()

    keys = np.sort((cells.cell << 6 | cells.slot) << 1 | last_use)
    ends = np.flatnonzero(np.append(keys[1:] >> 1 != keys[:-1] >> 1, True))
    cell = (keys[ends] >> 7).astype(np.uint32)
    hours = table.select(CELL)[cell].with_columns(
        hour=(keys[ends] >> 1 & 63).astype(np.uint8),
        count=np.diff(ends, prepend=-1),
        last_seen=np.diff(np.cumsum(keys & 1)[ends], prepend=0),
        leads=leads.gather(cell),
    )
    scopes, small = _sizes(cells.table.group_by("scope").agg(pairs=pl.sum("authors")), shards)
    rows = np.flatnonzero(last_use & table.select(small & leads).to_series().to_numpy()[cells.cell])
    pairs = table.select(CELL)[cells.cell[rows]].with_columns(
        author=authors[cells.author[rows]], hour=cells.slot[rows]
    )
    return {
        "leaders": table.filter(leads),
        "hours": hours.filter("leads").drop("leads"),
        "sums": hours.group_by("scope", "hour").agg(
            total=pl.col("count").sum(), ceiling=(pl.col("count") * ~pl.col("leads")).max()
        ),
        "scopes": scopes,
        "pairs": pairs.with_columns(author_hash(pl.col("author"))),
    }


def _leads(kept: int) -> pl.Expr:
    ranks = (
        pl.when(pl.col(name) > 0).then(pl.col(name).rank("ordinal", descending=True).over("scope"))
        for name in MEASURES
    )
    return pl.min_horizontal(ranks).rank("ordinal").over("scope") <= kept


def _gather(
    settings: Settings, version: int, start: int, shard: int, frames: Frames
) -> list[tuple[int, int, int]]:
    retracted = frames.pop("taken_back").rows() if "taken_back" in frames else []
    if frames:
        with Store(settings) as store:
            note_scopes(store, RECENT_HOURS, version, shard, frames["scopes"]["scope"].unique().to_list())
            store.put_many(
                RECENT_HOURS, ((view_key(version, scope), "", view) for scope, view in _views(start, frames))
            )
    return retracted


def _joined_splits(hours: pl.DataFrame, spellings: pl.DataFrame) -> Frames:
    """Hot tags as `_offer` gives whole ones."""
    hours = hours.group_by(*CELL, "hour").sum()
    measures = hours.group_by(CELL).agg(
        **{
            name: pl.col("count").filter(pl.col("hour") >= HOURS - reach).sum()
            for name, reach in REACHES.items()
        },
        authors_24=pl.col("last_seen").filter(pl.col("hour") >= HOURS - 24).sum(),
    )
    names = best_spellings(spellings.filter(pl.col("late") == pl.col("late").max().over(CELL)), *CELL)
    return {
        "leaders": names.select(*CELL, key=tag_keys(names["spelling"]), hashtag="spelling").join(
            measures, CELL
        ),
        "hours": hours,
        "sums": hours.group_by("scope", "hour").agg(total=pl.sum("count"), ceiling=pl.lit(0, pl.Int64)),
    }


def _views(start: int, frames: Frames) -> Iterator[tuple[str, RecentHours]]:
    if "piece_hours" in frames:
        frames = join_blocks([frames, _joined_splits(frames.pop("piece_hours"), frames.pop("spellings"))])
    # In order of key first, so that ties at the edge are cut as the lists order them.
    leaders = frames["leaders"].sort("key").filter(_leads(TAGS)).sort("tag").select(*CELL, "hashtag")
    rows = leaders.select(*CELL, row=pl.int_range(pl.len(), dtype=pl.UInt32).over("scope"))
    hours = frames["hours"].join(rows, CELL, "left")
    cut = hours.filter(pl.col("row").is_null()).select("scope", "hour", ceiling="count")
    sums = pl.concat([frames["sums"], cut], how="diagonal").group_by("scope", "hour")
    pairs = frames["pairs"].join(rows, CELL) if "pairs" in frames else None
    sizes = dict(frames["scopes"].group_by("scope").sum().iter_rows())
    by_scope: list[dict[tuple, Any]] = [
        {} if frame is None else frame.partition_by("scope", as_dict=True)
        for frame in (leaders, hours.drop_nulls("row"), sums.agg(pl.sum("total"), pl.max("ceiling")), pairs)
    ]
    for scope, size in sizes.items():
        own: list[Any] = [parts.get((scope,)) for parts in by_scope]
        yield scope, _view(start, size, *own)


def _view(
    start: int,
    size: int,
    leaders: pl.DataFrame,
    hours: pl.DataFrame,
    sums: pl.DataFrame,
    pairs: pl.DataFrame | None,
) -> RecentHours:
    def spread(rows: pl.DataFrame, column: str, *axes: str) -> np.ndarray:
        shape = (leaders.height, HOURS)[-len(axes) :]
        values = np.zeros(shape, np.int64 if len(axes) == 1 else np.int32)
        values[tuple(rows[axis].to_numpy() for axis in axes)] = rows[column].to_numpy()
        return values

    small = pairs if size <= BATCH_AUTHOR_HASHES else None
    return RecentHours(
        start=start,
        tags=leaders["tag"].to_numpy(),
        names=leaders["hashtag"].to_list(),
        counts=spread(hours, "count", "row", "hour"),
        last_seen=spread(hours, "last_seen", "row", "hour"),
        ceilings=spread(sums, "ceiling", "hour"),
        totals=spread(sums, "total", "hour"),
        author_rows=None if small is None else small["row"].to_numpy(),
        author_hashes=None if small is None else small["author"].to_numpy(),
        author_hours=None if small is None else small["hour"].to_numpy(),
    )
