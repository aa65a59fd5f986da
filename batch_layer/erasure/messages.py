"""Finds and blanks erased users' messages in the archive. A row stays, so that offsets remain unbroken.

A message is a user's if it names them, or if it names no one else and is about one of their posts.
"""

import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from batch_layer.archive.reading import PARSED_AT_ONCE
from batch_layer.archive.swaps import Swap
from batch_layer.tables import MESSAGES
from upswell.core.events.decoding import decode_messages
from upswell.core.events.parsing import check_events
from upswell.core.events.strings import hashes
from upswell.core.moderation.decisions import Decision
from upswell.core.moderation.erasure import ERASED, Erased, scrubbed
from upswell.storage.decisions import parse_decisions
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.files import sync

_USER_IN_BROKEN_JSON = r'"userId"\s*:\s*(?:"([^"]*)|([0-9]+))'
Posts = dict[int, str]  # the hash of a post's id, as the tables have it → its author's pseudonym


@dataclass
class Survey:
    """Of one file."""

    messages: Counter[str] = field(default_factory=Counter)  # by pseudonym
    posts: Posts = field(default_factory=dict)
    unsigned: bool = False  # it has messages that could be about such a post without naming its author


def survey(catalog: DeltaCatalog, erased: Erased, path: str) -> Survey:
    found = Survey()
    for batch in _batches(catalog, path):
        rows = _attributed(batch, erased)
        theirs = rows.drop_nulls("name")
        found.messages.update(theirs["name"])
        found.posts |= dict(theirs.filter("is_copy").select("post", "name").rows())
        found.unsigned |= bool(rows["unsigned"].any())
    return found


def blank_events(
    catalog: DeltaCatalog, erased: Erased, posts: Posts, path: str
) -> tuple[Swap | None, Counter[str]]:
    """The file's replacement if it needs one, and the messages that it lacks, by pseudonym."""
    ids, names, marks = pl.Series(list(posts), dtype=pl.Int64), Counter[str](), []
    for batch in _batches(catalog, path):
        rows = _attributed(batch, erased)
        about = pl.col("name").is_null() & pl.col("unsigned") & pl.col("post").is_in(ids.implode())
        names.update(rows["name"].drop_nulls())
        names.update(posts[post] for post in rows.filter(about)["post"])
        marks.append(rows.select(about | pl.col("name").is_not_null()).to_series().arg_true())
    if not names:
        return None, names
    changes = (dict.fromkeys(rows, ERASED) for rows in marks)
    return _rewritten(catalog, path, changes), names


def scrub_decisions(catalog: DeltaCatalog, erasures: list[Decision], path: str) -> Swap | None:
    changes = [_scrubbed(batch["value"].to_pylist(), erasures) for batch in _batches(catalog, path)]
    return _rewritten(catalog, path, iter(changes)) if any(changes) else None


def _scrubbed(values: list[bytes | None], erasures: list[Decision]) -> dict[int, bytes]:
    """The messages of the moderation topic that name an erased user, by place, as they should be."""
    found = {row: one for row, value in enumerate(values) for one in parse_decisions([value])}
    pairs = zip(found.items(), scrubbed(found.values(), erasures), strict=True)
    return {row: msgspec.json.encode(clean) for (row, one), clean in pairs if clean != one}


def _attributed(batch: pa.RecordBatch, erased: Erased) -> pl.DataFrame:
    values, received = pl.Series(batch["value"]), pl.Series(batch["received"]).dt.epoch("ms")
    fields = decode_messages(values)
    posts = check_events(fields, received).posts
    authors, valid = posts["author"], posts["reason"].is_null()
    if len(broken := (~valid & ~posts["has_author"]).arg_true()):
        texts = pl.Series([(value or b"").decode(errors="replace") for value in values.gather(broken)])
        users = texts.str.extract_groups(_USER_IN_BROKEN_JSON).struct.unnest().select(pl.coalesce(pl.all()))
        authors = authors.clone().scatter(broken, hashes(users.to_series()))
    return pl.DataFrame(
        {
            "name": erased.names(authors, posts["time"]),
            "post": hashes(pl.Series(fields.columns["postId"])).view(np.int64),
            "is_copy": valid & posts["kind"].is_in(["post", "search"]),
            "unsigned": ~posts["has_author"] | (posts["kind"] == "edit"),
        }
    )


def _batches(catalog: DeltaCatalog, path: str) -> Iterator[pa.RecordBatch]:
    system, root = catalog.filesystem()
    with pq.ParquetFile(f"{root}/{MESSAGES.name}/{unquote(path)}", filesystem=system) as file:
        yield from file.iter_batches(PARSED_AT_ONCE, use_threads=False)


def _rewritten(catalog: DeltaCatalog, path: str, changes: Iterator[dict[int, bytes]]) -> Swap:
    """Takes the new values of each of `_batches`. Their keys go too, as a key may be a user's id."""
    name = f"{unquote(path).rpartition('/')[0]}/{uuid.uuid4().hex}.parquet"
    schema = pa.schema(one for one in MESSAGES.schema if one.name not in MESSAGES.partitions)
    with catalog.output(f"{MESSAGES.name}/{name}") as stream:
        with pq.ParquetWriter(stream, schema, write_statistics=["offset", "received"]) as writer:
            for batch, values in zip(_batches(catalog, path), changes, strict=True):
                rows = pl.DataFrame(batch).select(schema.names)
                if values:
                    rows = rows.with_columns(
                        rows["key"].scatter(list(values), None),
                        rows["value"].scatter(list(values), pl.Series(list(values.values()))),
                    )
                writer.write_table(rows.to_arrow().cast(schema))
        size = stream.tell()
    system, root = catalog.filesystem()
    if isinstance(system, fs.LocalFileSystem):  # the old file is deleted as soon as this one is committed
        sync(Path(root, MESSAGES.name, name))
        sync(Path(root, MESSAGES.name, name).parent)
    return Swap(path, name, size)
