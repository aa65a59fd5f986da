"""The index of post ids: sorted runs with size-tiered compaction, as in an LSM tree.

A look-up's cost follows the number of ids, and hardly the history's. On a local disk, files are searched in
place.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from math import log
from urllib.parse import unquote

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from pyarrow import fs

from batch_layer.tables import POST_IDS
from upswell.storage.delta.catalog import ROW_GROUP, DataFile, DeltaCatalog, overlapping

# Searching for an id costs as much as reading this many.
SEARCH_COST = 32
# Layers of one size that are merged into one of the next.
LAYERS = 4
IDS = 2**64
# One page's header and null marks take fewer bytes than this.
PAGE_OVERHEAD = 80
# Four standard deviations of an id's place in a full row group.
NEAR = 512
Group = tuple[int, int, int, int]  # its first id's byte, its number of ids, the lowest and the highest
Stretch = tuple[int, int]  # of ids, with both ends


def look_up(catalog: DeltaCatalog, files: list[DataFile], ids: np.ndarray) -> pl.DataFrame:
    """The rows of `post_ids` for these ids."""
    found = [catalog.read(POST_IDS, [])]
    if not files or not len(ids):
        return found[0]
    wanted = np.sort(ids)
    for file in overlapping(files, int(wanted[0]), int(wanted[-1])):
        near = wanted[np.searchsorted(wanted, file.low) : np.searchsorted(wanted, file.high, "right")]
        if len(near) and len(hits := near[_held(catalog, file, near)]):
            chosen = pl.col("post").is_in(pl.Series(hits).implode())
            found.append(catalog.read(POST_IDS, [file], int(hits[0]), int(hits[-1]), where=chosen))
    return pl.concat(found)


def merges(files: list[DataFile], file_rows: int) -> Iterator[tuple[list[DataFile], list[Stretch]]]:
    """Files that lie on top of each other, and the stretches that should replace them with a file each.

    Ids are hashes, so a file's density tells the size of its layer. Only layers of like size are merged: an
    id is written again once each time that its layer grows fourfold.
    """
    by_size: dict[int, list[DataFile]] = defaultdict(list)
    for file in files:
        by_size[int(log(file.rows / _share(file), LAYERS))].append(file)
    for alike in by_size.values():
        if sum(map(_share, alike)) > LAYERS - 0.5:
            parts = -(-sum(file.rows for file in alike) // file_rows)
            edges = [IDS * part // parts - IDS // 2 for part in range(parts + 1)]
            yield alike, [(low, end - 1) for low, end in pairwise(edges)]


def _share(file: DataFile) -> float:
    return (file.high - file.low + 1) / IDS


def _held(catalog: DeltaCatalog, file: DataFile, ids: np.ndarray) -> np.ndarray:
    """Marks those of the sorted ids that the file holds. They are within its bounds."""
    system, root = catalog.filesystem()
    marks = np.zeros(len(ids), bool)
    between = file.rows * (int(ids[-1]) - int(ids[0]) + 1) / IDS / _share(file)
    done = 0
    if isinstance(system, fs.LocalFileSystem) and len(ids) * SEARCH_COST < max(between, ROW_GROUP):
        path = f"{root}/{POST_IDS.name}/{unquote(file.path)}"
        mapped = np.memmap(path, np.uint8, "r")
        at_byte = np.ndarray(len(mapped) - 7, "<i8", mapped, strides=[1])
        if groups := list(_bare_groups(path, at_byte)):
            done = int(np.searchsorted(ids, groups[-1][-1], "right"))
            marks[:done] = _search(at_byte, groups, ids[:done])
    if len(rest := ids[done:]):
        held = catalog.read(POST_IDS, [file], int(rest[0]), int(rest[-1]), ["post"])["post"].to_numpy()
        marks[done:] = held.take(np.searchsorted(held, rest), mode="clip") == rest if len(held) else False
    return marks


def _bare_groups(path: str, at_byte: np.ndarray) -> Iterator[Group]:
    """The first row groups, while each one's ids lie in the file as an array.

    Those of a compressed file don't, nor those of a very short last group.
    """
    layout = pq.read_metadata(path)
    for number in range(layout.num_row_groups):
        chunk = layout.row_group(number).column(0)
        size, bounds = chunk.num_values, chunk.statistics
        overhead = chunk.total_compressed_size - 8 * size
        plain = chunk.compression == "UNCOMPRESSED" and set(chunk.encodings) <= {"PLAIN", "RLE"}
        if not (plain and bounds and 0 < overhead < PAGE_OVERHEAD):
            return
        start = chunk.data_page_offset + overhead
        if (at_byte[start], at_byte[start + 8 * (size - 1)]) != (bounds.min, bounds.max):
            return
        yield start, size, bounds.min, bounds.max


def _search(at_byte: np.ndarray, groups: list[Group], ids: np.ndarray) -> np.ndarray:
    starts, sizes, lowest, highest = np.array(groups).T
    group = np.searchsorted(highest, ids)
    start, low, high = starts[group], np.zeros(len(ids), np.int64), sizes[group] - 1
    # A binary search, whose first two cuts lie around the place where an even spread would put the id.
    first = lowest[group].astype(float)
    guess = (np.clip((ids - first) / np.maximum(highest[group] - first, 1), 0, 1) * high).astype(np.int64)
    cuts = [guess - NEAR, guess + NEAR]
    while (low < high).any():
        cut = np.clip(cuts.pop(), low, high) if cuts else (low + high) // 2
        below = at_byte[start + 8 * cut] < ids
        low, high = np.where(below, cut + 1, low), np.where(below, high, cut)
    return at_byte[start + 8 * low] == ids
