"""Publishes the daily reports of days that have been counted again: a distributed top-K for each scope."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from batch_layer.days import date_of, day_start
from batch_layer.runtime.context import RunContext, Sink
from batch_layer.runtime.engine import Frames, ShuffleBlock, shuffle_blocks
from batch_layer.tables import DAILY
from upswell.core.hashing import hashed
from upswell.storage.cassandra.reports import (
    BUNDLES,
    DAILY_REPORT,
    DAY_BEHIND,
    DAY_VERSION,
    REPORT_DEPTH,
    SMALL_REPORTS,
    DailyReport,
    SmallReports,
)
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import DataFile

TASK_ROWS = 2_000_000
REPORT = "day", "scope"
# One tag more than a report lists, to know its ceiling.
KEPT = REPORT_DEPTH + 1
# Up to this many uses a report lists every tag. Its lower ranks are ties, which a correction would upset.
WHOLE_USES = 20_000
# On a day with many scopes, those with up to this many uses share rows.
SMALL_USES, FEW_SCOPES = 100, 250
count, bundle = pl.col("count"), (hashed(pl.col("scope")) % BUNDLES).cast(pl.Int64).alias("bundle")


def publish_reports(run: RunContext) -> None:
    job_state, version = run.job_state, run.new_version()
    days = sorted(job_state.unreported_days)
    files = [file for file in run.catalog.files(DAILY) if file.low in job_state.unreported_days]
    shards = run.engine.shards(sum(file.rows for file in files), TASK_ROWS)
    run.engine.exchange(
        run.engine.bundles(files, TASK_ROWS),
        partial(_scatter, run.catalog, shards),
        shards,
        partial(_gather, run.sink, job_state.zone, job_state.read_until, version),
    )
    run.store.put_many(DAY_VERSION, [(str(date_of(day)), "", version) for day in days])
    behind = run.store.parts(DAY_BEHIND).keys() & {str(date_of(day)) for day in days}
    run.store.delete(DAY_BEHIND, [("", day) for day in behind])


def _leaders(rows: pl.DataFrame, totals: pl.DataFrame) -> pl.DataFrame:
    """Each report's first tags, in order."""
    rows, whole = rows.join(totals, REPORT), pl.col("total") <= WHOLE_USES
    ranked = rows.filter(whole | (count >= count.top_k(KEPT).min().over(REPORT))).sort(-count, "key")
    return ranked.filter(whole | (pl.int_range(pl.len()).over(REPORT) < KEPT))


def _scatter(catalog: DeltaCatalog, shards: int, files: list[DataFile]) -> Iterator[ShuffleBlock]:
    rows = catalog.read(DAILY, files)
    totals = rows.group_by(REPORT).agg(total=count.sum())
    frames = {"leaders": _leaders(rows, totals).drop("total"), "totals": totals}
    return shuffle_blocks(frames, (bundle + pl.col("day")) % shards)


def _gather(sink: Sink, zone: str, until: int, version: int, _: int, frames: Frames) -> None:
    leaders = _leaders(frames["leaders"], frames["totals"].group_by(REPORT).sum())
    small = (pl.col("total") <= SMALL_USES) & (pl.col("scope").n_unique().over("day") > FEW_SCOPES)
    leaders = leaders.with_columns(bundle, tag=hashed(pl.col("key")), small=small)
    columns = "tag", "hashtag", "count", "authors"

    def report(day: int, total: int, depth: int, *lists: pl.Series) -> DailyReport:
        tags, names, counts, authors = (values[:depth] for values in lists)
        return DailyReport(
            *(zone, day_start(day + 1, zone), tags.to_numpy(), names.to_list()),
            *(counts.to_numpy(), authors.to_numpy(), total),
            ceiling=lists[2][depth] if len(lists[2]) > depth else 0,
            counted_until=until,
            version=version,
        )

    def own(rows: pl.DataFrame) -> Iterator[tuple[str, str, DailyReport]]:
        for day, scope, total, *lists in zip(*rows, strict=True):
            depth = WHOLE_USES if total <= WHOLE_USES else REPORT_DEPTH
            yield str(date_of(day)), scope, report(day, total, depth, *lists)

    def shared(rows: pl.DataFrame) -> Iterator[tuple[str, str, SmallReports]]:
        for day, number, scopes, *lists in zip(*rows, strict=True):
            runs = scopes.rle().struct.unnest()
            ends = np.cumsum(runs["len"].to_numpy(), dtype=np.int64)
            joined = report(day, 0, len(scopes), *lists)
            yield str(date_of(day)), str(number), SmallReports(runs["value"].to_list(), ends, joined)

    with sink.open() as store:
        large = leaders.filter(~pl.col("small")).group_by(*REPORT, "total").agg(columns)
        for rows in large.iter_slices(1_000):
            store.put_many(DAILY_REPORT, own(rows))
        small_ones = leaders.filter("small").sort("scope", maintain_order=True)
        store.put_many(SMALL_REPORTS, shared(small_ones.group_by("day", "bundle").agg("scope", *columns)))
