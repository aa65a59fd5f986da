"""Publishes the daily reports of days that have been counted again."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from batch_layer.aggregate.uses import scope_shard
from batch_layer.days import date_of, day_start
from batch_layer.runtime.engine import Engine, Frames, ShuffleBlock, by_shard
from batch_layer.runtime.job_state import JobState
from batch_layer.tables import DAILY
from upswell.core.hashing import hashed
from upswell.settings import Settings
from upswell.storage.cassandra.reports import (
    DAILY_REPORT,
    DAY_VERSION,
    REPORT_DEPTH,
    REPORTED_UNTIL,
    DailyReport,
)
from upswell.storage.cassandra.store import Store
from upswell.storage.delta.catalog import DataFile, DeltaCatalog

TASK_ROWS = 2_000_000
REPORT = "day", "scope"
# One tag more than a report lists, to know its ceiling.
KEPT = REPORT_DEPTH + 1


def publish_reports(
    engine: Engine, settings: Settings, store: Store, job_state: JobState, version: int
) -> None:
    catalog, days = DeltaCatalog(settings), sorted(job_state.unreported_days)
    files = [file for file in catalog.files(DAILY) if any(file.low <= day <= file.high for day in days)]
    shards = engine.shards(sum(file.rows for file in files), TASK_ROWS)
    engine.exchange(
        engine.bundles(files, TASK_ROWS),
        partial(_scatter, catalog, days, shards),
        shards,
        partial(_gather, settings, job_state.zone, job_state.read_until, version),
    )
    store.put_many(DAY_VERSION, [(str(date_of(day)), "", version) for day in days])
    store.put(REPORTED_UNTIL, job_state.read_until)


def _leaders(rows: pl.DataFrame) -> pl.DataFrame:
    """Each report's first tags, in order."""
    count = pl.col("count")
    ranked = rows.filter(count >= count.top_k(KEPT).min().over(REPORT)).sort(-count, "key")
    return ranked.filter(pl.int_range(pl.len()).over(REPORT) < KEPT)


def _scatter(
    catalog: DeltaCatalog, days: list[int], shards: int, files: list[DataFile]
) -> Iterator[ShuffleBlock]:
    rows = catalog.read(DAILY, files, days[0], days[-1]).filter(pl.col("day").is_in(days))
    shard = scope_shard(shards) + pl.col("day")
    totals = rows.group_by(REPORT).agg(pl.col("count").sum())
    for name, frame in (("leaders", _leaders(rows)), ("totals", totals)):
        for number, part in by_shard(frame, shard % shards):
            yield number, {name: part}


def _gather(settings: Settings, zone: str, until: int, version: int, _: int, frames: Frames) -> None:
    totals = frames["totals"].group_by(REPORT).agg(total=pl.col("count").sum())
    leaders = _leaders(frames["leaders"]).with_columns(tag=hashed(pl.col("key")))
    lists = leaders.group_by(REPORT).agg("tag", "hashtag", "count", "authors").join(totals, REPORT)

    def reports(rows: pl.DataFrame) -> Iterator[tuple[str, str, DailyReport]]:
        for day, scope, tags, names, counts, authors, total in zip(*rows, strict=True):
            report = DailyReport(
                zone=zone,
                end=day_start(day + 1, zone),
                tags=tags.to_numpy()[:REPORT_DEPTH],
                names=names.to_list()[:REPORT_DEPTH],
                counts=counts.to_numpy()[:REPORT_DEPTH],
                authors=authors.to_numpy()[:REPORT_DEPTH],
                total=total,
                ceiling=counts[-1] if len(counts) == KEPT else 0,
                counted_until=until,
                version=version,
            )
            yield str(date_of(day)), scope, report

    with Store(settings) as store:
        for rows in lists.iter_slices(1_000):
            store.put_many(DAILY_REPORT, reports(rows))
