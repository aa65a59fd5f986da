"""A micro-batch as a Spark job. Only the shards' short reports come back to the driver."""

from collections.abc import Iterator
from functools import cache, lru_cache, partial

import msgspec
import polars as pl
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from speed_layer.micro_batch import MicroBatch, Report
from speed_layer.stages.parse import load_parsed, parse_batch, store_parsed
from speed_layer.state.checkpoint import Checkpoint
from speed_layer.state.segments import SegmentStore
from upswell.core.scoring.known_authors import KnownAuthors
from upswell.settings import Settings
from upswell.storage.cassandra.baselines import load_known_authors
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import LIVE_SCOPES, LIVE_SERIES, LIVE_VIEW, view_key


def run_job(
    spark: SparkSession, settings: Settings, micro_batch: MicroBatch, messages: DataFrame | None
) -> list[Report]:
    """Without messages, a round only moves the windows."""
    shards = settings.shards
    if messages is None:
        batches = spark.range(0, shards, 1, shards).where("id < 0 AND rand() >= 0")
    else:
        batches = (
            messages.mapInArrow(partial(_parse, settings, micro_batch), "source long, label binary")
            .withColumn("shard", F.explode(F.lit(list(range(shards)))))
            .repartitionById(shards, "shard")
        )
    reports = batches.mapInArrow(partial(_fold, settings, micro_batch), "report binary").collect()
    decoded = (msgspec.msgpack.decode(row["report"], type=Report) for row in reports)
    return sorted(decoded, key=lambda report: report.shard)


def _parse(
    settings: Settings, micro_batch: MicroBatch, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    known = _known_authors(settings, micro_batch.baselines) if micro_batch.baselines else None
    folder = _parsed_folder(settings, micro_batch)
    for number, batch in enumerate(filter(len, batches)):
        parsed = parse_batch(
            pl.Series(batch["value"]), pl.Series(batch["received"]), micro_batch.rules, known
        )
        yield pa.record_batch(
            {"source": [_partition() << 32 | number], "label": [store_parsed(parsed, folder)]}
        )


def _fold(
    settings: Settings, micro_batch: MicroBatch, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from speed_layer.stages.aggregate import aggregate  # loads Numba, which the driver has no use for

    labels = sorted((row["source"], row["label"]) for batch in batches for row in batch.to_pylist())
    folder = _parsed_folder(settings, micro_batch)
    parsed_batches = [load_parsed(label, folder) for _, label in labels]
    shard, generation = _partition(), micro_batch.generation
    segments = Checkpoint(settings).segments(generation, f"shard-{shard}", micro_batch.sequence)
    outcome = aggregate(
        settings,
        micro_batch,
        shard,
        segments,
        micro_batch.heads[shard] if micro_batch.heads else None,
        parsed_batches,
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
        manifest=outcome.manifest,
        messages=sum(parsed.messages for parsed in parsed_batches),
        set_aside=sum(parsed.messages - len(parsed.ids) for parsed in parsed_batches),
        repeats=outcome.repeats,
        uses=outcome.uses,
        unsettled_at=max(
            (one.last_received for one in parsed_batches if one.needs_batch(micro_batch.cutoff)), default=0
        ),
        last_received=max((parsed.last_received for parsed in parsed_batches), default=None),
        scopes=len(outcome.registry.last_seen),
        refused_scopes=outcome.registry.some_refused(),
        refused_scope_count=len(outcome.registry.refused),
    )
    yield pa.record_batch({"report": [msgspec.msgpack.encode(report)]})


def _parsed_folder(settings: Settings, micro_batch: MicroBatch) -> SegmentStore:
    folder = Checkpoint(settings).segments(micro_batch.generation, "packets", micro_batch.sequence)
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
