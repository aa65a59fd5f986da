"""Removes posts from batch's tables and indexes by copy-on-write, in one commit of the job state.

Only files that hold such a post are written again. Their hours and days are then due to be counted again.
"""

from collections import Counter
from functools import partial

import numpy as np
import polars as pl

from batch_layer.aggregate.backlog import mark_stale
from batch_layer.erasure.messages import Posts
from batch_layer.index.hash_index import HashIndex, IndexFile
from batch_layer.index.history import INDEXES, POST_INDEX, place
from batch_layer.ingest.migration import BY_POST
from batch_layer.ingest.results import hour
from batch_layer.runtime.context import RunContext
from batch_layer.runtime.private_files import PLACES
from batch_layer.tables import EDITED_USES, EDITS, POST_IDS, UNTAGGED, USES
from upswell.core.events.parsing import POST, SEARCH
from upswell.core.moderation.erasure import Erased
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import LOWEST, DataFile, Table


def posts_of(run: RunContext, named: Posts, whole: bool) -> Posts:
    """Those that the users' messages name, unless another's copy came first.

    The `whole` of their posts includes those that the archive no longer has.
    """
    job_state, catalog = run.job_state, run.catalog
    known = POST_INDEX.look_up(
        catalog, job_state.indexes.get(POST_INDEX.name, []), _ids(named).to_numpy().view(np.uint64)
    )
    firsts = known.filter(pl.col("kind").is_in([POST, SEARCH]))
    others = firsts.filter(~job_state.erased.covers(firsts))["key"].reinterpret(signed=True)
    posts = {post: named[post] for post in named.keys() - set(others)}
    files = catalog.files(POST_IDS) if whole else []
    for found in run.engine.run_sized(
        files, [file.rows for file in files], partial(_posts_in, catalog, job_state.erased)
    ):
        posts |= found
    return posts


def remove_posts(run: RunContext, posts: Posts, since: int) -> set[int]:
    """Notes the changes in the job state, and returns the hours that held any of the posts.

    Where all was erased up to `since`, only the posts' later edits and deletes can have been ingested.
    """
    job_state, catalog, ids = run.job_state, run.catalog, _ids(posts)
    tables = (POST_IDS, EDITS) if since else BY_POST
    tasks = (
        [(table, file) for table in tables for file in catalog.files(table, since or LOWEST)] if posts else []
    )
    results = run.engine.run_sized(tasks, [file.rows for _, file in tasks], partial(_without, catalog, ids))
    parts = {table.name: [catalog.read(table, [])] for table in BY_POST}
    for (table, file), (added, rows) in zip(tasks, results, strict=True):
        if len(rows):
            job_state.change(table).added += added
            job_state.change(table).removed.append(file)
            parts[table.name].append(rows)
    if not any(len(some) > 1 for some in parts.values()):
        return set()
    uses, untagged, edited = (pl.concat(parts[table.name]) for table in (USES, UNTAGGED, EDITED_USES))

    tagged = (pl.col("post").is_first_distinct() & ~pl.col("search")).sum()
    for start, count, firsts in uses.group_by(hour).agg(pl.len(), tagged).rows():
        job_state.hours[start].uses -= count
        job_state.hours[start].posts -= firsts
    firsts = pl.concat(
        [rows.select("post", "time", "author", "search", place()) for rows in (uses, untagged)]
    ).unique("post")
    outcomes = Counter(job_state.outcomes)
    outcomes.subtract({"search": int(firsts["search"].sum()), "without_tags": len(untagged)})
    outcomes["erased"] += len(firsts)
    job_state.outcomes = dict(outcomes)
    job_state.authors = sorted(set(job_state.authors).difference(firsts["author"]))
    _remove_from_indexes(run, ids, firsts["place"].unique())

    hours = set(pl.concat([rows.select(hour) for rows in (firsts, edited)])["hour"])
    mark_stale(job_state, hours)
    job_state.window = job_state.staged = None
    job_state.views_stale, job_state.baselines_cutoff = True, 0
    return hours


def _remove_from_indexes(run: RunContext, ids: pl.Series, places: pl.Series) -> None:
    """A place goes with the last post that had it: a client's or a region's name can be one person's."""
    job_state, catalog = run.job_state, run.catalog
    tasks = [(index, file) for index in INDEXES for file in job_state.indexes.get(index.name, ())]
    work = partial(_index_without, catalog, ids, places)
    results = run.engine.run_sized(tasks, [file.rows for _, file in tasks], work)
    job_state.indexes, unused = {index.name: [] for index in INDEXES}, set(places)
    for (index, _), (files, used) in zip(tasks, results, strict=True):
        job_state.indexes[index.name] += files
        unused -= used
    if unused:
        kept = catalog.read(PLACES, job_state.files[PLACES.name], where=~pl.col("place").is_in(list(unused)))
        job_state.files[PLACES.name] = catalog.write(PLACES, kept)


def _ids(posts: Posts) -> pl.Series:
    return pl.Series(list(posts), dtype=pl.Int64)


def _posts_in(catalog: DeltaCatalog, erased: Erased, file: DataFile) -> Posts:
    rows = catalog.read(POST_IDS, [file], columns=["post", "time", "author"]).drop_nulls()
    return dict(rows.select("post", name=erased.names(rows["author"], rows["time"])).drop_nulls().rows())


def _without(
    catalog: DeltaCatalog, ids: pl.Series, task: tuple[Table, DataFile]
) -> tuple[list[DataFile], pl.DataFrame]:
    """The file's replacement, and the rows that it lacks."""
    table, file = task
    theirs = pl.col("post").is_in(ids.implode())
    gone = catalog.read(table, [file], where=theirs)
    return catalog.write(table, catalog.read(table, [file], where=~theirs)) if len(gone) else [], gone


def _index_without(
    catalog: DeltaCatalog, ids: pl.Series, places: pl.Series, task: tuple[HashIndex, IndexFile]
) -> tuple[list[IndexFile], set[int]]:
    """The file or its replacement, and which of the places it still uses."""
    index, file = task
    records = index.read(catalog, file)
    posts = records["key"].to_numpy().view(np.int64) if index == POST_INDEX else records["post"].to_numpy()
    kept = records.filter(~np.isin(posts, ids.to_numpy()))
    used = set() if index == POST_INDEX else set(places.filter(places.is_in(kept["place"].implode())))
    if len(kept) == len(records):
        return [file], used
    return index.write(catalog, kept, (file.low, file.high), file.ordinals), used
