"""Migrates the tables without the archive: to today's format, and to today's keys of the stored spellings.

One job writes every row again, sharded by post, and makes the indexes from them. One commit then swaps all
tables, and leaves every hour and day to be counted again.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from batch_layer.aggregate.backlog import mark_stale
from batch_layer.index.history import (
    History,
    place,
    post_shard,
    shard_keys,
    variant,
    without_tags,
    write_indexes,
)
from batch_layer.ingest.results import Ingested, hour, note_ingested
from batch_layer.runtime.engine import Engine, Frames, ShuffleBlock, by_shard
from batch_layer.runtime.job_state import Hour, JobState
from batch_layer.runtime.private_files import PLACES
from batch_layer.runtime.recovery import starting_over
from batch_layer.tables import DELETED, EDITED_USES, EDITS, POST_IDS, RUNS, SET_ASIDE, UNTAGGED, USES
from upswell.core.events.parsing import OWN_AUTHOR
from upswell.core.events.tags import tag_keys
from upswell.core.hashing import hashed
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import DataFile, Table

SHARD_ROWS = 2_000_000
BY_POST = POST_IDS, USES, UNTAGGED, EDITS, EDITED_USES, DELETED
FIRST_POST_IDS = replace(
    POST_IDS, fields={name: POST_IDS.fields[name] for name in ("post", "time")}, order="post"
)


def migrate(engine: Engine, catalog: DeltaCatalog, old: JobState) -> JobState:
    """The job state whose commit replaces the tables."""
    new = starting_over(catalog, old)
    for name in ("offsets", "messages", "outcomes", "authors", "zone", "banned", "aliases"):
        setattr(new, name, getattr(old, name))
    new.hours = {time: Hour() for time in old.hours}
    tables = [
        FIRST_POST_IDS if table is POST_IDS and old.format == 1 else table for table in (*BY_POST, SET_ASIDE)
    ]
    files = {table.name: catalog.files(table) for table in tables}
    shards = engine.shards(sum(file.rows for some in files.values() for file in some), SHARD_ROWS)
    for rewritten in engine.exchange(
        [(table, some) for table in tables for some in engine.bundles(files[table.name], SHARD_ROWS)],
        partial(_scatter, catalog, shards),
        shards,
        partial(_gather, History(catalog, {}, []), shards),
    ):
        note_ingested(new, rewritten)
    mark_stale(new, new.hours)
    return new


def migrate_runs(catalog: DeltaCatalog, job_state: JobState) -> None:
    """The record of runs can't be made again from anything, so its rows are copied."""
    if not catalog.is_current(RUNS):
        rows = catalog.read(
            RUNS, catalog.files(RUNS), columns=[name for name in RUNS.columns if name != "edit"]
        )
        job_state.change(RUNS).added = catalog.write(RUNS, rows.with_columns(edit=0))


def _scatter(
    catalog: DeltaCatalog, shards: int, task: tuple[Table, list[DataFile]]
) -> Iterator[ShuffleBlock]:
    table, rows = task[0], catalog.read(*task)
    if "tag" in rows.columns:
        key = pl.lit(tag_keys(rows["spelling"].fill_null("")))
        rows = rows.with_columns(tag=pl.when(pl.col("tag").is_not_null()).then(hashed(key)))
        version = [name for name in ("revision", "received") if name in rows.columns]
        rows = rows.unique(["post", *version, "tag"], keep="first", maintain_order=True)
    by = rows["post"] if "post" in rows.columns else rows.select(hashed(pl.col("reason"))).to_series()
    return (
        (number, {table.name: part}) for number, part in by_shard(rows, pl.Series(post_shard(by, shards)))
    )


def _gather(history: History, shards: int, shard: int, frames: Frames) -> Ingested:
    catalog = history.catalog
    rows = {table.name: frames.get(table.name, catalog.read(table, [])) for table in (*BY_POST, SET_ASIDE)}
    if "author" not in rows[POST_IDS.name].columns:
        rows[POST_IDS.name], rows[UNTAGGED.name] = _from_first_format(rows[POST_IDS.name], rows[USES.name])
    for table in (USES, EDITED_USES):
        rows[table.name] = rows[table.name].sort("time", maintain_order=True)
    uses, untagged, edited = (
        rows[table.name].with_columns(place()) for table in (USES, UNTAGGED, EDITED_USES)
    )
    edited = edited.filter(pl.col("revision") == pl.max("revision").over("post")).drop("revision")
    stand = pl.concat([uses.join(edited, "post", "anti"), edited.drop_nulls("tag")])
    records = [
        stand.with_columns(variant(), count=1),
        without_tags(untagged),
        without_tags(edited.unique("post")),
    ]
    records = [part.join(rows[DELETED.name], "post", "anti") for part in records]

    posts = (pl.col("post").is_first_distinct() & ~pl.col("search")).sum()
    files = {table.name: catalog.write(table, rows[table.name]) for table in (*BY_POST, SET_ASIDE)}
    places = history.new_places(pl.concat([part.select(*PLACES.columns) for part in (uses, untagged)]))
    return Ingested(
        hours=uses.group_by(hour).agg(pl.len(), posts).rows(),
        files=files | {PLACES.name: catalog.write(PLACES, places)},
        indexes=write_indexes(
            catalog, shard_keys(shard, shards), rows[POST_IDS.name], rows[EDITS.name], records
        ),
    )


def _from_first_format(ids: pl.DataFrame, uses: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """That format kept only the time of a post without tags, and no time of receipt."""
    ids = ids.join(uses.unique("post").select("post", "author", "search"), "post", "left")
    posted, own = pl.col("time").is_not_null(), pl.col("post").reinterpret(signed=False) ^ pl.lit(OWN_AUTHOR)
    ids = ids.with_columns(
        untagged=posted & pl.col("author").is_null(),
        author=pl.when(posted).then(pl.coalesce("author", own)),
        search=pl.when(posted).then(pl.col("search").fill_null(False)),
        ordinal=pl.lit(-1, pl.Int64),
        received=pl.max("time").over("post").fill_null(0),
    )
    nowhere = dict.fromkeys(("region", "lang", "client"), pl.lit(None, pl.String))
    return ids, ids.filter("untagged").with_columns(has_author=False, **nowhere).select(*UNTAGGED.columns)
