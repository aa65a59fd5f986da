"""A shard's state on disk. Files never change and are mapped, so a round pays only for what it touches.

No Python worker owns a shard, and a round that fails leaves the state of the round before whole.
"""

import hashlib
import mmap
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from pyarrow import fs

from upswell.core.errors import UpswellError
from upswell.core.sketches.summary import Summary

# Smaller pieces share one file a round.
OWN_FILE = 256 * 1024
LARGE = 2 * 1024 * 1024


class StateLost(UpswellError):
    """The stream's state is damaged or gone. It can be rebuilt from Kafka."""


class Segment(msgspec.Struct, array_like=True, dict=True):
    """A summary or an array, and where it is stored. A new one has no file yet."""

    size: int
    file: str = ""
    offset: int = 0


class SegmentStore:
    """One round's access to a shard's folder, or to that of the packets."""

    def __init__(self, filesystem: fs.FileSystem, folder: str, sequence: int) -> None:
        self._filesystem, self._folder, self._sequence = filesystem, folder, sequence
        self._remote = not isinstance(filesystem, fs.LocalFileSystem)
        self._local = _copies_of(Path(folder)) if self._remote else Path(folder)
        self._local.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._mapped: dict[str, mmap.mmap] = {}

    @staticmethod
    def new(value: Summary | np.ndarray) -> Segment:
        segment = Segment(value.nbytes)
        segment.__dict__["value"] = value
        return segment

    def summary(self, segment: Segment) -> Summary:
        if "value" not in segment.__dict__:
            segment.__dict__["value"] = Summary.read(self.read(segment), self.releaser(segment))
        return segment.__dict__["value"]

    def spill(self, summary: Summary) -> Segment:
        """A new piece. A large one goes to its file at once, so that a round never holds several."""
        segment = self.new(summary)
        if segment.size >= LARGE:
            self.write([segment])
            del segment.__dict__["value"]
        return segment

    def releaser(self, segment: Segment) -> Callable[[], None]:
        """For a piece that was read. Released pages stay in the system's cache, and come back when read."""
        if segment.size < LARGE or not segment.file:
            return lambda: None
        return partial(self._mapped[segment.file].madvise, mmap.MADV_DONTNEED)

    def run(self, segment: Segment) -> np.ndarray:
        return self.read(segment).view(np.uint64) if segment.file else segment.__dict__["value"]

    def read(self, segment: Segment) -> np.ndarray:
        if not segment.size:
            return np.empty(0, np.uint8)
        if segment.file not in self._mapped:
            try:
                with self._fetch(segment.file).open("rb") as file:
                    # Private and writable, so that kernels are compiled for one kind of array.
                    self._mapped[segment.file] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            except (FileNotFoundError, ValueError):
                raise StateLost(f"{self._folder}/{segment.file} is missing or empty") from None
        data = np.frombuffer(self._mapped[segment.file], np.uint8)[
            segment.offset : segment.offset + segment.size
        ]
        if len(data) < segment.size:
            raise StateLost(f"{self._folder}/{segment.file} is cut short")
        return data

    def save(self, segments: Iterable[Segment]) -> None:
        """Gives the new ones their files."""
        new = list({id(segment): segment for segment in segments if not segment.file}.values())
        small = [segment for segment in new if segment.size < OWN_FILE]
        for together in filter(None, [small, *([segment] for segment in new if segment.size >= OWN_FILE)]):
            self.write(together)

    def write(self, together: list[Segment]) -> None:
        """Puts new pieces in one file."""
        name = f"{self._sequence}-{secrets.token_hex(6)}"
        with ExitStack() as stack:
            targets = [stack.enter_context((self._local / name).open("wb"))]
            if self._remote:
                targets.append(stack.enter_context(self._filesystem.open_output_stream(self._path(name))))
            for segment in together:
                segment.file, segment.offset, value = name, targets[0].tell(), segment.__dict__["value"]
                buffers = value.buffers() if isinstance(value, Summary) else [value.view(np.uint8)]
                for target in targets:
                    for buffer in (*buffers, bytes(-segment.size % 8)):
                        target.write(buffer)

    def sweep(self, used: Iterable[Segment]) -> None:
        """Deletes the files of earlier rounds that none of these pieces is in."""
        keep = {segment.file for segment in used}

        def unused(name: str) -> bool:
            return name not in keep and int(name.partition("-")[0]) < self._sequence

        if self._remote:
            for found in self._filesystem.get_file_info(fs.FileSelector(self._folder, allow_not_found=True)):
                if unused(found.base_name):
                    with suppress(FileNotFoundError):  # all tasks sweep the packets' folder
                        self._filesystem.delete_file(found.path)
        for path in self._local.iterdir():
            if unused(path.name):
                path.unlink(missing_ok=True)

    def _fetch(self, name: str) -> Path:
        path = self._local / name
        if self._remote and not path.exists():
            draft = path.with_suffix(f".{secrets.token_hex(4)}")
            fs.copy_files(self._path(name), str(draft), self._filesystem, fs.LocalFileSystem())
            draft.replace(path)
        return path

    def _path(self, name: str) -> str:
        return f"{self._folder}/{name}"


def _copies_of(folder: Path) -> Path:
    """Where this machine maps a remote folder from. Its copies of other generations are deleted."""
    generation, stream = folder.parent.name, bytes(folder.parent.parent)
    copies = Path(tempfile.gettempdir(), f"upswell-{os.getuid()}-{hashlib.sha256(stream).hexdigest()[:16]}")
    copies.mkdir(mode=0o700, exist_ok=True)
    if copies.lstat().st_uid != os.getuid():
        raise UpswellError(f"{copies} belongs to another user. Delete it, or set TMPDIR.")
    for other in copies.iterdir():
        if other.name != generation:
            shutil.rmtree(other, ignore_errors=True)
    return copies / generation / folder.name
