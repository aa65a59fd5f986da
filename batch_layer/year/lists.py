"""Chooses the tags of every list from daily counts.

A shard holds all days of its (scope, tag) pairs, so the best of each shard include the best of all.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from batch_layer.runtime.engine import Engine, Frames, ShuffleBlock, shuffle_blocks
from batch_layer.tables import DAILY
from batch_layer.year.frame import Frame, day_number
from batch_layer.year.moments import moments
from upswell.core.hashing import hashed
from upswell.core.scopes import SEARCH
from upswell.core.year_report import MOST_TOP, SHOWN, SHOWN_LEADERS, SPARE
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import DataFile

SHARD_ROWS = 2_000_000
PAIR = ("scope", "tag")
LENGTHS = {"top": MOST_TOP, "months": SHOWN_LEADERS}
count, day, previous = pl.col("count"), pl.col("day"), pl.col("previous")


@dataclass(frozen=True)
class Choice:
    """What decides the lists, besides the counts."""

    blocked: frozenset[int]  # kept in the lists, but they fill no place
    rejected: frozenset[int]  # as trends, by a moderator; no moment either
    min_authors: int
    least_authors: int  # for any list: `min_authors`, unless the whole platform has fewer


def daily_totals(engine: Engine, catalog: DeltaCatalog, year: int) -> pl.DataFrame | None:
    """scope, day, uses and rows, for the year and the one before."""
    first, last = day_number(year - 1), day_number(year + 1) - 1

    def scatter(files: list[DataFile]) -> Iterator[ShuffleBlock]:
        rows = catalog.read(DAILY, files, first, last, ["scope", "day", "count"])
        sums = rows.group_by("scope", "day").agg(uses=count.sum(), rows=pl.len().cast(pl.Int64))
        yield 0, {"totals": sums.filter(~pl.col("scope").str.starts_with(SEARCH))}

    def gather(_: int, frames: Frames) -> pl.DataFrame:
        return frames["totals"].group_by("scope", "day").sum()

    tasks = engine.bundles(catalog.files(DAILY, first, last), SHARD_ROWS)
    return next(iter(engine.exchange(tasks, scatter, 1, gather)), None)


def choose_lists(
    engine: Engine, catalog: DeltaCatalog, frame: Frame, choice: Choice
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the entries of all lists in order, and each scope's number of distinct `hashtags`."""
    shards = engine.shards(int(frame.rows.sum()), SHARD_ROWS)
    # A scope is spread over no more shards than its size asks for, since each adds a set of lists.
    spread = -(-frame.rows * shards // frame.rows.sum())
    offsets = np.cumsum(frame.rows) * shards // frame.rows.sum()

    def scatter(files: list[DataFile]) -> Iterator[ShuffleBlock]:
        rows = catalog.read(DAILY, files, frame.origin, frame.last_day).with_columns(
            scope=pl.col("scope").replace_strict(
                frame.scopes, range(len(frame.scopes)), default=None, return_dtype=pl.UInt32
            ),
            tag=hashed(pl.col("key")),
        )
        step = (pl.col("tag") // 2).cast(pl.Int64) % _of_scope(spread)
        return shuffle_blocks({"daily": rows.drop_nulls("scope")}, (_of_scope(offsets) + step) % shards)

    def relay(_: int, frames: Frames) -> Iterator[ShuffleBlock]:
        entries, hashtags = _shard_lists(frames["daily"], frame, choice)
        best = _best(entries, choice.blocked)
        return shuffle_blocks({"entries": best, "hashtags": hashtags}, pl.col("scope") % shards)

    def gather(_: int, frames: Frames) -> tuple[pl.DataFrame, pl.DataFrame]:
        return _best(frames["entries"], choice.blocked), frames["hashtags"].group_by("scope").sum()

    tasks = engine.bundles(catalog.files(DAILY, frame.origin, frame.last_day), SHARD_ROWS)
    entries, hashtags = zip(*engine.exchange(tasks, scatter, shards, gather, relay=relay), strict=True)
    return pl.concat(entries), pl.concat(hashtags)


def _shard_lists(daily: pl.DataFrame, frame: Frame, choice: Choice) -> tuple[pl.DataFrame, pl.DataFrame]:
    daily = daily.sort(*PAIR, "day")
    in_year = day >= frame.start
    hashtags = daily.filter(in_year).group_by("scope").agg(hashtags=pl.col("tag").n_unique().cast(pl.Int64))
    # A year has no more authors than its days add up to. The job drops the rest, once it has counted them.
    most = pl.max_horizontal((pl.col("authors") * year).sum().over(PAIR) for year in (in_year, ~in_year))
    daily = daily.filter(most >= choice.least_authors)
    days = daily.filter(in_year)
    tags = daily.group_by(PAIR).agg(
        pl.col("key").first(),
        # For a faller that this year never spelled: the spelling of its busiest day.
        pl.col("hashtag").get(count.arg_max()),
        count=(count * in_year).sum(),
        previous=(count * day.is_between(*frame.compared)).sum(),
        day=day.min(),
    )
    used = tags.filter(count > 0)
    compared = tags.filter(_of_scope(frame.total_compared) > 0)
    gain = count / _of_scope(frame.total) - previous / _of_scope(frame.total_compared)
    month = day.cast(pl.Date).dt.month().alias("month")
    lists = {
        "top": used.with_columns(order=count),
        "months": days.group_by(*PAIR, month)
        .agg(pl.col("key").first(), count.sum())
        .with_columns(order=count),
        "moments": moments(daily, frame, choice.min_authors).filter(~_among(choice.rejected)),
        "newcomers": compared.filter(in_year).with_columns(order=count),
        "risers": compared.filter(previous > 0, count > previous, gain > 0).with_columns(order=gain),
        "fallers": compared.filter(count < previous, gain < 0).with_columns(order=-gain),
        "streaks": _streaks(days),
    }
    named = [
        entries.with_columns(pl.col("order").cast(pl.Float64), list=pl.lit(name))
        for name, entries in lists.items()
    ]
    return pl.concat(named, how="diagonal"), hashtags


def _streaks(days: pl.DataFrame) -> pl.DataFrame:
    """Each pair's longest; of equals the one with most posts, then the first. Takes days in order."""
    run = pl.struct(*PAIR, day - pl.int_range(pl.len())).rle_id().alias("run")
    runs = days.group_by(run).agg(pl.col(*PAIR, "key", "day").first(), count.sum(), order=pl.len())
    longest = runs.filter(pl.col("order") > 1).sort("order", "count", "day", descending=[True, True, False])
    return longest.unique(PAIR, keep="first").drop("run")


def _best(entries: pl.DataFrame, blocked: frozenset[int]) -> pl.DataFrame:
    """The head of each list, in order. Ties go by posts, then by key."""
    lists = ("scope", "list", "month")
    length = pl.col("list").replace_strict(LENGTHS, default=SHOWN) + SPARE
    # Few entries can reach a list, and finding those is cheaper than sorting all.
    order, deepest = pl.col("order"), max(MOST_TOP, SHOWN, SHOWN_LEADERS) + SPARE + len(blocked)
    heads = entries.filter(order >= order.top_k(deepest + 1).min().over(lists))
    ordered = heads.sort("order", "count", "key", descending=[True, True, False])
    return ordered.filter((~_among(blocked)).cum_sum().over(lists) <= length)


def _among(tags: frozenset[int]) -> pl.Expr:
    return pl.col("tag").is_in(pl.Series(list(tags), dtype=pl.UInt64).implode())


def _of_scope(values: np.ndarray) -> pl.Expr:
    return pl.lit(pl.Series(values)).gather(pl.col("scope"))
