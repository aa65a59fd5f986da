"""External hash partitioning, for more rows than memory holds. Equal keys come back in one part, in order."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

Part = tuple[np.ndarray, np.ndarray]
BUCKETS = 256
MEMORY_BYTES = 32 << 20


def scratch_file() -> IO[bytes]:
    """In memory while it is small. On disk it has no name, so nothing is left behind."""
    return SpooledTemporaryFile(MEMORY_BYTES, prefix="upswell-")


class Spill:
    """Pairs of a hash and a number. Pairs with the same hash keep their order."""

    def __init__(self, file: IO[bytes], part_rows: int) -> None:
        self._file, self._part_rows = file, part_rows
        self._waiting: list[Part] = []
        self._waiting_rows = 0
        self._runs: list[np.ndarray] = []

    def add(self, keys: np.ndarray, values: np.ndarray) -> None:
        self._waiting.append((keys, values.astype(np.uint64, copy=False)))
        self._waiting_rows += len(keys)
        if self._waiting_rows >= self._part_rows:
            self._write()

    def parts(self) -> Iterator[Part]:
        if not self._waiting_rows and not self._runs:
            return
        self._write()
        runs = np.array(self._runs)
        rows = int((runs[:, -1] - runs[:, 0]).sum())
        step = max(BUCKETS * self._part_rows // rows, 1)
        for low in range(0, BUCKETS, step):
            chunks = []
            for start, end in runs[:, [low, min(low + step, BUCKETS)]].tolist():
                self._file.seek(start * 16)
                chunks.append(np.frombuffer(self._file.read((end - start) * 16), np.uint64).reshape(-1, 2))
            keys, values = (np.concatenate([chunk[:, side] for chunk in chunks]) for side in (0, 1))
            yield keys, values.view(np.int64)

    def _write(self) -> None:
        if not self._waiting_rows:
            return
        keys, values = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, self._waiting_rows = [], 0
        buckets = keys.astype(np.uint8)
        order = np.argsort(buckets, kind="stable")
        ends = np.bincount(buckets, minlength=BUCKETS).cumsum()
        self._runs.append(self._file.tell() // 16 + np.concatenate([[0], ends]))
        self._file.write(np.stack([keys, values], axis=1).take(order, axis=0).data)
