"""Ingests new messages: parses and deduplicates them, and writes invalid ones to the dead letter table.

Messages are partitioned by post id, so a post's copies and its delete meet in one task.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from batch_layer.checks import require
from batch_layer.ingest.post_ids import look_up
from batch_layer.runtime.engine import Engine, Frames, ShuffleBlock, by_shard, join_blocks
from batch_layer.runtime.job_state import Change, Hour, JobState
from batch_layer.tables import DELETED, MESSAGES, POST_IDS, SET_ASIDE, USES
from upswell.core.events.deduplication import deduplicate, kind_numbers
from upswell.core.events.parsing import parse_messages
from upswell.core.hashing import hash_text
from upswell.core.windows import HOUR
from upswell.storage.delta.catalog import DataFile, DeltaCatalog

SHARD_MESSAGES = 750_000
PARSED_AT_ONCE = 65_536
AUTHOR_SAMPLE = 1_024
COPIES = 16
RECEIPT = "received", "partition", "offset"


@dataclass(frozen=True)
class Unread:
    """The messages of one archived file whose offsets are in [start, end)."""

    path: str
    rows: int  # at most
    topic: str
    log: str
    partition: str
    start: int
    end: int


@dataclass
class Ingested:
    """What one shard made of its messages."""

    read: int
    outcomes: Counter[str]
    hours: list[tuple[int, int, int]]  # hour, uses, posts
    deleted_in: list[int]  # hours
    authors: list[int]  # the smallest hashes
    files: dict[str, list[DataFile]]


def ingest(engine: Engine, catalog: DeltaCatalog, job_state: JobState, unread: list[Unread]) -> set[int]:
    """Notes the new files and totals in the job state. Returns the hours whose counts they change."""
    rows = sum(part.rows for part in unread)
    shards = engine.shards(rows, SHARD_MESSAGES)
    results = engine.exchange(
        engine.bundles(unread, SHARD_MESSAGES),
        partial(_scatter, catalog, shards),
        shards,
        partial(_gather, catalog, catalog.files(POST_IDS), shards),
    )
    touched: set[int] = set()
    outcomes = Counter(job_state.outcomes)
    for ingested in results:
        outcomes.update(ingested.outcomes)
        for hour, uses, posts in ingested.hours:
            totals = job_state.hours.setdefault(hour, Hour())
            totals.uses += uses
            totals.posts += posts
            touched.add(hour)
        touched.update(ingested.deleted_in)
        job_state.authors = sorted({*job_state.authors, *ingested.authors})[:AUTHOR_SAMPLE]
        for table, files in ingested.files.items():
            job_state.pending.setdefault(table, Change()).added += files
    job_state.outcomes = dict(outcomes)
    job_state.messages += sum(ingested.read for ingested in results)
    require("messages with an outcome", sum(job_state.accounts().values()), job_state.messages)
    return touched & job_state.hours.keys()


def read_messages(catalog: DeltaCatalog, part: Unread) -> Iterator[pl.DataFrame]:
    """Offset, received and value, a bounded number at a time."""
    system, root = catalog.filesystem()
    path = f"{root}/{MESSAGES.name}/{unquote(part.path)}"
    with pq.ParquetFile(path, filesystem=system, binary_type=pa.binary_view()) as file:
        for batch in file.iter_batches(
            PARSED_AT_ONCE, columns=["offset", "received", "value"], use_threads=False
        ):
            rows = pl.DataFrame(batch).filter(pl.col("offset").is_between(part.start, part.end, "left"))
            if rows.height:
                yield rows.with_columns(pl.col("received").dt.epoch("ms"))


def distinct_authors(job_state: JobState) -> int:
    """An estimate over all time, from how close to zero the smallest hashes lie."""
    sample = job_state.authors
    return len(sample) if len(sample) < AUTHOR_SAMPLE else (len(sample) - 1) * 2**64 // sample[-1]


def _scatter(catalog: DeltaCatalog, shards: int, parts: list[Unread]) -> Iterator[ShuffleBlock]:
    # A task's messages are split all at once, so that shuffle blocks stay few with any number of shards.
    parsed = join_blocks(_parsed(part, raw) for part in parts for raw in read_messages(catalog, part))
    if not parsed:
        return
    posts, uses, copies = _without_copies(parsed["posts"], parsed["uses"])
    yield (
        hash_text(parts[0].path) % shards,
        {"read": parsed["read"], "refused": parsed["refused"], "copies": copies},
    )
    shard = (((posts["post"].to_numpy() >> 32) + 2**31) * shards >> 32).astype(np.int32)
    their_uses = dict(by_shard(uses, pl.Series(np.repeat(shard, posts["tags"].to_numpy()))))
    for number, rows in by_shard(posts, pl.Series(shard)):
        yield number, {"posts": rows, "uses": their_uses.get(number, uses.clear())}


def _without_copies(
    posts: pl.DataFrame, uses: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Leaves out and counts the later copies of a message that comes so often that it would fill a shard."""
    ids = np.sort(posts["post"].to_numpy())
    frequent = pl.col("post").is_in(pl.Series(ids[COPIES:][ids[COPIES:] == ids[:-COPIES]]).unique().implode())
    delete = pl.col("kind") == "delete"
    later = (
        posts.lazy()
        .with_row_index()
        .filter(frequent)
        .sort(RECEIPT)
        .filter(~pl.struct("post", delete).is_first_distinct())
        .collect()
    )
    if later.height:
        kept = np.ones(posts.height, bool)
        kept[later["index"].to_numpy()] = False
        posts, uses = posts.filter(kept), uses.filter(np.repeat(kept, posts["tags"].to_numpy()))
    return posts, uses, later.select(delete=delete.sum(), repeat=(~delete).sum())


def _parsed(part: Unread, raw: pl.DataFrame) -> Frames:
    messages = parse_messages(raw["value"], raw["received"])
    posts = messages.posts.hstack(raw.select("offset", "received")).with_columns(
        pl.col("post").reinterpret(signed=True),
        partition=pl.lit(int(part.partition), pl.Int32),
        tags=pl.col("tags").cast(pl.Int32),
    )
    valid = posts["reason"].is_null()
    where = {name: pl.lit(getattr(part, name)) for name in ("topic", "log", "partition")}
    return {
        "read": pl.DataFrame({"rows": [raw.height]}),
        "refused": posts.select("received", "offset", "reason").filter(~valid).with_columns(**where),
        "posts": posts.drop("reason", "weight", "account_created").filter(valid),
        "uses": messages.uses.drop("row"),
    }


def _gather(
    catalog: DeltaCatalog, index: list[DataFile], shards: int, shard: int, frames: Frames
) -> Ingested:
    ingested = Ingested(0, Counter(), [], [], [], {})
    if "read" in frames:
        ingested.read = int(frames["read"]["rows"].sum())
        ingested.outcomes.update(
            frames["copies"].sum().row(0, named=True), set_aside=frames["refused"].height
        )
        ingested.files[SET_ASIDE.name] = catalog.write(SET_ASIDE, frames["refused"])
    if "posts" not in frames:
        return ingested

    # From here on a post's uses are found by `start` and `tags`.
    posts = frames["posts"].with_columns(start=pl.col("tags").cast(pl.Int64).cum_sum() - pl.col("tags"))
    order = np.lexsort([posts[name].to_numpy() for name in reversed(RECEIPT)])
    ids, deletes = posts["post"].to_numpy()[order], (posts["kind"] == "delete").to_numpy()[order]
    known = look_up(catalog, index, ids)
    known_posts, known_deletes = known.drop_nulls("time"), known.filter(pl.col("time").is_null())
    copies = order[deduplicate(ids, kind_numbers(posts)[order]).first]
    copies = copies[np.argsort(posts["time"].to_numpy()[copies], kind="stable")]
    firsts = posts[copies].filter(~_among(known_posts))
    new_deletes = pl.DataFrame({"post": np.unique(ids[deletes])}).filter(~_among(known_deletes))

    new_ids = firsts.select("post", "time")
    deleted = pl.concat(
        [new_ids.filter(_among(new_deletes) | _among(known_deletes)), known_posts.filter(_among(new_deletes))]
    )
    new_ids = pl.concat([new_ids, new_deletes], how="diagonal")
    ingested.files[POST_IDS.name] = catalog.write(POST_IDS, new_ids[np.argsort(new_ids["post"].to_numpy())])
    ingested.files[DELETED.name] = catalog.write(DELETED, deleted.sort("time"))
    ingested.files[USES.name] = catalog.write(USES, _uses(firsts, frames["uses"]))

    hour, search, tagged = pl.col("time") // HOUR * HOUR, pl.col("kind") == "search", pl.col("tags") > 0
    ingested.hours = firsts.filter(tagged).group_by(hour).agg(pl.col("tags").sum(), (~search).sum()).rows()
    ingested.deleted_in = deleted.select(hour.unique())["time"].to_list()
    ingested.authors = (
        firsts["author"].filter(firsts["has_author"]).unique().bottom_k(AUTHOR_SAMPLE).to_list()
    )
    ingested.outcomes.update(
        firsts.select(search=search.sum(), without_tags=(~search & ~tagged).sum()).row(0, named=True),
        delete=int(deletes.sum()),
        repeat=int((~deletes).sum()) - firsts.height,
    )
    return ingested


def _among(rows: pl.DataFrame) -> pl.Expr:
    return pl.col("post").is_in(rows["post"].implode())


def _uses(firsts: pl.DataFrame, uses: pl.DataFrame) -> pl.DataFrame:
    sizes = firsts["tags"].to_numpy()
    post = np.repeat(np.arange(firsts.height, dtype=np.uint32), sizes)
    rows = (firsts["start"].to_numpy() - (np.cumsum(sizes) - sizes))[post] + np.arange(len(post))
    about = firsts.with_columns(search=pl.col("kind") == "search")
    return about.select(name for name in USES.columns if name not in uses.columns)[post].hstack(uses[rows])
