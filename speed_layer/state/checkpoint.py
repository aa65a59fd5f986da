"""Checkpoints, as in Flink: a snapshot names every shard's state, and the Kafka offsets that it includes.

Snapshots are numbered and written conditionally, so of two drivers only one can commit the next. `current`
names the generation, a folder that holds the snapshots and the shards' files; a rebuild starts a new one.
"""

import hashlib
import re
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from pyarrow import fs
from xxhash import xxh3_64_digest

from speed_layer.state.segments import Segment, SegmentStore, StateLost
from upswell.core.errors import Superseded, UpswellError
from upswell.core.views import BatchInputs, Heartbeat
from upswell.settings import Settings
from upswell.storage.files import create_file, filesystem, read_file, replace_file
from upswell.storage.packing import pack, require_format, unpack

STATE_FORMAT = 2
# The settings that give stored state its meaning.
FROZEN = ("kafka_topic", "shards", "sketch_width")
GENERATION = re.compile(rb"\d{8}T\d{6}-[0-9a-f]{6}")
CHECKSUM_BYTES = 8


class Outdated(StateLost):
    """The state is sound, but is of an earlier release or holds a user who has been erased."""


class Header(msgspec.Struct):
    format: int
    frozen: dict[str, str | int] = {}


class BatchVersion(msgspec.Struct):
    version: int
    cutoff: int
    finished_at: int
    inputs: BatchInputs | None  # None for views that release 0.2.0 published


class Progress(msgspec.Struct):
    """All that the driver needs to go on after a micro-batch."""

    heartbeat: Heartbeat
    offsets: dict[int, int]  # by partition, the next to read
    received: dict[int, int] = {}  # by partition, when the last message read was received
    logs: list[Segment] = []  # by shard, the manifests of the two stateful stages
    summaries: list[Segment] = []
    banned: bytes = b""  # with the heartbeat's aliases and the next: the rules that the state follows
    alias_names: dict[int, str] = {}
    batch: BatchVersion | None = None  # that the corrections are to
    forgotten_offsets: dict[int, int] = {}  # by partition, past the last message that a post log has dropped
    erasure_epoch: int | None = None  # None before the first micro-batch


class Checkpoint:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._files, root = filesystem(settings)
        self._root = f"{root}/stream"
        self._last = 0

    def current(self) -> str | None:
        name = self._read("current")
        return name.decode() if name and GENERATION.fullmatch(name) else None

    def start_generation(self) -> str:
        generation = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
        self._write("current", generation.encode())
        return generation

    def others(self, generation: str) -> list[str]:
        found = self._files.get_file_info(fs.FileSelector(self._root))
        return [one.base_name for one in found if not one.is_file and one.base_name != generation]

    def drop(self, generation: str) -> None:
        self._files.delete_dir(f"{self._root}/{generation}")

    def check(self, generation: str) -> None:
        """Refuses state that this release, or these settings, can't go on from."""
        stored = self._read(f"{generation}/progress")
        if stored is None:
            return
        try:
            header = msgspec.json.decode(stored, type=Header)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise StateLost(f"{self._root}/{generation}/progress can't be read: {error}") from None
        require_format("The stream's state", header.format, STATE_FORMAT)
        if header.format < STATE_FORMAT:
            raise Outdated("it is of an earlier release")
        for name, value in self._frozen().items():
            if header.frozen.get(name) != value:
                raise UpswellError(
                    f"The stream's state was made with {name} = {header.frozen.get(name)}, and can't follow "
                    f"{name} = {value}. Set it back, or run `upswell stream --rebuild`."
                )

    def take_over(self, generation: str) -> Progress | None:
        """The last snapshot. It is committed again, which fences off the driver that wrote it."""
        self.check(generation)
        self._write(f"{generation}/progress", msgspec.json.encode(Header(STATE_FORMAT, self._frozen())))
        self._last, progress = max(self._numbers(generation), default=0), None
        if self._last:
            stored = self._read(self._name(generation, self._last)) or b""
            checksum, packed = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
            if checksum != xxh3_64_digest(packed):
                raise StateLost(f"{self._root}/{self._name(generation, self._last)} fails its checksum")
            progress = unpack(packed, Progress | None)  # type: ignore[arg-type]
        self.commit(generation, progress)
        return progress

    def commit(self, generation: str, progress: Progress | None) -> None:
        """Call it once all files that it names are synced."""
        packed, number = pack(progress), self._last + 1
        name, settings = f"stream/{self._name(generation, number)}", self._settings
        created = create_file(settings.data, settings.s3_endpoint, name, xxh3_64_digest(packed) + packed)
        numbers = self._numbers(generation)
        # A successor deletes old snapshots, so a free number doesn't prove that there is none.
        if not created or max(numbers) != number:
            raise Superseded(f"Another `upswell stream` has taken over {settings.data}.")
        self._last = number
        for old in numbers - {number}:
            with suppress(FileNotFoundError):
                self._files.delete_file(f"{self._root}/{self._name(generation, old)}")

    def segments(self, generation: str, folder: str, scratch: Path, sequence: int) -> SegmentStore:
        """Also deletes what other generations have left in `scratch`."""
        own = scratch / f"upswell-{hashlib.sha256(self._root.encode()).hexdigest()[:16]}"
        for other in own.glob("*"):
            if other.name != generation:
                shutil.rmtree(other, ignore_errors=True)
        return SegmentStore(
            self._files, f"{self._root}/{generation}/{folder}", own / generation / folder, sequence
        )

    def _frozen(self) -> dict[str, str | int]:
        return {name: getattr(self._settings, name) for name in FROZEN}

    def _name(self, generation: str, number: int) -> str:
        return f"{generation}/snapshots/{number:012}"

    def _numbers(self, generation: str) -> set[int]:
        folder = fs.FileSelector(f"{self._root}/{generation}/snapshots", allow_not_found=True)
        return {int(one.base_name) for one in self._files.get_file_info(folder) if one.base_name.isdigit()}

    def _read(self, name: str) -> bytes | None:
        return read_file(self._files, f"{self._root}/{name}")

    def _write(self, name: str, content: bytes) -> None:
        path = f"{self._root}/{name}"
        if isinstance(self._files, fs.LocalFileSystem):
            self._files.create_dir(path.rpartition("/")[0])
        replace_file(self._files, path, content)
