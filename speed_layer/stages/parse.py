"""Stage 1, on each Kafka partition: parses messages, and routes each to the shard that owns its post id.

Every message is parsed once. An invalid one is only counted here; batch keeps it as a dead letter.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from speed_layer.micro_batch import MicroBatch, ParseReport
from speed_layer.state.post_log import MESSAGES
from speed_layer.state.scopes import SEPARATOR
from upswell.core.events.deduplication import kind_numbers
from upswell.core.events.parsing import parse_messages
from upswell.core.events.strings import as_arrow
from upswell.core.live_pages import shard_of
from upswell.core.moderation.rules import without_erased
from upswell.core.scoring import signals
from upswell.core.scoring.known_authors import KnownAuthors

KAFKA_COLUMNS = ("value", "received", "partition", "offset")


def parse(
    records: pa.RecordBatch, micro_batch: MicroBatch, shards: int, known: KnownAuthors | None
) -> Iterator[tuple[int, pa.Table | ParseReport]]:
    """Takes `KAFKA_COLUMNS`, with each partition's records in order."""
    messages = parse_messages(pl.Series(records["value"]), pl.Series(records["received"]))
    messages = without_erased(messages, micro_batch.rules)
    posts, uses = messages.posts, messages.uses
    offsets = pa.array(
        np.append(0, np.bincount(uses["row"].to_numpy(), minlength=len(posts)).cumsum()), pa.int32()
    )
    columns = {
        "post": posts["post"].to_numpy(),
        "kind": kind_numbers(posts),
        **{name: records[name] for name in KAFKA_COLUMNS[1:]},
        # The brokers' clocks may be ahead of this one.
        "time": np.minimum(posts["time"].to_numpy(), micro_batch.now),
        "author": posts["author"].to_numpy(),
        "traits": signals.traits(posts, known).to_numpy(),
        "place": _places(posts),
        "tags": pa.ListArray.from_arrays(offsets, uses["tag"].to_numpy()),
        "spellings": pa.ListArray.from_arrays(offsets, as_arrow(uses["spelling"]).cast(pa.string())),
    }
    table, valid = pa.table(columns, MESSAGES), posts["reason"].is_null().to_numpy()
    owners = shard_of(columns["post"], shards)
    for shard, rows in rows_by_shard(np.where(valid, owners, shards), shards):
        yield shard, table.take(rows)

    partitions = records["partition"].to_numpy()
    ends = np.flatnonzero(np.diff(partitions, append=-1)).tolist()
    last = {
        int(partitions[row]): (records["offset"][row].as_py(), records["received"][row].as_py())
        for row in ends
    }
    yield 0, ParseReport(len(posts), int((~valid).sum()), last)


def rows_by_shard(owners: np.ndarray, shards: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each shard that has rows, with them in order. A row whose owner is `shards` is left out."""
    order = owners.astype(np.uint16, copy=False).argsort(kind="stable")
    parts = np.split(order, np.bincount(owners, minlength=shards).cumsum()[:shards])
    return ((shard, rows) for shard, rows in enumerate(parts[:shards]) if len(rows))


def _places(posts: pl.DataFrame) -> pa.DictionaryArray:
    kind = pl.when(pl.col("kind") == "search").then(pl.lit("search")).otherwise(pl.lit("post"))
    columns = posts.select("kind", "region", "lang")
    # This hash only lives for this call, so it may be Polars' own.
    indexes = columns.hash_rows().to_arrow().dictionary_encode().indices
    examples = np.zeros(indexes.to_numpy().max() + 1, np.int64)
    examples[indexes.to_numpy()] = np.arange(len(indexes))
    name = pl.concat_str(kind, pl.col("region", "lang").fill_null(""), separator=SEPARATOR)
    names = as_arrow(columns[examples].select(name).to_series())
    return pa.DictionaryArray.from_arrays(indexes, names.cast(pa.string()))
