"""Map, shuffle and reduce over Polars frames, as Spark jobs.

Spark's cost is per row, so each of its rows is a whole task or a whole shuffle block.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from upswell.jvm.task_errors import Failure, or_failure, raise_failures, spark_faults

Task = TypeVar("Task")
Result = TypeVar("Result")
File = TypeVar("File", bound="HasRows")
# What a scatter yields: a shard's number, and frames for it by name.
ShuffleBlock = tuple[int, dict[str, pl.DataFrame]]
Frames = dict[str, pl.DataFrame]


FEW_ROWS = 50_000
TASK_ROWS = 500_000
BUFFER_ROWS = 131_072


class HasRows(Protocol):
    @property
    def rows(self) -> int: ...


class Engine:
    """Results come to the driver, so they must be small: file names and totals, never rows."""

    def __init__(self, session: Callable[[], SparkSession]) -> None:
        self.session = session

    @property
    def cores(self) -> int:
        return self.session().sparkContext.defaultParallelism

    def shards(self, rows: int, most: int) -> int:
        """As many as keep each within `most` rows, and the cores busy unless there is little to do."""
        if rows <= min(most, FEW_ROWS):
            return 1
        wanted = -(-rows // most)
        return min(-(-wanted // self.cores) * self.cores, max(wanted, -(-rows // FEW_ROWS)))

    def bundles(self, files: Sequence[File], most: int) -> list[list[File]]:
        rows = sum(file.rows for file in files)
        return list(bundles(files, -(-rows // self.shards(rows, most))))

    def run(self, tasks: Sequence[Task], work: Callable[[Task], Result]) -> list[Result]:
        """One job of one stage. The results are in the order of the tasks."""
        if not tasks:
            return []
        return _collect(self._spread(tasks, lambda task: [(0, pickle.dumps(work(task)))]))

    def run_sized(
        self, tasks: Sequence[Task], rows: Sequence[int], work: Callable[[Task], Result]
    ) -> list[Result]:
        """As `run`, where small tasks share one of Spark's."""
        groups = np.cumsum(rows) // TASK_ROWS
        shared = [
            [tasks[number] for number in np.flatnonzero(groups == group).tolist()]
            for group in np.unique(groups)
        ]
        return [result for some in self.run(shared, lambda some: [*map(work, some)]) for result in some]

    def exchange(
        self,
        tasks: Sequence[Task],
        scatter: Callable[[Task], Iterable[ShuffleBlock]],
        shards: int,
        gather: Callable[[int, Frames], Result],
        relay: Callable[[int, Frames], Iterable[ShuffleBlock]] | None = None,
    ) -> list[Result]:
        """One job. `gather` gets all frames of a shard, joined by name, if it has any.

        `relay` is a stage between the two, which gets a shard's frames likewise and sends shuffle blocks on.
        """
        if not tasks:
            return []
        sent = self._spread(tasks, lambda task: _packed(scatter(task)))
        if relay:
            sent = _shuffle(sent, shards, lambda shard, frames: _packed(relay(shard, frames)))
        return _collect(
            _shuffle(sent, shards, lambda shard, frames: [(0, pickle.dumps(gather(shard, frames)))])
        )

    def _spread(
        self, tasks: Sequence[Task], work: Callable[[Task], Iterable[tuple[int, bytes]]]
    ) -> DataFrame:
        def run_tasks(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for number in batch["id"].to_pylist():
                    yield from _rows(partial(work, tasks[number]))

        return self.session().range(0, len(tasks), 1, len(tasks)).mapInArrow(run_tasks, _ROW)


def bundles(files: Sequence[File], rows: int = 1_000_000) -> Iterator[list[File]]:
    """Neighbours, about this many rows to a task."""
    bundle: list[File] = []
    size = 0
    for file in files:
        if bundle and size + file.rows / 2 > rows:
            yield bundle
            bundle, size = [], 0
        bundle.append(file)
        size += file.rows
    if bundle:
        yield bundle


def join_blocks(blocks: Iterable[Frames]) -> Frames:
    parts: dict[str, list[pl.DataFrame]] = {}
    for block in blocks:
        for name, frame in block.items():
            parts.setdefault(name, []).append(frame)
    return {name: pl.concat(parts.pop(name), rechunk=True) for name in list(parts)}


def by_shard(rows: pl.DataFrame, shard: pl.Expr | pl.Series) -> Iterator[tuple[int, pl.DataFrame]]:
    """Splits rows by a number, and keeps their order."""
    parts = rows.with_columns(_shard=shard).partition_by("_shard", as_dict=True, include_key=False)
    return ((number, part) for (number,), part in parts.items())


def shuffle_blocks(frames: Frames, shard: pl.Expr) -> Iterator[ShuffleBlock]:
    """Splits frames by shard. Each shuffle block has every name, if only with no rows."""
    split = {name: dict(by_shard(rows, shard)) for name, rows in frames.items()}
    for number in set().union(*split.values()):
        yield number, {name: split[name].get(number, rows.clear()) for name, rows in frames.items()}


_ROW = "shard int, failed boolean, buffer binary"


def _row(shard: int, buffer: bytes, failed: bool = False) -> pa.RecordBatch:
    return pa.record_batch(
        {
            "shard": pa.array([shard], pa.int32()),
            "failed": [failed],
            "buffer": pa.array([buffer], pa.binary()),
        }
    )


def _rows(work: Callable[[], Iterable[tuple[int, bytes]]]) -> Iterator[pa.RecordBatch]:
    for sent in or_failure(work):
        yield _row(0, sent.packed(), failed=True) if isinstance(sent, Failure) else _row(*sent)


def _shuffle(
    sent: DataFrame, shards: int, work: Callable[[int, Frames], Iterable[tuple[int, bytes]]]
) -> DataFrame:
    def run_shard(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        shard, blocks = 0, []
        for batch in batches:
            for number, failed, buffer in zip(*batch.columns, strict=True):
                if failed.as_py():  # passed on to the driver, which then uses no result of this job
                    yield _row(0, buffer.as_py(), failed=True)
                else:
                    shard = number.as_py()
                    blocks.append(_unpack(buffer.as_buffer()))
        if blocks:
            frames = join_blocks(blocks.pop(0) for _ in range(len(blocks)))
            yield from _rows(partial(work, shard, frames))

    return sent.repartitionById(shards, "shard").mapInArrow(run_shard, _ROW)


def _packed(blocks: Iterable[ShuffleBlock]) -> Iterator[tuple[int, bytes]]:
    for shard, frames in blocks:
        # In slices, since the JVM holds each buffer whole. A shuffle keeps the order of one task's rows.
        for start in range(0, max(1, *(frame.height for frame in frames.values())), BUFFER_ROWS):
            slices = {name: frame.slice(start, BUFFER_ROWS) for name, frame in frames.items()}
            yield (
                shard,
                pickle.dumps({name: rows.write_ipc_stream(None).getvalue() for name, rows in slices.items()}),
            )


def _unpack(buffer: bytes) -> Frames:
    return {name: pl.read_ipc_stream(io.BytesIO(packed)) for name, packed in pickle.loads(buffer).items()}


def _collect(results: DataFrame) -> list[Any]:
    with spark_faults():
        return raise_failures([pickle.loads(row.buffer) for row in results.collect()])
