"""The stream's folder. `current` names a generation, which holds Spark's offsets, the shards and `progress`.

A round counts once `progress` is written: it names the shards' heads and the offsets that they include.
"""

import json
import secrets
import time

import msgspec
from pyarrow import fs

from speed_layer.state.segments import Segment, SegmentStore, StateLost
from upswell.core.errors import UpswellError
from upswell.core.views import Heartbeat
from upswell.settings import Settings
from upswell.storage.files import filesystem, read_file, replace_file
from upswell.storage.packing import require_format

STATE_FORMAT = 1
# The settings that give stored state its meaning.
FROZEN = ("kafka_topic", "shards", "sketch_width")


class Format(msgspec.Struct):
    format: int


class Progress(Format):
    frozen: dict[str, str | int]
    since: int  # the generation has read what was received from this time on
    batch: int = -1  # Spark's last micro-batch
    offsets: dict[int, int] = {}  # by partition, the next to read
    heads: list[Segment] = []
    heartbeat: Heartbeat | None = None


class Checkpoint:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._files, root = filesystem(settings)
        self._root = f"{root}/stream"

    def current(self) -> str | None:
        name = self._read("current")
        return name.decode() if name else None

    def start_generation(self) -> str:
        generation = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
        self._write("current", generation.encode())
        return generation

    def drop_others(self, generation: str) -> list[str]:
        """Deletes the generations before this one, and names them."""
        found = self._files.get_file_info(fs.FileSelector(self._root))
        old = [one for one in found if one.type == fs.FileType.Directory and one.base_name != generation]
        for folder in old:
            self._files.delete_dir(folder.path)
        return [folder.base_name for folder in old]

    def progress(self, generation: str) -> Progress | None:
        """Refuses state that this release, or these settings, can't go on from."""
        stored = self._read(f"{generation}/progress")
        if stored is None:
            return None
        try:
            require_format(
                "The stream's state", msgspec.json.decode(stored, type=Format).format, STATE_FORMAT
            )
            progress = msgspec.json.decode(stored, type=Progress)
        except msgspec.DecodeError as error:
            raise StateLost(f"{self._root}/{generation}/progress can't be read: {error}") from None
        for name, value in self.new_progress(0).frozen.items():
            if progress.frozen[name] != value:
                raise UpswellError(
                    f"The stream's state was made with {name} = {progress.frozen[name]}, and can't follow "
                    f"{name} = {value}. Set it back, or run `upswell stream --rebuild`."
                )
        return progress

    def new_progress(self, since: int) -> Progress:
        return Progress(STATE_FORMAT, {name: getattr(self._settings, name) for name in FROZEN}, since)

    def commit(self, generation: str, progress: Progress) -> None:
        self._write(f"{generation}/progress", msgspec.json.encode(progress))

    def spark_folder(self, generation: str) -> str:
        return f"{self._settings.data}/stream/{generation}/spark"

    def batch_end(self, generation: str, batch: int) -> dict[int, int]:
        """The offsets that Spark has planned to read up to; the last line of its log has them."""
        planned = self._read(f"{generation}/spark/offsets/{batch}")
        if planned is None:
            raise StateLost(f"Spark's offsets for micro-batch {batch} are gone")
        ends = json.loads(planned.splitlines()[-1])[self._settings.kafka_topic]
        return {int(partition): offset for partition, offset in ends.items()}

    def segments(self, generation: str, folder: str, sequence: int) -> SegmentStore:
        return SegmentStore(self._files, f"{self._root}/{generation}/{folder}", sequence)

    def _read(self, name: str) -> bytes | None:
        return read_file(self._files, f"{self._root}/{name}")

    def _write(self, name: str, content: bytes) -> None:
        path = f"{self._root}/{name}"
        if isinstance(self._files, fs.LocalFileSystem):
            self._files.create_dir(path.rpartition("/")[0])
        replace_file(self._files, path, content)
