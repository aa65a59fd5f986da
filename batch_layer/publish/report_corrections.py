"""Applies the corrections to the daily reports as signed changes, for days that are not counted again.

Distinct authors add up across authors. So a day's change is found from just the authors whose posts changed:
the index says how many posts each has with a tag now, and the corrections how many it had before.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from msgspec.structs import replace

from batch_layer.aggregate.uses import scope_shard, under_rules
from batch_layer.days import date_of, day_start
from batch_layer.index.history import History, standing
from batch_layer.runtime.context import RunContext, Sink
from batch_layer.runtime.engine import Frames, ShuffleBlock, shuffle_blocks
from batch_layer.runtime.private_files import CORRECTIONS
from upswell.core.events.membership import in_scopes
from upswell.core.events.spellings import best_spellings
from upswell.core.events.tags import tag_keys
from upswell.core.moderation.rules import Rules
from upswell.core.windows import DAY
from upswell.storage.cassandra.reports import DAILY_REPORT, DailyReport, stored_report
from upswell.storage.delta.table import DataFile

TASK_ROWS = 250_000
# A report whose first tags are no longer certain to this depth has its day counted again.
CERTAIN_DEPTH = 120
PAIR = "day", "scope", "tag", "author"
count = pl.col("count")


def correct_reports(run: RunContext, days: set[int]) -> set[int]:
    """Not idempotent. Returns the days that must be counted again after all."""
    job_state, catalog, files = run.job_state, run.catalog, run.job_state.files.get(CORRECTIONS.name, [])
    bounds = [
        (day, day_start(day, job_state.zone), day_start(day + 1, job_state.zone)) for day in sorted(days)
    ]
    edges = pl.DataFrame(bounds, ["day", "start", "end"], orient="row")
    shards = run.engine.shards(sum(file.rows for file in files), TASK_ROWS)

    def scatter(some: list[DataFile]) -> Iterator[ShuffleBlock]:
        changes = _on_days(catalog.read(CORRECTIONS, some), edges)
        return shuffle_blocks({"changes": changes}, (pl.col("author") % shards).cast(pl.Int32))

    results = run.engine.exchange(
        run.engine.bundles(files, TASK_ROWS),
        scatter,
        shards,
        partial(_apply, run.sink, job_state.zone, run.new_version()),
        relay=partial(_differences, History.of(run.catalog, job_state), job_state.rules(), edges, shards),
    )
    return {day for uncertain in results for day in uncertain}


def _on_days(rows: pl.DataFrame, edges: pl.DataFrame) -> pl.DataFrame:
    dated = rows.sort("time").join_asof(edges.set_sorted("start"), left_on="time", right_on="start")
    return dated.filter(pl.col("time") < pl.col("end"))


def _differences(
    history: History, rules: Rules, edges: pl.DataFrame, shards: int, _: int, frames: Frames
) -> Iterator[ShuffleBlock]:
    changes = frames["changes"]
    # A day of the reporting zone may lie on three days of UTC.
    touched = changes.select(
        "author", utc=pl.int_ranges(pl.col("start") // DAY, (pl.col("end") - 1) // DAY + 1)
    )
    touched = touched.explode("utc").unique()
    records = history.records(touched["author"].to_numpy(), touched["utc"].to_numpy())
    posted = _on_days(under_rules(standing(records), rules), edges).with_columns(count=0, now=1)
    columns = "day", "tag", "author", "search", "region", "lang", "spelling", "count", "now"
    both = pl.concat(
        [changes.with_columns(now=0).select(columns), posted.select(columns)], how="vertical_relaxed"
    )
    for rows in in_scopes(both):
        pairs = rows.group_by(PAIR).agg(count.sum(), pl.sum("now")).filter(count != 0)
        authors = (pl.col("now") > 0).cast(pl.Int64) - (pl.col("now") > count).cast(pl.Int64)
        sent = {
            "cells": pairs.group_by(PAIR[:3]).agg(count.sum(), authors=authors.sum()),
            "spellings": rows.filter(count > 0).select(*PAIR[:3], "spelling", "count"),
        }
        yield from shuffle_blocks(sent, (scope_shard(shards) + pl.col("day")) % shards)


def _apply(sink: Sink, zone: str, version: int, _: int, frames: Frames) -> list[int]:
    names = best_spellings(frames["spellings"], *PAIR[:3]).drop("count")
    cells = frames["cells"].group_by(PAIR[:3]).sum().join(names, PAIR[:3], "left")
    uncertain, none = [], np.empty(0, np.int64)
    with sink.open() as store:
        for (day, scope), changes in cells.partition_by("day", "scope", as_dict=True).items():
            empty = DailyReport(zone, day_start(day + 1, zone), none.view(np.uint64), [], none, none, 0, 0)
            report = corrected(stored_report(store, date_of(day), scope) or empty, changes)
            if report.ceiling and (report.counts > report.ceiling).sum() < CERTAIN_DEPTH:
                uncertain.append(day)
            else:
                store.put(DAILY_REPORT, replace(report, version=version), str(date_of(day)), scope)
    return uncertain


def corrected(report: DailyReport, changes: pl.DataFrame) -> DailyReport:
    """Takes `tag`, `spelling`, and the changes in `count` and `authors`. A listed tag keeps its spelling."""
    listed = pl.DataFrame(
        {"tag": report.tags, "count": report.counts, "authors": report.authors},
    ).with_columns(spelling=pl.Series(report.names, dtype=pl.String))
    total, ceiling, gains = report.total + int(changes["count"].sum()), report.ceiling, dict(report.gains)
    if ceiling:  # what a tag that is left out had before is unknown, so its gain raises the ceiling
        ceiling -= max(gains.values(), default=0)
        for tag, gain in changes.join(listed, "tag", "anti").filter(count > 0).select("tag", "count").rows():
            gains[tag] = gains.get(tag, 0) + gain
        ceiling += max(gains.values(), default=0)
        changes = changes.join(listed, "tag", "semi")
    rows = pl.concat([listed, changes.select(listed.columns)]).group_by("tag")
    summed = rows.agg(pl.sum("count", "authors"), pl.first("spelling"))
    # Where tags are left out, one that falls to 0 keeps its row, since only that says that it has none.
    summed = summed if ceiling else summed.filter(count > 0)
    ranked = summed.with_columns(key=tag_keys(summed["spelling"])).sort(-count, "key")
    return replace(
        report,
        tags=ranked["tag"].to_numpy(),
        names=ranked["spelling"].to_list(),
        counts=ranked["count"].to_numpy(),
        authors=ranked["authors"].to_numpy(),
        total=total,
        ceiling=ceiling,
        gains=gains,
    )
