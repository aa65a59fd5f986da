"""Vectorised string operations on Arrow's offset and data buffers, which they never change."""

from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.hashing import hashed

TEXT = pa.large_string()


def as_arrow(texts: pl.Series) -> pa.Array:
    """With nothing under its nulls, where Polars may leave an old value."""
    array = texts.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    return array.take(pl.Series(np.arange(len(array))).to_arrow()) if array.null_count else array


def layout(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and bytes: value i is `data[offsets[i]:offsets[i + 1]]`."""
    if not len(texts):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(texts) + 1, texts.offset * 8)
    content = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
    return (bounds - bounds[0] if bounds[0] else bounds), content


def rows_holding(offsets: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """The values that hold a marked byte."""
    if not marked.any():
        return np.zeros(0, np.int64)
    filled = np.flatnonzero(np.diff(offsets))
    return filled[np.logical_or.reduceat(marked, offsets[filled])]


def nulls(rows: int, dtype: type[pl.DataType]) -> pl.Series:
    return _null(dtype).new_from_index(0, rows)


@cache
def _null(dtype: type[pl.DataType]) -> pl.Series:
    return pl.Series([None], dtype=dtype)


def hashes(texts: pl.Series) -> np.ndarray:
    """0 for a null."""
    return texts.to_frame("text").select(_HASHED).to_series().to_numpy()


_HASHED = hashed(pl.col("text")).fill_null(0)
