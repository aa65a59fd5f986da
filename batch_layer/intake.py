"""Takes in new messages: parses them, drops repeats, and finds the hours that they touch.

Messages are sharded by post id, so a post's copies and its delete meet in one task.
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
from batch_layer.engine import Engine, Frames, Parcel, by_shard, join_parcels
from batch_layer.ledger import Change, Hour, Ledger
from batch_layer.post_ids import look_up
from batch_layer.tables import DELETED, MESSAGES, POST_IDS, SET_ASIDE, USES
from upswell.core.events import parse_messages
from upswell.core.exact import first_undeleted
from upswell.core.hashing import hash_text
from upswell.core.windows import HOUR
from upswell.storage.delta import DataFile, Lake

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
class Taken:
    """What one shard made of its messages."""

    read: int
    outcomes: Counter[str]
    hours: list[tuple[int, int, int]]  # hour, uses, posts
    deleted_in: list[int]  # hours
    authors: list[int]  # the smallest hashes
    files: dict[str, list[DataFile]]


def take_in(engine: Engine, lake: Lake, ledger: Ledger, unread: list[Unread]) -> set[int]:
    """Notes the new files and totals in the ledger. Returns the hours whose counts they change."""
    rows = sum(part.rows for part in unread)
    shards = engine.shards(rows, SHARD_MESSAGES)
    results = engine.exchange(
        engine.bundles(unread, SHARD_MESSAGES),
        partial(_scatter, lake, shards),
        shards,
        partial(_gather, lake, lake.files(POST_IDS), shards),
    )
    touched: set[int] = set()
    outcomes = Counter(ledger.outcomes)
    for taken in results:
        outcomes.update(taken.outcomes)
        for hour, uses, posts in taken.hours:
            totals = ledger.hours.setdefault(hour, Hour())
            totals.uses += uses
            totals.posts += posts
            touched.add(hour)
        touched.update(taken.deleted_in)
        ledger.authors = sorted({*ledger.authors, *taken.authors})[:AUTHOR_SAMPLE]
        for table, files in taken.files.items():
            ledger.pending.setdefault(table, Change()).added += files
    ledger.outcomes = dict(outcomes)
    ledger.messages += sum(taken.read for taken in results)
    require("messages with an outcome", sum(ledger.accounts().values()), ledger.messages)
    return touched & ledger.hours.keys()


def read_messages(lake: Lake, part: Unread) -> Iterator[pl.DataFrame]:
    """Offset, received and value, a bounded number at a time."""
    system, root = lake.filesystem()
    path = f"{root}/{MESSAGES.name}/{unquote(part.path)}"
    with pq.ParquetFile(path, filesystem=system, binary_type=pa.binary_view()) as file:
        for batch in file.iter_batches(
            PARSED_AT_ONCE, columns=["offset", "received", "value"], use_threads=False
        ):
            rows = pl.DataFrame(batch).filter(pl.col("offset").is_between(part.start, part.end, "left"))
            if rows.height:
                yield rows.with_columns(pl.col("received").dt.epoch("ms"))


def distinct_authors(ledger: Ledger) -> int:
    """An estimate over all time, from how close to zero the smallest hashes lie."""
    sample = ledger.authors
    return len(sample) if len(sample) < AUTHOR_SAMPLE else (len(sample) - 1) * 2**64 // sample[-1]


def _scatter(lake: Lake, shards: int, parts: list[Unread]) -> Iterator[Parcel]:
    # A task's messages are split all at once, so that the parcels stay few however many shards there are.
    parsed = join_parcels(_parsed(part, raw) for part in parts for raw in read_messages(lake, part))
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
        tags=np.bincount(messages.uses["row"].to_numpy(), minlength=raw.height).astype(np.int32),
    )
    valid = posts["reason"].is_null()
    where = {name: pl.lit(getattr(part, name)) for name in ("topic", "log", "partition")}
    return {
        "read": pl.DataFrame({"rows": [raw.height]}),
        "refused": posts.select("received", "offset", "reason").filter(~valid).with_columns(**where),
        "posts": posts.drop("reason", "weight", "account_created").filter(valid),
        "uses": messages.uses.drop("row"),
    }


def _gather(lake: Lake, index: list[DataFile], shards: int, shard: int, frames: Frames) -> Taken:
    taken = Taken(0, Counter(), [], [], [], {})
    if "read" in frames:
        taken.read = int(frames["read"]["rows"].sum())
        taken.outcomes.update(frames["copies"].sum().row(0, named=True), set_aside=frames["refused"].height)
        taken.files[SET_ASIDE.name] = lake.write(SET_ASIDE, frames["refused"])
    if "posts" not in frames:
        return taken

    # From here on a post's uses are found by `start` and `tags`.
    posts = frames["posts"].with_columns(start=pl.col("tags").cast(pl.Int64).cum_sum() - pl.col("tags"))
    order = np.lexsort([posts[name].to_numpy() for name in reversed(RECEIPT)])
    ids, deletes = posts["post"].to_numpy()[order], (posts["kind"] == "delete").to_numpy()[order]
    known = look_up(lake, index, ids)
    known_posts, known_deletes = known.drop_nulls("time"), known.filter(pl.col("time").is_null())
    copies = order[~deletes][first_undeleted(ids[~deletes], np.zeros(int((~deletes).sum()), bool))]
    copies = copies[np.argsort(posts["time"].to_numpy()[copies], kind="stable")]
    firsts = posts[copies].filter(~_among(known_posts))
    new_deletes = pl.DataFrame({"post": np.unique(ids[deletes])}).filter(~_among(known_deletes))

    new_ids = firsts.select("post", "time")
    deleted = pl.concat(
        [new_ids.filter(_among(new_deletes) | _among(known_deletes)), known_posts.filter(_among(new_deletes))]
    )
    new_ids = pl.concat([new_ids, new_deletes], how="diagonal")
    taken.files[POST_IDS.name] = lake.write(POST_IDS, new_ids[np.argsort(new_ids["post"].to_numpy())])
    taken.files[DELETED.name] = lake.write(DELETED, deleted.sort("time"))
    taken.files[USES.name] = lake.write(USES, _uses(firsts, frames["uses"]))

    hour, search, tagged = pl.col("time") // HOUR * HOUR, pl.col("kind") == "search", pl.col("tags") > 0
    taken.hours = firsts.filter(tagged).group_by(hour).agg(pl.col("tags").sum(), (~search).sum()).rows()
    taken.deleted_in = deleted.select(hour.unique())["time"].to_list()
    taken.authors = firsts["author"].filter(firsts["has_author"]).unique().bottom_k(AUTHOR_SAMPLE).to_list()
    taken.outcomes.update(
        firsts.select(search=search.sum(), without_tags=(~search & ~tagged).sum()).row(0, named=True),
        delete=int(deletes.sum()),
        repeat=int((~deletes).sum()) - firsts.height,
    )
    return taken


def _among(rows: pl.DataFrame) -> pl.Expr:
    return pl.col("post").is_in(rows["post"].implode())


def _uses(firsts: pl.DataFrame, uses: pl.DataFrame) -> pl.DataFrame:
    sizes = firsts["tags"].to_numpy()
    post = np.repeat(np.arange(firsts.height, dtype=np.uint32), sizes)
    rows = (firsts["start"].to_numpy() - (np.cumsum(sizes) - sizes))[post] + np.arange(len(post))
    about = firsts.with_columns(search=pl.col("kind") == "search")
    return about.select(name for name in USES.columns if name not in uses.columns)[post].hstack(uses[rows])
