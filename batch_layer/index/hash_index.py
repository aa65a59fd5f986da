"""Static hash tables with blocked Bloom filters, in layers with size-tiered compaction, as in an LSM tree.

A file is a directory and then fixed-width records in order of `key`, a hash. The directory has an entry for
about every four records: where its bucket starts, and a one-word Bloom filter. A look-up reads one entry in
each layer, and a bucket only if the filter lets the key pass. It reads byte ranges, on a disk as on S3.

A file may also know the ranges of its keys' ordinals. Where post ids rise with time, a new one is above the
range of every older file, and nothing is read for it.
"""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import log

import numpy as np
import polars as pl

from batch_layer.runtime.private_files import IndexFile
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.files import read_ranges

KEYS = 2**64
ENTRY = np.dtype([("start", "<u4"), ("filter", "<u8")])
BUCKET_ROWS = 4
FILTER_BITS = 5
# Ranges of a file are joined until their requests cost no more than reading all of it, or are this few.
REQUEST_BYTES, FEW_REQUESTS = 65_536, 64
LAYERS = 4  # of one size, that are merged into one of the next
SMALLEST_LAYER = 4_096
FILE_ROWS = 4_000_000
Stretch = tuple[int, int]  # of keys, with both ends
EVERY_KEY = 0, KEYS - 1
Ranges = list[tuple[int, int]]
_MAGNITUDES = 10 ** np.arange(19)


@dataclass(frozen=True)
class HashIndex:
    name: str
    record: np.dtype

    def write(
        self, catalog: DeltaCatalog, rows: pl.DataFrame, keys: Stretch, ordinals: Ranges | None = None
    ) -> list[IndexFile]:
        if rows.is_empty():
            return []
        order, records = np.argsort(rows["key"].to_numpy()), np.empty(rows.height, self.record)
        for name in self.record.names or ():
            records[name] = rows[name].to_numpy()[order]
        file = IndexFile(uuid.uuid4().hex, rows.height, *keys, ordinals)
        ordered = np.ascontiguousarray(records["key"])
        sizes = np.bincount(_buckets(file, ordered), minlength=_entries(file))
        directory = np.zeros(_entries(file) + 1, ENTRY)
        directory["start"][1:] = sizes.cumsum()
        used = np.flatnonzero(sizes)
        directory["filter"][used] = np.bitwise_or.reduceat(_masks(ordered), directory["start"][used])
        with catalog.output(f"{self.name}/{file.path}") as stream:
            for part in (directory, records):
                stream.write(part.view(np.uint8).data)
        return [file]

    def look_up(
        self,
        catalog: DeltaCatalog,
        files: Sequence[IndexFile],
        keys: np.ndarray,
        ordinals: np.ndarray | None = None,
    ) -> pl.DataFrame:
        """Every record of these keys."""
        found = [np.empty(0, self.record)]
        if files:
            keys, firsts = np.unique(keys, return_index=True)
            ordinals = None if ordinals is None else ordinals[firsts]
        for file in files:
            within = slice(
                keys.searchsorted(np.uint64(file.low)), keys.searchsorted(np.uint64(file.high), "right")
            )
            wanted = keys[within]
            if ordinals is not None and file.ordinals is not None:
                edges = np.array([(low, high + 1) for low, high in file.ordinals], np.uint64).ravel()
                wanted = wanted[edges.searchsorted(ordinals[within].astype(np.uint64), "right") % 2 == 1]
            if len(wanted):
                found.append(self._probe(catalog, file, wanted))
        return self._frame(found)

    def read(self, catalog: DeltaCatalog, file: IndexFile) -> pl.DataFrame:
        return self._frame([self._items(catalog, file, self.record, np.array([0]), np.array([file.rows]))[0]])

    def merge(self, catalog: DeltaCatalog, files: Sequence[IndexFile], keys: Stretch) -> list[IndexFile]:
        """One file, of what these files hold in a stretch of keys."""
        found = [np.empty(0, self.record)]
        for file in files:
            if (low := max(file.low, keys[0])) <= (high := min(file.high, keys[1])):
                edges = _buckets(file, np.array([low, high], np.uint64))
                entries, at = self._items(catalog, file, ENTRY, edges, edges + 2)
                starts = entries["start"].astype(np.int64)
                records, _ = self._items(catalog, file, self.record, starts[at[:1]], starts[at[1:] + 1])
                found.append(records[(records["key"] >= low) & (records["key"] <= high)])
        unknown = any(file.ordinals is None for file in files)
        ends = [end for file in files for pair in file.ordinals or () for end in pair]
        return self.write(catalog, self._frame(found), keys, None if unknown else ranges_of(np.array(ends)))

    def _probe(self, catalog: DeltaCatalog, file: IndexFile, keys: np.ndarray) -> np.ndarray:
        buckets, masks = _buckets(file, keys), _masks(keys)
        entries, at = self._items(catalog, file, ENTRY, buckets, buckets + 2)
        passed = entries["filter"][at] & masks == masks
        if not passed.any():
            return np.empty(0, self.record)
        starts, keys, at = entries["start"].astype(np.int64), keys[passed], at[passed]
        records, _ = self._items(catalog, file, self.record, starts[at], starts[at + 1])
        return records[keys.take(keys.searchsorted(records["key"]), mode="clip") == records["key"]]

    def _items(
        self, catalog: DeltaCatalog, file: IndexFile, kind: np.dtype, starts: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Entries or records that cover these ascending ranges, and where among them each range starts."""
        base, size = (
            (0, _entries(file)) if kind is ENTRY else ((_entries(file) + 1) * ENTRY.itemsize, file.rows)
        )
        gaps = starts[1:] - ends[:-1]
        cuts = np.flatnonzero(gaps > 0)
        if len(cuts) > (most := max(FEW_REQUESTS, size * kind.itemsize // REQUEST_BYTES)):
            cuts = np.sort(cuts[np.argpartition(gaps[cuts], -most)[-most:]])
        first, last = starts[np.append(0, cuts + 1)], ends[np.append(cuts, len(ends) - 1)]
        run = np.searchsorted(cuts, np.arange(len(starts)))
        at = ((last - first).cumsum() - last)[run] + starts
        if not (last - first).sum():
            return np.empty(0, kind), at
        places = ((base + edges * kind.itemsize).tolist() for edges in (first, last))
        content = read_ranges(catalog.url, catalog.endpoint, f"{self.name}/{file.path}", *places)
        return np.frombuffer(content, kind), at

    def _frame(self, parts: list[np.ndarray]) -> pl.DataFrame:
        names = self.record.names or ()
        return pl.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in names})


def ranges_of(ordinals: np.ndarray) -> Ranges | None:
    """One for each number of digits, so that one source's long ids don't hide another's short ones."""
    if (ordinals < 0).any():
        return None
    digits = _MAGNITUDES.searchsorted(ordinals, "right")
    groups = (ordinals[digits == size] for size in np.flatnonzero(np.bincount(digits)))
    return [(int(group.min()), int(group.max())) for group in groups]


def merges(files: list[IndexFile]) -> Iterator[tuple[list[IndexFile], list[Stretch]]]:
    """Files that lie on top of each other, and the stretches that should replace them with a file each.

    Keys are hashes, so a file's density tells the size of its layer. Only layers of like size are merged: a
    record is written again once each time that its layer grows fourfold.
    """
    by_size: dict[int, list[IndexFile]] = defaultdict(list)
    for file in files:
        by_size[int(log(max(file.rows / _share(file), SMALLEST_LAYER), LAYERS))].append(file)
    for alike in by_size.values():
        if sum(_share(file) for file in alike) > LAYERS - 0.5:
            parts = -(-sum(file.rows for file in alike) // FILE_ROWS)
            yield (
                alike,
                [(low, end - 1) for low, end in pairwise(KEYS * n // parts for n in range(parts + 1))],
            )


def _entries(file: IndexFile) -> int:
    return file.rows // BUCKET_ROWS + 1


def _buckets(file: IndexFile, keys: np.ndarray) -> np.ndarray:
    width = min((file.high - file.low) // _entries(file) + 1, KEYS - 1)
    return np.minimum((keys - np.uint64(file.low)) // np.uint64(width), _entries(file) - 1).astype(np.int64)


def _share(file: IndexFile) -> float:
    return (file.high - file.low + 1) / KEYS


def _masks(keys: np.ndarray) -> np.ndarray:
    """From a key's low bits. Its high bits choose the bucket."""
    masks = np.zeros(len(keys), np.uint64)
    for step in range(FILTER_BITS):
        masks |= np.uint64(1) << (keys >> 6 * step & 63)
    return masks
