"""Reads archived messages by offset."""

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from batch_layer.tables import MESSAGES
from upswell.storage.delta.catalog import DeltaCatalog

PARSED_AT_ONCE = 65_536


@dataclass(frozen=True)
class Unread:
    """The messages of one archived file whose offsets are in [start, end)."""

    path: str
    rows: int  # at most
    topic: str
    log: str
    partition: str
    start: int
    end: int


def read_messages(catalog: DeltaCatalog, part: Unread) -> Iterator[pl.DataFrame]:
    """Offset, received and value, a bounded number at a time."""
    system, root = catalog.filesystem()
    path = f"{root}/{MESSAGES.name}/{unquote(part.path)}"
    with pq.ParquetFile(path, filesystem=system, binary_type=pa.binary_view()) as file:
        bounds = [
            file.metadata.row_group(n).column(file.schema.names.index("offset")).statistics
            for n in range(file.num_row_groups)
        ]
        groups = [n for n, at in enumerate(bounds) if not at or (at.max >= part.start and at.min < part.end)]
        for batch in file.iter_batches(
            PARSED_AT_ONCE, groups, columns=["offset", "received", "value"], use_threads=False
        ):
            rows = pl.DataFrame(batch).filter(pl.col("offset").is_between(part.start, part.end, "left"))
            if rows.height:
                yield rows.with_columns(pl.col("received").dt.epoch("ms"))
