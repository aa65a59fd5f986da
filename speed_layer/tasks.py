"""A round as a Spark job. Only the shards' short reports come back to the driver."""

from collections.abc import Iterator
from functools import cache, lru_cache, partial

import msgspec
import polars as pl
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from speed_layer.checkpoint import Checkpoint
from speed_layer.packets import load_packet, make_packet, store_packet
from speed_layer.pieces import Pieces
from speed_layer.rounds import Report, Round
from upswell.core.known_authors import KnownAuthors
from upswell.settings import Settings
from upswell.storage.baselines import load_known_authors
from upswell.storage.cassandra import Store
from upswell.storage.shelves import LIVE_SCOPES, LIVE_SERIES, LIVE_VIEW, view_key


def run_job(
    spark: SparkSession, settings: Settings, round_: Round, messages: DataFrame | None
) -> list[Report]:
    """Without messages, a round only moves the windows."""
    shards = settings.shards
    if messages is None:
        packets = spark.range(0, shards, 1, shards).where("id < 0 AND rand() >= 0")
    else:
        packets = (
            messages.mapInArrow(partial(_parse, settings, round_), "source long, label binary")
            .withColumn("shard", F.explode(F.lit(list(range(shards)))))
            .repartitionById(shards, "shard")
        )
    reports = packets.mapInArrow(partial(_fold, settings, round_), "report binary").collect()
    decoded = (msgspec.msgpack.decode(row["report"], type=Report) for row in reports)
    return sorted(decoded, key=lambda report: report.shard)


def _parse(settings: Settings, round_: Round, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    known = _known_authors(settings, round_.baselines) if round_.baselines else None
    folder = _packets_folder(settings, round_)
    for number, batch in enumerate(filter(len, batches)):
        packet = make_packet(pl.Series(batch["value"]), pl.Series(batch["received"]), round_.rules, known)
        yield pa.record_batch(
            {"source": [_partition() << 32 | number], "label": [store_packet(packet, folder)]}
        )


def _fold(settings: Settings, round_: Round, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    from speed_layer.shard import run_round  # loads Numba, which the driver has no use for

    labels = sorted((row["source"], row["label"]) for batch in batches for row in batch.to_pylist())
    folder = _packets_folder(settings, round_)
    packets = [load_packet(label, folder) for _, label in labels]
    shard, generation = _partition(), round_.generation
    pieces = Checkpoint(settings).pieces(generation, f"shard-{shard}", round_.sequence)
    outcome = run_round(
        settings, round_, shard, pieces, round_.heads[shard] if round_.heads else None, packets
    )

    store = _store(settings)
    store.put_many(
        LIVE_SERIES, ((view_key(generation, name), "", one) for name, one in outcome.series.items())
    )
    store.put_many(LIVE_VIEW, ((view_key(generation, name), "", one) for name, one in outcome.views.items()))
    if outcome.scopes is not None:
        store.put(LIVE_SCOPES, outcome.scopes, generation, str(shard))
    report = Report(
        shard=shard,
        head=outcome.head,
        messages=sum(packet.messages for packet in packets),
        set_aside=sum(packet.messages - len(packet.ids) for packet in packets),
        repeats=outcome.repeats,
        uses=outcome.uses,
        unsettled_at=max((one.last_received for one in packets if one.needs_batch(round_.cutoff)), default=0),
        last_received=max((packet.last_received for packet in packets), default=None),
        scopes=len(outcome.registry.last_seen),
        refused_scopes=outcome.registry.some_refused(),
        refused_scope_count=len(outcome.registry.refused),
    )
    yield pa.record_batch({"report": [msgspec.msgpack.encode(report)]})


def _packets_folder(settings: Settings, round_: Round) -> Pieces:
    folder = Checkpoint(settings).pieces(round_.generation, "packets", round_.sequence)
    folder.sweep([])
    return folder


def _partition() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()


@cache
def _store(settings: Settings) -> Store:
    """Python workers are reused, and so is their connection."""
    return Store(settings)


@lru_cache(maxsize=1)
def _known_authors(settings: Settings, version: int) -> KnownAuthors | None:
    return load_known_authors(_store(settings), version)
