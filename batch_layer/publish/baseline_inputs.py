"""What baselines are made from: hours, days, totals, authors and clients, by scope.

A large history is read through summaries. Each whole day of UTC is reduced once to its leading tags, its
distinct authors and its totals, and again only after it has been counted again.
"""

from collections.abc import Callable, Iterator
from functools import partial

import polars as pl

from batch_layer.aggregate import backlog
from batch_layer.aggregate.uses import UsePart, scope_shard, tag_shard, use_parts
from batch_layer.days import day_of, day_start
from batch_layer.runtime.context import RunContext
from batch_layer.runtime.engine import Frames, ShuffleBlock, by_shard
from batch_layer.runtime.job_state import Files
from batch_layer.runtime.private_files import SUMMARIES
from batch_layer.tables import DAILY, HOURLY
from upswell.core.events.membership import in_scopes
from upswell.core.hashing import hashed
from upswell.core.moderation.rules import Rules
from upswell.core.scoring.baselines import MAX_TAGS, REFRESH
from upswell.core.scoring.history import HISTORY
from upswell.core.windows import DAY, HOUR
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import DataFile, Table

TASK_ROWS = 2_000_000
# A history of more than this many times `CHEAP_USES` is read through summaries.
SUMMARISED_ABOVE = 20
CELL = "scope", "tag"
Source = Callable[[], Frames]


def history_sources(run: RunContext, cutoff: int) -> tuple[list[Source], int]:
    """Tasks that together give the `HISTORY` before the cutoff, and about how many rows they give."""
    job_state, start = run.job_state, cutoff - HISTORY
    uses = job_state.uses_in(range(start, cutoff, HOUR))
    days = range(start // DAY, cutoff // DAY) if uses > SUMMARISED_ABOVE * backlog.CHEAP_USES else range(0)
    job_state.summaries = {day: files for day, files in job_state.summaries.items() if day in days}
    if not days:
        return _from_tables(run, start, cutoff), 3 * uses
    for day in days:
        if day not in job_state.summaries:
            job_state.summaries[day] = _summarise(run, day)
    sources, rows = (
        _from_tables(run, days.stop * DAY, cutoff),
        3 * job_state.uses_in(range(days.stop * DAY, cutoff, HOUR)),
    )
    for name, table in SUMMARIES.items():
        files = [file for day in days for file in job_state.summaries[day].get(table.name, ())]
        sources += [
            partial(_from_summary, run.catalog, name, start, some)
            for some in run.engine.bundles(files, TASK_ROWS)
        ]
        rows += sum(file.rows for file in files)
    return sources, rows


def routed(shards: int, source: Source) -> Iterator[ShuffleBlock]:
    routes = {
        "hours": tag_shard(shards),
        "days": tag_shard(shards),
        # By their high bits, which choose their word of the filter of known authors.
        "authors": (pl.col("author") // 2**32 * shards // 2**32).cast(pl.Int32),
    }
    for name, rows in source().items():
        yield from (
            (number, {name: part}) for number, part in by_shard(rows, routes.get(name, scope_shard(shards)))
        )


def leading(rows: pl.DataFrame, shards: int, by: str = "count", least: int = 0) -> pl.DataFrame:
    """One row of each of a shard's tags that may be among its scope's first `MAX_TAGS`."""
    uses = rows.group_by(CELL).agg(pl.col("^key$").first(), count=pl.sum(by)).filter(pl.col("count") >= least)
    # Tags are spread evenly over the shards, so each offers its share, and as many again.
    rank = pl.col("count").rank("ordinal", descending=True).over("scope")
    return uses.sort("tag").filter(rank <= min(MAX_TAGS, 2 * MAX_TAGS // shards + 100)).drop("count")


def _from_tables(run: RunContext, start: int, end: int) -> list[Source]:
    """A day of the reporting zone goes with the stretch in which it ends."""
    engine, catalog, zone = run.engine, run.catalog, run.job_state.zone
    if start >= end:
        return []
    days = {day: day_start(day, zone) for day in range(day_of(start, zone), day_of(end, zone))}
    daily = catalog.files(DAILY, min(days), max(days)) if days else []
    hourly, banned = catalog.files(HOURLY, start, end - 1), Rules(banned=run.job_state.rules().banned)
    return [
        *(partial(_hours, catalog, start, end, files) for files in engine.bundles(hourly, TASK_ROWS)),
        *(partial(_days, catalog, days, files) for files in engine.bundles(daily, TASK_ROWS)),
        *(partial(_people, banned, start, part) for part in use_parts(catalog, [(start, end)], engine)),
    ]


def _counts(catalog: DeltaCatalog, table: Table, files: list[DataFile], low: int, high: int) -> pl.DataFrame:
    columns = [name for name in table.columns if name != "hashtag"]
    return catalog.read(table, files, low, high, columns).with_columns(tag=hashed(pl.col("key")))


def _hours(catalog: DeltaCatalog, start: int, end: int, files: list[DataFile]) -> Frames:
    rows = _counts(catalog, HOURLY, files, start, end - 1)
    return {
        "totals": rows.group_by("scope", "hour").agg(pl.sum("count")),
        "hours": rows.select(*SUMMARIES["hours"].columns),
    }


def _days(catalog: DeltaCatalog, starts: dict[int, int], files: list[DataFile]) -> Frames:
    rows = _counts(catalog, DAILY, files, min(starts), max(starts))
    return {
        "days": rows.select(*CELL, pl.col("day").replace_strict(starts, return_dtype=pl.Int64), "authors")
    }


def _people(rules: Rules, start: int, part: UsePart) -> Frames:
    place = "region", "lang", "search"
    uses = part.counted(rules, ("time", "post", "author", "has_author", "client", *place))
    sources = uses.group_by(*place, "client", hour=pl.col("time") // REFRESH * REFRESH).agg(count=pl.len())
    levels = [
        rows.rename({"from": "region"}).select(*SUMMARIES["sources"].columns)
        for rows in in_scopes(sources.with_columns(pl.col("region").alias("from")))
    ]
    authors = uses.select(pl.col("author").filter("first", "has_author").unique()).with_columns(
        hour=pl.lit(start, pl.Int64)
    )
    return {"authors": authors} | ({"sources": pl.concat(levels)} if levels else {})


def _from_summary(catalog: DeltaCatalog, name: str, start: int, files: list[DataFile]) -> Frames:
    """The first day's authors are all kept, as a summary doesn't say when in the day they posted."""
    return {name: catalog.read(SUMMARIES[name], files, start - DAY * (name == "authors"))}


def _summarise(run: RunContext, day: int) -> Files:
    catalog = run.catalog
    shards = run.engine.shards(3 * run.job_state.uses_in(range(day * DAY, (day + 1) * DAY, HOUR)), TASK_ROWS)

    def reduced(_: int, frames: Frames) -> Files:
        for name, rows in frames.items():
            if name in ("hours", "days"):
                frames[name] = rows.join(
                    leading(rows, shards, "count" if name == "hours" else "authors"), CELL, "semi"
                )
            elif name == "authors":
                frames[name] = rows.unique()
            else:
                frames[name] = rows.group_by(pl.exclude("count")).sum()
        return {SUMMARIES[name].name: catalog.write(SUMMARIES[name], rows) for name, rows in frames.items()}

    files: Files = {}
    for written in run.engine.exchange(
        _from_tables(run, day * DAY, (day + 1) * DAY), partial(routed, shards), shards, reduced
    ):
        for name, some in written.items():
            files.setdefault(name, []).extend(some)
    return files
