"""The Delta catalog, with file-level access: tasks read and write Parquet, and one process commits."""

import json
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import unquote

import numpy as np
import polars as pl
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import CommitFailedError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction
from pyarrow import fs

from upswell.core.errors import Superseded, UpswellError
from upswell.settings import Settings
from upswell.storage.delta.table import HIGHEST, LOWEST, TABLE_FORMAT, TIME, DataFile, Table
from upswell.storage.files import open_filesystem, storage_options
from upswell.storage.packing import require_format

FORMAT_PROPERTY = "upswell.format"
APPLICATION = "upswell"
# A reader may still be at work on a file that has been replaced.
KEEP_REPLACED_HOURS = 24
ROW_GROUP = 65_536


class DeltaCatalog:
    """The tables under `settings.data`. It holds no connection and no secret, so tasks can take it along."""

    def __init__(self, settings: Settings, sole_writer: bool = False) -> None:
        """The `sole_writer` of batch's tables reads each one's log only once between its own commits."""
        self.url, self.endpoint = settings.data, settings.s3_endpoint
        self._snapshots: dict[str, DeltaTable] | None = {} if sole_writer else None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_snapshots": None}

    def filesystem(self) -> tuple[fs.FileSystem, str]:
        return open_filesystem(self.url, self.endpoint)

    def location(self, table: Table) -> str:
        return f"{self.url}/{table.name}"

    def find(self, table: Table) -> DeltaTable | None:
        if self._snapshots and table.name in self._snapshots:
            return self._snapshots[table.name]
        try:
            found = DeltaTable(self.location(table), storage_options=storage_options(self.endpoint))
        except TableNotFoundError:
            return None
        require_format(f"The Delta table {self.location(table)}", format_of(found), TABLE_FORMAT)
        # With deletion vectors or column mapping, a table's rows are no longer just those of its files.
        if (protocol := found.protocol()).min_reader_version > 1:
            raise UpswellError(
                f"The Delta table {self.location(table)} uses "
                f"{', '.join(protocol.reader_features or ['columnMapping'])}, which Upswell can't read. "
                "Drop the feature, or restore the table to a version before it was turned on."
            )
        if self._snapshots is not None and table.format > 1:
            self._snapshots[table.name] = found
        return found

    def open(self, table: Table) -> DeltaTable:
        """Creates the table if it is missing."""
        self.filesystem()
        return self.find(table) or self._create(table, "ignore")

    def is_current(self, table: Table) -> bool:
        return format_of(self.open(table)) >= table.format

    def upgrade(self, table: Table) -> None:
        """Gives a table of an older format today's columns and partitions, with no rows."""
        if not self.is_current(table):
            (self._snapshots or {}).pop(table.name, None)  # a later run may have done it meanwhile
            if not self.is_current(table):
                self._create(table, "overwrite")

    def describe(self, table: Table) -> None:
        """Adds the descriptions to a table that was made without them."""
        found = self.open(table)
        if not found.metadata().description:
            for name, column in table.described.items():
                found.alter.set_column_metadata(name, {"comment": column.description})
            found.alter.set_table_description(table.description)

    def _create(self, table: Table, mode: Literal["ignore", "overwrite"]) -> DeltaTable:
        (self._snapshots or {}).pop(table.name, None)
        return DeltaTable.create(
            self.location(table),
            table.schema,
            mode=mode,
            partition_by=["day"] if table.by_day else list(table.partitions),
            description=table.description,
            configuration={
                FORMAT_PROPERTY: str(table.format),
                "delta.deletedFileRetentionDuration": f"interval {KEEP_REPLACED_HOURS} hours",
                "delta.logRetentionDuration": f"interval {KEEP_REPLACED_HOURS} hours",
                **dict(table.properties),
            },
            storage_options=storage_options(self.endpoint),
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
                table.from_disk(name, pl.coalesce(f"^(partition|{bound})\\.{name}$"))
                .alias(name)
                .fill_null(unknown)
                .alias(f"{end}_{name}")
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
        rows = table.empty.lazy()
        if files := overlapping(files, low, high):
            urls = [f"{self.location(table)}/{unquote(file.path)}" for file in files]
            options = storage_options(self.endpoint)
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
        """A file for each day, or one in all. They are no part of the table until they are committed."""
        if rows.is_empty():
            return []
        rows, order = rows.select(*table.columns), rows[table.order].to_numpy()
        parts = [rows]
        if table.by_day and table.day_of(order.min()) != table.day_of(order.max()):
            parts = rows.with_columns(_day=table.day_of(order)).partition_by("_day", include_key=False)
        return [self._write_file(table, part) for part in parts]

    def _write_file(self, table: Table, rows: pl.DataFrame) -> DataFile:
        order = rows[table.order].to_numpy()
        low, high = int(order.min()), int(order.max())
        folder = "".join(f"{name}={value}/" for name, value in _partition(table, low).items())
        name = f"{folder}{uuid.uuid4().hex}.parquet"
        stored = rows.select(table.to_disk(column, pl.col(column)) for column in table.columns)
        with self.output(f"{table.name}/{name}") as stream:
            stored.write_parquet(stream, compression="snappy", row_group_size=ROW_GROUP)
            return DataFile(name, rows.height, stream.tell(), low, high)

    def output(self, path: str) -> pa.NativeFile:
        system, root = self.filesystem()
        if isinstance(system, fs.LocalFileSystem):
            system.create_dir(f"{root}/{path}".rpartition("/")[0])
        return system.open_output_stream(f"{root}/{path}", compression=None)

    def remove(self, paths: Iterable[str]) -> int:
        """Deletes files, by their paths under the catalog. Returns how many there were."""
        (system, root), removed = self.filesystem(), 0
        for path in paths:
            with suppress(FileNotFoundError):
                system.delete_file(f"{root}/{path}")
                removed += 1
        return removed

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
            *(
                AddAction(
                    file.path, file.size, _partition(table, file.low), now, data_change, _stats(table, file)
                )
                for file in added
            ),
            *(
                RemoveAction(file.path, data_change, now, file.size, _partition(table, file.low))
                for file in removed
            ),
        ]
        marks = None if sequence is None else [Transaction(APPLICATION, sequence)]
        (self._snapshots or {}).pop(table.name, None)
        try:
            # Delta refuses this if another writer has committed a sequence since `found` was read.
            found.create_write_transaction(
                actions,
                "append",
                table.schema,
                partition_by=["day"] * table.by_day or None,
                commit_properties=CommitProperties(app_transactions=marks),
            )
        except CommitFailedError as error:
            raise Superseded(f"Another writer changed {self.location(table)} first: {error}") from None

    def append(self, table: Table, rows: pl.DataFrame) -> None:
        self.open(table)
        self.commit(table, self.write(table, rows))


def format_of(table: DeltaTable) -> int:
    return int(table.metadata().configuration.get(FORMAT_PROPERTY, 1))


def _partition(table: Table, value: int) -> dict[str, Any]:
    return {"day": str(np.datetime64(table.day_of(value), "D"))} if table.by_day else {}


def overlapping(files: Iterable[DataFile], low: int, high: int) -> list[DataFile]:
    return [file for file in files if file.high >= low and file.low <= high]


def _stats(table: Table, file: DataFile) -> str:
    if table.by_day and table.order == "day":
        return json.dumps({"numRecords": file.rows})

    def shown(value: int) -> dict[str, int | str]:
        return {
            table.order: f"{np.datetime64(value, 'ms')}Z" if table.columns[table.order] == TIME else value
        }

    bounds = {"minValues": shown(file.low), "maxValues": shown(file.high), "nullCount": {table.order: 0}}
    return json.dumps({"numRecords": file.rows, **bounds})
