"""Runs Python functions as Spark jobs. Spark's cost is per row, so its rows are whole tasks and buffers."""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

Task = TypeVar("Task")
Result = TypeVar("Result")
# What a scatter yields: a shard's number, and frames for it by name.
Parcel = tuple[int, dict[str, pl.DataFrame]]
Frames = dict[str, pl.DataFrame]


class Engine:
    """Results come to the driver, so they must be small: file names and totals, never rows."""

    def __init__(self, session: Callable[[], SparkSession]) -> None:
        self.session = session

    @property
    def cores(self) -> int:
        return self.session().sparkContext.defaultParallelism

    def run(self, tasks: Sequence[Task], work: Callable[[Task], Result]) -> list[Result]:
        """One job of one stage."""
        if not tasks:
            return []
        return _collect(self._spread(tasks, lambda task: [(0, pickle.dumps(work(task)))]))

    def exchange(
        self,
        tasks: Sequence[Task],
        scatter: Callable[[Task], Iterable[Parcel]],
        shards: int,
        gather: Callable[[int, Frames], Result],
    ) -> list[Result]:
        """One job of two stages. `gather` gets all frames of a shard, joined by name, if it has any."""
        if not tasks:
            return []

        def gather_shards(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
            for shard, parcels in groupby(rows, lambda row: row[0]):
                frames = join_parcels(_unpack(buffer) for _, buffer in parcels)
                yield _row(shard, pickle.dumps(gather(shard, frames)))

        sent = self._spread(tasks, lambda task: ((shard, _pack(frames)) for shard, frames in scatter(task)))
        return _collect(sent.repartitionById(shards, "shard").mapInArrow(gather_shards, _ROW))

    def _spread(self, tasks: Sequence[Task], work: Callable[[Task], Iterable[tuple[int, bytes]]]) -> DataFrame:
        def run_tasks(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for number in batch["id"].to_pylist():
                    yield from (_row(shard, buffer) for shard, buffer in work(tasks[number]))

        return self.session().range(0, len(tasks), 1, len(tasks)).mapInArrow(run_tasks, _ROW)


def join_parcels(parcels: Iterable[Frames]) -> Frames:
    parts: dict[str, list[pl.DataFrame]] = {}
    for parcel in parcels:
        for name, frame in parcel.items():
            parts.setdefault(name, []).append(frame)
    return {name: pl.concat(parts.pop(name), rechunk=True) for name in list(parts)}


def by_shard(rows: pl.DataFrame, shard: pl.Expr) -> Iterator[tuple[int, pl.DataFrame]]:
    """Splits rows by a number, and keeps their order."""
    parts = rows.with_columns(_shard=shard).partition_by("_shard", as_dict=True, include_key=False)
    return ((number, part) for (number,), part in parts.items())


_ROW = "shard int, buffer binary"


def _row(shard: int, buffer: bytes) -> pa.RecordBatch:
    return pa.record_batch({"shard": pa.array([shard], pa.int32()), "buffer": pa.array([buffer], pa.binary())})


def _pack(frames: Frames) -> bytes:
    return pickle.dumps({name: frame.write_ipc_stream(None).getvalue() for name, frame in frames.items()})


def _unpack(buffer: bytes) -> Frames:
    return {name: pl.read_ipc_stream(io.BytesIO(packed)) for name, packed in pickle.loads(buffer).items()}


def _collect(results: DataFrame) -> list[Any]:
    return [pickle.loads(row.buffer) for row in results.collect()]
