"""A table's definition: its columns with their descriptions, its partitions, and its types in memory.

In memory a time is Unix milliseconds, a day is days since 1970 and a hash is unsigned. On disk they are
Delta's timestamp, date and long.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from upswell.core import windows

TABLE_FORMAT = 2
TIME, DAY, HASH = pa.timestamp("us", "UTC"), pa.date32(), pa.uint64()
_INSTANT = pl.Datetime("us", "UTC")
LOWEST, HIGHEST = -(2**63), 2**63 - 1


class Column(NamedTuple):
    kind: pa.DataType
    description: str = ""


UTC_DAY = Column(DAY, "The day in UTC, by which the table is partitioned.")


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    fields: dict[str, Column]
    order: str  # each file states its lowest and highest value of this column
    by_day: bool = False  # partitioned by the day of `order`
    partitions: tuple[str, ...] = ()  # of a table that Spark writes
    properties: tuple[tuple[str, str], ...] = ()
    format: int = TABLE_FORMAT

    @cached_property
    def columns(self) -> dict[str, pa.DataType]:
        return {name: column.kind for name, column in self.fields.items()}

    @property
    def described(self) -> dict[str, Column]:
        """The columns that a reader of the Delta table sees."""
        return self.fields | {"day": UTC_DAY} if self.by_day and "day" not in self.fields else self.fields

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(
            pa.field(name, pa.int64() if kind == HASH else kind, metadata={"comment": description})
            for name, (kind, description) in self.described.items()
        )

    @cached_property
    def empty(self) -> pl.DataFrame:
        """As on disk."""
        return pl.DataFrame(self.schema.empty_table())

    def day_of(self, value: Any) -> Any:
        return value if self.columns[self.order] == DAY else value // windows.DAY

    def to_disk(self, name: str, value: pl.Expr) -> pl.Expr:
        if self.columns[name] == TIME:
            return (value.cast(pl.Int64) * 1000).cast(_INSTANT)
        if self.columns[name] == HASH:
            return value.reinterpret(signed=True)
        return value.cast(self.empty.schema[name])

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
