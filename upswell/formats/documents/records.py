"""Splits JSON into the texts of its records, undecoded: JSON Lines, an array, or loose objects."""

from collections.abc import Iterator
from tempfile import NamedTemporaryFile

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from upswell.formats.files import MAX_LINE_BYTES, whole_lines
from upswell.formats.rows import Unreadable

BATCH_ITEMS = 20_480
# The texts of some records, and where each is in its file.
Records = tuple[pl.Series, np.ndarray]


def json_lines(blocks: Iterator[bytes]) -> Iterator[Records]:
    first = 1
    for block in whole_lines(blocks):
        data = np.frombuffer(block, np.uint8)
        offsets = np.concatenate([[0], np.flatnonzero(data == ord("\n")) + 1])
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block)]
        lines = pl.Series(pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers))
        filled = np.ones(len(lines), bool)
        if len(odd := np.flatnonzero(data[offsets[:-1]] != ord("{"))):
            filled[odd] = [bool(line.strip(b" \t\r\n\x1a")) for line in lines.gather(odd)]
            lines = lines.filter(filled)
        yield lines, np.flatnonzero(filled) + first
        first += len(filled)


def json_items(blocks: Iterator[bytes], is_array: bool) -> Iterator[Records]:
    """The elements of an array of any size, or objects that are spread over lines."""
    with NamedTemporaryFile(prefix="upswell-") as copy, duckdb.connect(config={"threads": 1}) as database:
        copy.writelines(blocks)
        copy.flush()
        first = 1
        try:
            items = database.sql(
                "SELECT encode(json) FROM read_json_objects(?, format = ?, maximum_object_size = ?)",
                params=[copy.name, "array" if is_array else "unstructured", MAX_LINE_BYTES],
            )
            for batch in items.to_arrow_reader(BATCH_ITEMS):
                yield pl.Series(batch.column(0)), np.arange(first, first + len(batch))
                first += len(batch)
        except (duckdb.Error, OSError) as error:
            cause = str(error).replace(f' in file "{copy.name}"', "").partition("Error: ")[2]
            raise Unreadable(f"not valid JSON. {cause.splitlines()[0] if cause else error}") from None
