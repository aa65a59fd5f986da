"""Immutable, checksummed segments of state, which are read by mapping their files.

A segment starts in the worker's scratch folder. Only a snapshot, or a size that is final, moves it to the
data store. No byte is used before its checksum has been verified, and a failed micro-batch changes nothing.
"""

import mmap
import secrets
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import fs
from xxhash import xxh3_64, xxh3_64_intdigest

from upswell.core.errors import UpswellError
from upswell.core.sketches.summary import Summary
from upswell.storage.files import sync
from upswell.storage.packing import pack, unpack

OWN_FILE = 256 * 1024  # smaller segments share one file
LARGE = 2 * 1024 * 1024
MOST_VERIFIED = 100_000
T = TypeVar("T")
# What this process has verified: (path, offset) → when the file was last changed.
_verified: dict[tuple[Path, int], int] = {}


class StateLost(UpswellError):
    """The stream's stored state is damaged or gone. It can be rebuilt from Kafka."""


class LocalStateLost(UpswellError):
    """A worker's scratch state is damaged or gone. It can be restored from the last snapshot."""


class Segment(msgspec.Struct, array_like=True, dict=True):
    """A summary, an array or a table, and where it lies. A new one has no file yet."""

    size: int
    file: str = ""
    offset: int = 0
    checksum: int = 0
    stored: bool = False  # in the data store, and not only in scratch


def new_segment(value: Summary | np.ndarray | pa.Table) -> Segment:
    if isinstance(value, pa.Table):
        value = np.frombuffer(serialized(value), np.uint8)
    segment = Segment(value.nbytes)
    segment.__dict__["value"] = value
    return segment


def serialized(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write(table)
    return sink.getvalue()


def deserialized(data: Any) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


class SegmentStore:
    """One task's access to one shard's files. `sequence` is that of its micro-batch."""

    def __init__(self, filesystem: fs.FileSystem, folder: str, scratch: Path, sequence: int) -> None:
        self._filesystem, self._folder, self._scratch, self._sequence = filesystem, folder, scratch, sequence
        self._remote = not isinstance(filesystem, fs.LocalFileSystem)
        # A bucket's files are mapped from their copies in scratch.
        self._stored = scratch if self._remote else Path(folder)
        self._mapped: dict[Path, tuple[mmap.mmap, int]] = {}
        self._spilled: set[str] = set()
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)

    def summary(self, segment: Segment) -> Summary:
        if "value" not in segment.__dict__:
            data = self.read(segment)
            segment.__dict__["value"] = Summary.read(data, partial(self.release, segment))
        return segment.__dict__["value"]

    def array(self, segment: Segment, dtype: Any) -> np.ndarray:
        return self.read(segment).view(dtype)

    def table(self, segment: Segment) -> pa.Table:
        return deserialized(self.read(segment))

    def manifest(self, segment: Segment, kind: type[T]) -> T:
        return unpack(self.read(segment).tobytes(), kind)

    def read(self, segment: Segment) -> np.ndarray:
        if not segment.file:
            return np.concatenate(buffers) if len(buffers := _buffers(segment)) > 1 else buffers[0]
        if not segment.size:
            return np.empty(0, np.uint8)
        path, lost = self._path(segment), StateLost if segment.stored else LocalStateLost
        try:
            mapped, changed_at = self._mapped.get(path) or self._map(segment)
        except (FileNotFoundError, ValueError):
            raise lost(f"{path} is missing or empty") from None
        data = np.frombuffer(mapped, np.uint8)[segment.offset : segment.offset + segment.size]
        if _verified.get((path, segment.offset)) != changed_at:
            if xxh3_64_intdigest(data.data) != segment.checksum:
                raise lost(f"{path} fails its checksum")
            _note_verified(path, [segment], changed_at)
        return data

    def release(self, segment: Segment) -> None:
        """Unmaps the pages that were read. They stay in the system's cache, and come back when read again."""
        if segment.size >= LARGE and (mapped := self._mapped.get(self._path(segment))):
            mapped[0].madvise(mmap.MADV_DONTNEED)

    def verify(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            self.read(segment)
            self.release(segment)

    def spill(self, summary: Summary) -> Segment:
        """A new segment. A large one goes to its file at once, so that a task never holds several."""
        segment = new_segment(summary)
        if segment.size >= LARGE:
            self._write([segment], stored=False)
            self._spilled.add(segment.file)
            del segment.__dict__["value"]
        return segment

    def drop_spilled(self, used: Iterable[Segment]) -> None:
        """Deletes what this task has spilled and merged again, so that a backlog doesn't fill scratch."""
        for name in self._spilled - {segment.file for segment in used}:
            self._spilled.remove(name)
            self._mapped.pop(self._scratch / name, None)
            (self._scratch / name).unlink()

    def save(self, segments: Iterable[Segment], *, stored: bool = False) -> None:
        """Gives a file to each that has none; with `stored`, one in the data store."""
        due = {id(one): one for one in segments if not (one.stored if stored else one.file)}.values()
        small = [segment for segment in due if segment.size < OWN_FILE]
        for together in filter(None, [small, *([one] for one in due if one.size >= OWN_FILE)]):
            self._write(together, stored)

    def commit(
        self, manifest: object, lasting: list[Segment], derived: list[Segment], snapshot: bool
    ) -> Segment:
        """Saves a shard's state. A snapshot has all but the derived segments, synced to the data store."""
        self.save(lasting, stored=snapshot)
        self.save(derived)
        saved = new_segment(np.frombuffer(pack(manifest), np.uint8))
        self.save([saved], stored=snapshot)
        if snapshot and not self._remote:
            for path in (*{self._path(segment) for segment in (*lasting, saved)}, self._stored):
                sync(path)
            sync(self._stored.parent)
        return saved

    def sweep(self, used: Iterable[Segment], *, stored: bool) -> None:
        """Deletes earlier files that none of these is in: in scratch, and with `stored` in the data store."""
        keep = {segment.file for segment in used}

        def unused(name: str) -> bool:
            number = name.partition("-")[0]
            return name not in keep and number.isdigit() and int(number) < self._sequence

        for path in self._scratch.iterdir():
            if unused(path.name):
                path.unlink(missing_ok=True)
        selector = fs.FileSelector(self._folder, allow_not_found=True)
        for found in self._filesystem.get_file_info(selector) if stored else ():
            if unused(found.base_name):
                with suppress(FileNotFoundError):
                    self._filesystem.delete_file(found.path)

    def _write(self, together: list[Segment], stored: bool) -> None:
        contents = [[self.read(one)] if one.file else _buffers(one) for one in together]
        name = f"{self._sequence}-{secrets.token_hex(6)}"
        path = (self._stored if stored else self._scratch) / name
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.open("wb") as file:
            for segment, buffers in zip(together, contents, strict=True):
                offset, checksum = file.tell(), xxh3_64()
                for buffer in buffers:
                    checksum.update(buffer.data)
                    file.write(buffer.data)
                file.write(bytes(-segment.size % 8))
                self.release(segment)
                segment.file, segment.offset = name, offset
                segment.checksum, segment.stored = checksum.intdigest(), stored
        _note_verified(path, together, path.stat().st_mtime_ns)
        if stored and self._remote:
            fs.copy_files(str(path), f"{self._folder}/{name}", fs.LocalFileSystem(), self._filesystem)

    def _map(self, segment: Segment) -> tuple[mmap.mmap, int]:
        path = self._path(segment)
        if segment.stored and self._remote and not path.exists():
            draft = path.with_suffix(f".{secrets.token_hex(4)}")
            fs.copy_files(
                f"{self._folder}/{segment.file}", str(draft), self._filesystem, fs.LocalFileSystem()
            )
            draft.replace(path)
        with path.open("rb") as file:
            # Private and writable, so that kernels are compiled for one kind of array.
            self._mapped[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), path.stat().st_mtime_ns
        return self._mapped[path]

    def _path(self, segment: Segment) -> Path:
        return (self._stored if segment.stored else self._scratch) / segment.file


def _buffers(segment: Segment) -> list[np.ndarray]:
    value = segment.__dict__["value"]
    return value.buffers() if isinstance(value, Summary) else [value.view(np.uint8)]


def _note_verified(path: Path, segments: list[Segment], changed_at: int) -> None:
    if len(_verified) > MOST_VERIFIED:
        _verified.clear()
    _verified.update({(path, segment.offset): changed_at for segment in segments})
