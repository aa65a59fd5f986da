"""The connector's offsets, as a write-ahead record in the data store.

Kafka has acknowledged the events of all records before `done`. Those from there to `sending` may have
arrived or not, and none after that has been sent.
"""

import logging

import msgspec

from upswell.core.errors import UpswellError
from upswell.settings import Settings
from upswell.sources.topic import Extent, Offsets
from upswell.storage.files import filesystem, read_file, replace_file
from upswell.storage.packing import require_format

FORMAT = 1
log = logging.getLogger(__name__)


class Position(msgspec.Struct, frozen=True):
    topic_id: str
    done: Offsets
    sending: Offsets
    format: int = FORMAT


class Checkpoint:
    def __init__(self, settings: Settings) -> None:
        self._system, root = filesystem(settings)
        self._folder, self._topic = f"{root}/source", settings.source_topic
        self._path = f"{self._folder}/{self._topic}.json"
        self._saved: Position | None = None

    def load(self) -> Position | None:
        if (content := read_file(self._system, self._path)) is None:
            return None
        try:
            position = msgspec.json.decode(content, type=Position)
        except msgspec.DecodeError:
            raise UpswellError(
                f"{self._path} is damaged. Delete it to read the topic from its start."
            ) from None
        require_format("The position in the source topic", position.format, FORMAT)
        return position

    def resume(self, extent: Extent) -> Position:
        """Where to go on. A topic or a partition that is new is read from its start."""
        stored = self.load()
        if not stored or stored.topic_id != extent.topic_id:
            return Position(extent.topic_id, extent.first, extent.first)
        done, sending = {}, {}
        for part, first in extent.first.items():
            offset = stored.done.get(part, first)
            if offset < first:
                lost = f"offsets {offset} to {first - 1} of {self._topic}, partition {part}"
                log.error("Kafka deleted %s before they were read. Their posts are not counted.", lost)
            done[part] = min(max(offset, first), extent.end[part])
            sending[part] = min(max(stored.sending.get(part, 0), done[part]), extent.end[part])
        return Position(extent.topic_id, done, sending)

    def save(self, position: Position) -> None:
        if position != self._saved:
            if not self._saved:
                self._system.create_dir(self._folder)
            replace_file(self._system, self._path, msgspec.json.encode(position))
            self._saved = position
