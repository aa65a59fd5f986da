"""The Delta catalog, with file-level access: Spark's tasks read and write Parquet, and one process commits.

In memory a time is Unix milliseconds, a day is days since 1970 and a hash is unsigned. On disk they are
Delta's timestamp, date and long.
"""

import json
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import polars as pl
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction
from pyarrow import fs

from upswell.core.errors import UpswellError
from upswell.settings import Settings
from upswell.storage.files import open_filesystem, storage_options
from upswell.storage.packing import require_format

TABLE_FORMAT = 1
FORMAT_PROPERTY = "upswell.format"
APPLICATION = "upswell"
# A reader may still be at work on a file that has been replaced.
KEEP_REPLACED_HOURS = 24
ROW_GROUP = 65_536

TIME, DAY, HASH = pa.timestamp("us", "UTC"), pa.date32(), pa.uint64()
_INSTANT = pl.Datetime("us", "UTC")
LOWEST, HIGHEST = -(2**63), 2**63 - 1


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, pa.DataType]
    order: str  # each file states its lowest and highest value of this column
    partitions: tuple[str, ...] = ()
    properties: tuple[tuple[str, str], ...] = ()
    compressed: bool = True

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({name: pa.int64() if kind == HASH else kind for name, kind in self.columns.items()})

    def to_disk(self, name: str, value: pl.Expr) -> pl.Expr:
        if self.columns[name] == TIME:
            return (value.cast(pl.Int64) * 1000).cast(_INSTANT)
        if self.columns[name] == HASH:
            return value.reinterpret(signed=True)
        return value.cast(pl.DataFrame(self.schema.empty_table()).schema[name])

    def from_disk(self, name: str, value: pl.Expr) -> pl.Expr:
        if self.columns[name] == TIME:
            return value.dt.epoch("ms")
        if self.columns[name] == HASH:
            return value.reinterpret(signed=False)
        return value.cast(pl.Int64) if self.columns[name] == DAY else value


class DataFile(NamedTuple):
    path: str  # within its table
    rows: int
    size: int
    low: int
    high: int


class DeltaCatalog:
    """The tables under `settings.data`. It holds no connection and no secret, so tasks can take it along."""

    def __init__(self, settings: Settings) -> None:
        self.url = settings.data
        self._endpoint = settings.s3_endpoint

    def filesystem(self) -> tuple[fs.FileSystem, str]:
        return open_filesystem(self.url, self._endpoint)

    def location(self, table: Table) -> str:
        return f"{self.url}/{table.name}"

    def find(self, table: Table) -> DeltaTable | None:
        try:
            found = DeltaTable(self.location(table), storage_options=storage_options(self._endpoint))
        except TableNotFoundError:
            return None
        version = int(found.metadata().configuration.get(FORMAT_PROPERTY, TABLE_FORMAT))
        require_format(f"The Delta table {self.location(table)}", version, TABLE_FORMAT)
        # With deletion vectors or column mapping, a table's rows are no longer just those of its files.
        if (protocol := found.protocol()).min_reader_version > 1:
            raise UpswellError(
                f"The Delta table {self.location(table)} uses "
                f"{', '.join(protocol.reader_features or ['columnMapping'])}, which Upswell can't read. "
                "Drop the feature, or restore the table to a version before it was turned on."
            )
        return found

    def open(self, table: Table) -> DeltaTable:
        """Creates the table if it is missing."""
        self.filesystem()
        return self.find(table) or DeltaTable.create(
            self.location(table),
            table.schema,
            mode="ignore",
            partition_by=list(table.partitions),
            configuration={
                FORMAT_PROPERTY: str(TABLE_FORMAT),
                "delta.deletedFileRetentionDuration": f"interval {KEEP_REPLACED_HOURS} hours",
                "delta.logRetentionDuration": f"interval {KEEP_REPLACED_HOURS} hours",
                **dict(table.properties),
            },
            storage_options=storage_options(self._endpoint),
            raise_if_key_not_exists=False,
        )

    def listing(self, table: Table, *columns: str) -> pl.DataFrame:
        """A row per file: path, rows, size, its partition, and `low_` and `high_` for each of `columns`."""
        found = self.find(table)
        actions = pl.DataFrame(found.get_add_actions(flatten=True)) if found else pl.DataFrame()
        if actions.is_empty():
            numbers = ["rows", "size", *(f"{end}_{name}" for name in columns for end in ("low", "high"))]
            names = dict.fromkeys(["path", *table.partitions], pl.String)
            return pl.DataFrame(schema=names | dict.fromkeys(numbers, pl.Int64))
        return actions.select(
            "path",
            *(pl.col(f"partition.{name}").alias(name) for name in table.partitions),
            *(
                table.from_disk(name, pl.col(f"{bound}.{name}")).fill_null(unknown).alias(f"{end}_{name}")
                for name in columns
                for end, bound, unknown in (("low", "min", LOWEST), ("high", "max", HIGHEST))
            ),
            rows="num_records",
            size="size_bytes",
        )

    def files(self, table: Table, low: int = LOWEST, high: int = HIGHEST) -> list[DataFile]:
        """Those that may hold rows whose `table.order` is within [low, high]."""
        bounds = f"low_{table.order}", f"high_{table.order}"
        rows = self.listing(table, table.order).select("path", "rows", "size", *bounds).sort(*bounds, "path")
        return overlapping([DataFile(*row) for row in rows.iter_rows()], low, high)

    def read(
        self,
        table: Table,
        files: Sequence[DataFile],
        low: int = LOWEST,
        high: int = HIGHEST,
        columns: Iterable[str] | None = None,
        where: pl.Expr | None = None,
    ) -> pl.DataFrame:
        """The rows whose `table.order` is within [low, high]. `where` sees the values as they are on disk."""
        rows = pl.DataFrame(table.schema.empty_table()).lazy()
        if files := overlapping(files, low, high):
            urls = [f"{self.location(table)}/{unquote(file.path)}" for file in files]
            options = storage_options(self._endpoint)
            rows = pl.scan_parquet(urls, storage_options=options, glob=False, hive_partitioning=False)
        if any(file.low < low for file in files):
            rows = rows.filter(pl.col(table.order) >= table.to_disk(table.order, pl.lit(low)))
        if any(file.high > high for file in files):
            rows = rows.filter(pl.col(table.order) <= table.to_disk(table.order, pl.lit(high)))
        if where is not None:
            rows = rows.filter(where)
        chosen = [table.from_disk(name, pl.col(name)) for name in columns or table.columns]
        return rows.select(chosen).collect(engine="in-memory")

    def write(self, table: Table, rows: pl.DataFrame) -> list[DataFile]:
        """One file, or none if there are no rows. It is no part of the table until it is committed."""
        if rows.is_empty():
            return []
        system, root = self.filesystem()
        name = f"{uuid.uuid4().hex}.parquet"
        stored = rows.select(table.to_disk(column, pl.col(column)) for column in table.columns)
        with system.open_output_stream(f"{root}/{table.name}/{name}", compression=None) as stream:
            stored.write_parquet(
                stream, compression="snappy" if table.compressed else "uncompressed", row_group_size=ROW_GROUP
            )
            size = stream.tell()
        order = rows[table.order].to_numpy()
        return [DataFile(name, rows.height, size, int(order.min()), int(order.max()))]

    def commit(
        self,
        table: Table,
        added: Iterable[DataFile],
        removed: Iterable[DataFile] = (),
        sequence: int | None = None,
        data_change: bool = True,
    ) -> None:
        """Atomic. Does nothing if the table has had this `sequence` already."""
        found = self.open(table)
        if sequence is not None and (found.transaction_version(APPLICATION) or 0) >= sequence:
            return
        now = time.time_ns() // 1_000_000
        actions: list[Any] = [
            *(AddAction(file.path, file.size, {}, now, data_change, _stats(table, file)) for file in added),
            *(RemoveAction(file.path, data_change, now, file.size, {}) for file in removed),
        ]
        marks = None if sequence is None else [Transaction(APPLICATION, sequence)]
        found.create_write_transaction(
            actions, "append", table.schema, commit_properties=CommitProperties(app_transactions=marks)
        )

    def append(self, table: Table, rows: pl.DataFrame) -> None:
        self.open(table)
        self.commit(table, self.write(table, rows))


def overlapping(files: Iterable[DataFile], low: int, high: int) -> list[DataFile]:
    return [file for file in files if file.high >= low and file.low <= high]


def _stats(table: Table, file: DataFile) -> str:
    def shown(value: int) -> dict[str, int | str]:
        if table.columns[table.order] == TIME:
            return {table.order: f"{np.datetime64(value, 'ms')}Z"}
        return {table.order: str(np.datetime64(value, "D")) if table.columns[table.order] == DAY else value}

    bounds = {"minValues": shown(file.low), "maxValues": shown(file.high), "nullCount": {table.order: 0}}
    return json.dumps({"numRecords": file.rows, **bounds})
