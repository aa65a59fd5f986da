"""Reads Parquet a batch of rows at a time, with nested fields as columns and every value as text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from upswell.formats.rows import PendingRows, ReadOptions, Unreadable
from upswell.formats.tables.table import Table

BATCH_ROWS = 100_000


def read_parquet(source: str, file: Any, options: ReadOptions) -> Iterator[PendingRows]:
    try:
        parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        table, first = None, 1
        for batch in parquet.iter_batches(BATCH_ROWS, use_threads=False):
            flat = pa.Table.from_batches([batch]).flatten().flatten()
            texts = (_as_text(pl.Series(name, flat[n])) for n, name in enumerate(flat.column_names))
            cells = pl.DataFrame([text for text in texts if text is not None])
            table = table or Table(source, cells.columns, options)
            yield table.pending(cells, np.arange(first, first + len(cells)), "row")
            first += len(cells)
    except (pa.ArrowException, OSError) as error:
        raise Unreadable(f"the Parquet file is damaged: {error}") from None


def _as_text(column: pl.Series) -> pl.Series | None:
    """None for a column that no field could be in."""
    if isinstance(column.dtype, pl.List | pl.Array):
        inner = column.dtype.inner
        if isinstance(inner, pl.Struct):
            name = next((field.name for field in inner.fields if field.name in ("tag", "text", "name")), None)
            return None if name is None else _as_text(column.list.eval(pl.element().struct.field(name)))
        return None if inner.is_nested() or inner == pl.Binary else column.cast(pl.List(pl.String))
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        return column.dt.convert_time_zone("UTC").cast(pl.String)
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        return None
