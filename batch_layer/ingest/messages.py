"""Ingests new messages: parses them, and writes invalid ones to the dead letter table.

Messages are partitioned by post id, so a post's copies, edits and delete meet in one task.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from batch_layer.aggregate.backlog import logged_before, note_changes
from batch_layer.archive.reading import Unread, read_messages
from batch_layer.checks import require
from batch_layer.index.history import History, ordinals, post_shard, shard_keys
from batch_layer.ingest.deduplicate import RECEIPT, Shard, deduplicate_shard
from batch_layer.ingest.results import Ingested, note_ingested
from batch_layer.runtime.engine import Engine, Frames, ShuffleBlock, by_shard, join_blocks
from batch_layer.runtime.job_state import JobState
from batch_layer.tables import SET_ASIDE
from upswell.core.events.decoding import decode_messages
from upswell.core.events.deduplication import deduplicate, kind_numbers
from upswell.core.events.parsing import check_events
from upswell.core.hashing import hash_text
from upswell.core.moderation.rules import Rules, without_erased
from upswell.storage.delta.catalog import DeltaCatalog

SHARD_MESSAGES = 750_000
COPIES = 16


def ingest(engine: Engine, catalog: DeltaCatalog, job_state: JobState, unread: list[Unread]) -> None:
    """Notes the new files, totals and changed periods in the job state."""
    rows = sum(part.rows for part in unread)
    shards, logged = engine.shards(rows, SHARD_MESSAGES), logged_before(job_state, rows)
    shard = Shard(History.of(catalog, job_state), job_state.rules(), job_state.sequence + 1, logged)
    changed: Counter[int] = Counter()
    for ingested in engine.exchange(
        engine.bundles(unread, SHARD_MESSAGES),
        partial(_scatter, catalog, shards, Rules(erased=job_state.erased)),
        shards,
        partial(_gather, shard, shards),
    ):
        note_ingested(job_state, ingested)
        changed.update(ingested.changed)
    note_changes(job_state, changed, logged)
    require("messages with an outcome", sum(job_state.accounts().values()), job_state.messages)


def _scatter(
    catalog: DeltaCatalog, shards: int, erasures: Rules, parts: list[Unread]
) -> Iterator[ShuffleBlock]:
    # A task's messages are split all at once, so that shuffle blocks stay few with any number of shards.
    parsed = join_blocks(
        _parsed(part, raw, erasures) for part in parts for raw in read_messages(catalog, part)
    )
    if not parsed:
        return
    posts, uses, copies = _without_copies(parsed["posts"], parsed["uses"])
    yield (
        hash_text(parts[0].path) % shards,
        {"read": parsed["read"], "refused": parsed["refused"], "copies": copies},
    )
    shard = post_shard(posts["post"], shards)
    their_uses = dict(by_shard(uses, pl.Series(np.repeat(shard, posts["tags"].to_numpy()))))
    for number, rows in by_shard(posts, pl.Series(shard)):
        yield number, {"posts": rows, "uses": their_uses.get(number, uses.clear())}


def _parsed(part: Unread, raw: pl.DataFrame, erasures: Rules) -> Frames:
    fields = decode_messages(raw["value"])
    messages = without_erased(check_events(fields, raw["received"]), erasures)
    posts = messages.posts.hstack(raw.select("offset", "received")).with_columns(
        ordinals(pl.Series(fields.columns["postId"])),
        pl.col("post").reinterpret(signed=True),
        pl.col("tags").cast(pl.Int32),
        partition=pl.lit(int(part.partition), pl.Int32),
    )
    valid = posts["reason"].is_null()
    where = {name: pl.lit(getattr(part, name)) for name in ("topic", "log", "partition")}
    return {
        "read": pl.DataFrame({"rows": [raw.height]}),
        "refused": posts.select("received", "offset", "reason").filter(~valid).with_columns(**where),
        "posts": posts.drop("reason", "weight", "account_created").filter(valid),
        "uses": messages.uses.drop("row"),
    }


def _without_copies(
    posts: pl.DataFrame, uses: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """A combiner: leaves out and counts the needless messages of an id that would fill a shard."""
    ids = np.sort(posts["post"].to_numpy())
    frequent = pl.col("post").is_in(pl.Series(ids[COPIES:][ids[COPIES:] == ids[:-COPIES]]).unique().implode())
    many = posts.lazy().with_row_index().filter(frequent).sort(RECEIPT).collect()
    copies, delete = deduplicate(many["post"].to_numpy(), kind_numbers(many)), pl.col("kind") == "delete"
    first_delete = delete & pl.struct("post", delete).is_first_distinct()
    needless = many.filter(~first_delete & pl.Series(~copies.first & ~copies.last_edit))
    if needless.height:
        kept = np.ones(posts.height, bool)
        kept[needless["index"].to_numpy()] = False
        posts, uses = posts.filter(kept), uses.filter(np.repeat(kept, posts["tags"].to_numpy()))
    edit = pl.col("kind") == "edit"
    return posts, uses, needless.select(delete=delete.sum(), edit=edit.sum(), repeat=(~delete & ~edit).sum())


def _gather(shard: Shard, shards: int, number: int, frames: Frames) -> Ingested:
    ingested = Ingested()
    if "posts" in frames:
        ingested = deduplicate_shard(shard, shard_keys(number, shards), frames["posts"], frames["uses"])
    if "read" in frames:
        ingested.read = int(frames["read"]["rows"].sum())
        ingested.outcomes.update(
            frames["copies"].sum().row(0, named=True), set_aside=frames["refused"].height
        )
        ingested.files[SET_ASIDE.name] = shard.history.catalog.write(SET_ASIDE, frames["refused"])
    return ingested
