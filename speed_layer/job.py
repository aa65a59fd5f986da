"""A micro-batch as one Spark job of three stages, with a shuffle by post id and one by tag.

Spark's cost is per row, so a row is a whole shuffle block: an Arrow table, or a pickled report that every
stage passes on to the driver. On a cluster, each shard's tasks stay with the executor that has its state.
"""

import gc
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from speed_layer.micro_batch import MicroBatch, Report
from speed_layer.stages.aggregate import aggregate
from speed_layer.stages.deduplicate import deduplicate
from speed_layer.stages.parse import parse
from speed_layer.state.checkpoint import Checkpoint
from speed_layer.state.scopes import Traffic
from speed_layer.state.segments import SegmentStore, deserialized, serialized
from upswell.core.errors import Unavailable
from upswell.core.scoring.known_authors import KnownAuthors
from upswell.jvm.spark import is_local
from upswell.jvm.task_errors import Failure, or_failure, raise_failures
from upswell.settings import Settings
from upswell.storage.cassandra.baselines import load_known_authors
from upswell.storage.cassandra.store import Store

BLOCK = "shard int, is_table boolean, block binary"
Routed = Iterator[tuple[int, Any]]


class Stages:
    """The three stages as functions of their shuffle blocks. They need no Spark."""

    def __init__(self, settings: Settings, micro_batch: MicroBatch) -> None:
        self.settings, self.micro_batch = settings, micro_batch

    def parse(self, _: int, records: Iterable[pa.RecordBatch]) -> Routed:
        version = self.micro_batch.baselines
        known = _known_authors(self.store(), version) if version else None
        for batch in filter(len, records):
            yield from parse(batch, self.micro_batch, self.settings.shards, known)

    def deduplicate(self, shard: int, blocks: Iterable[Any]) -> Routed:
        tables, _, reports = _sorted_out(blocks)
        yield from ((shard, report) for report in reports)
        yield from deduplicate(
            self.settings, self.micro_batch, shard, self._segments(f"posts-{shard}"), tables
        )

    def aggregate(self, shard: int, blocks: Iterable[Any]) -> Routed:
        tables, traffic, reports = _sorted_out(blocks)
        yield from ((shard, report) for report in reports)
        if not any(isinstance(report, Failure) for report in reports):
            segments, store = self._segments(f"shard-{shard}"), self.store()
            made = aggregate(self.settings, self.micro_batch, shard, segments, tables, traffic, store)
            yield from ((shard, report) for report in made)

    def store(self) -> Store:
        return _store(self.settings)

    def scratch(self) -> Path:
        """Spark gives each executor folders of its own, and deletes them when it ends."""
        return Path(os.environ["SPARK_LOCAL_DIRS"].split(",")[0])

    def _segments(self, folder: str) -> SegmentStore:
        generation, sequence = self.micro_batch.generation, self.micro_batch.sequence
        return Checkpoint(self.settings).segments(generation, folder, self.scratch(), sequence)


class Job:
    def __init__(self, spark: SparkSession, settings: Settings) -> None:
        self._spark, self._settings = spark, settings
        self._anchors: DataFrame | None = None
        if not is_local(str(spark.sparkContext.master)):
            # Spark sends a task to where its input is cached. So a cached row keeps each shard in place.
            shards = spark.range(0, settings.shards, 1, 1).select(F.col("id").cast("int").alias("shard"))
            self._anchors = shards.repartitionById(settings.shards, "shard").cache()

    def run(self, messages: DataFrame | None, micro_batch: MicroBatch) -> list[Report]:
        """Without messages, a micro-batch moves the windows and follows the rules."""
        stages = Stages(self._settings, micro_batch)
        if messages is None:
            messages = self._spark.range(0, 1, 1, 1)
            blocks = messages.mapInArrow(partial(_mapped, lambda *_: iter(()), _as_given), BLOCK)
        else:
            blocks = messages.mapInArrow(partial(_mapped, stages.parse, _as_given), BLOCK)
        for stage in (stages.deduplicate, stages.aggregate):
            blocks = self._shuffled(blocks, stage)
        return raise_failures(pickle.loads(row.block) for row in blocks.select("block").collect())

    def _shuffled(self, blocks: DataFrame, stage: Callable[[int, Iterable[Any]], Routed]) -> DataFrame:
        """Runs the stage on every shard, also on one that has no block."""
        by_shard = blocks.repartitionById(self._settings.shards, "shard")
        if self._anchors is None:
            return by_shard.mapInArrow(partial(_mapped, stage, _unpacked), BLOCK)

        def run_shard(blocks: pa.Table, _: pa.Table) -> pa.Table:
            return pa.Table.from_batches(list(_mapped(stage, _unpacked, blocks.to_batches())))

        return (
            by_shard.groupBy("shard").cogroup(self._anchors.groupBy("shard")).applyInArrow(run_shard, BLOCK)
        )


def _mapped(
    stage: Callable[[int, Iterable[Any]], Routed],
    read: Callable[[Iterable[pa.RecordBatch]], Iterable[Any]],
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    _freeze_imports()
    context = TaskContext.get()
    assert context is not None
    partition = context.partitionId()

    def run() -> Routed:
        try:
            yield from stage(partition, read(batches))
        except OSError as error:  # a full disk or a failing bucket, which is no fault of the state
            raise Unavailable(f"The stream can't use its files: {error}") from None

    for made in or_failure(run):
        shard, value = (0, made) if isinstance(made, Failure) else made
        is_table = isinstance(value, pa.Table)
        block = serialized(value) if is_table else pa.py_buffer(pickle.dumps(value))
        edges = pa.array([0, block.size], pa.int32()).buffers()[1]
        columns = (
            pa.array([shard], pa.int32()),
            pa.array([is_table]),
            pa.Array.from_buffers(pa.binary(), 1, [None, edges, block]),
        )
        yield pa.record_batch(list(columns), names=["shard", "is_table", "block"])


def _as_given(batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
    return batches


def _unpacked(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    for batch in batches:
        for is_table, block in zip(batch["is_table"].to_pylist(), batch["block"], strict=True):
            data = block.as_buffer()
            # A block may start at any byte of its batch, and Arrow's arrays must be aligned.
            yield (
                deserialized(data if data.address % 8 == 0 else data.to_pybytes())
                if is_table
                else pickle.loads(data)
            )


def _sorted_out(blocks: Iterable[Any]) -> tuple[list[pa.Table], list[Traffic], list[Report | Failure]]:
    blocks = list(blocks)
    tables, traffic = ([block for block in blocks if isinstance(block, kind)] for kind in (pa.Table, Traffic))
    return tables, traffic, [block for block in blocks if not isinstance(block, pa.Table | Traffic)]


@cache
def _freeze_imports() -> None:
    """PySpark collects all garbage after every task, which would walk the libraries' objects each time."""
    gc.freeze()


@cache
def _store(settings: Settings) -> Store:
    """Python workers are reused, and so is their connection."""
    return Store(settings)


@lru_cache(maxsize=1)
def _known_authors(store: Store, version: int) -> KnownAuthors | None:
    return load_known_authors(store, version)
