"""The end offsets of a batch run: it ingests all that Kafka held when it started, and nothing later.

Stopping every partition at one moment means that of two copies the first received is ingested first.
"""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from batch_layer.archive.positions import ARCHIVE_LOCK, Archived, next_message, topic_ids
from batch_layer.archive.reading import Unread
from upswell import clock
from upswell.core.errors import Unavailable
from upswell.settings import Settings
from upswell.storage import kafka
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import HIGHEST
from upswell.storage.files import read_file
from upswell.storage.locks import named_lock

# How long to wait without progress: for an archive to start, and for one that runs.
START_SECONDS, STALL_SECONDS = 45, 600
REQUEST = "archive.request"  # a file whose every change has the archive commit at once
Offsets = dict[tuple[str, str], int]  # by (log, partition)


@dataclass(frozen=True)
class EndOffsets:
    """What Kafka held at one moment."""

    at: int
    ids: dict[str, str]
    marks: dict[str, dict[int, tuple[int, int]]]  # by topic

    @classmethod
    def now(cls, settings: Settings) -> "EndOffsets":
        kafka.ensure_topics(settings)
        at, ids = clock.now(), topic_ids(settings)
        return cls(at, ids, {topic: kafka.watermarks(settings, topic) for topic in ids})

    def ends(self, archived: Archived) -> Offsets:
        return {
            (archived.log(self.ids[topic]) or "", str(partition)): high
            for topic, marks in self.marks.items()
            for partition, (_, high) in marks.items()
        }

    def missing(self, archived: Archived) -> dict[tuple[str, int], range]:
        """The offsets that the archive has not reached, by topic and partition."""
        missing = {}
        for topic, marks in self.marks.items():
            positions = archived.positions(archived.log(self.ids[topic]))
            for partition, (low, high) in marks.items():
                if offsets := range(positions[partition].offset if partition in positions else low, high):
                    missing[topic, partition] = offsets
        return missing


def request_commit(catalog: DeltaCatalog) -> None:
    system, root = catalog.filesystem()
    with system.open_output_stream(f"{root}/{REQUEST}", compression=None) as stream:
        stream.write(secrets.token_bytes(8))


def last_request(catalog: DeltaCatalog) -> bytes | None:
    system, root = catalog.filesystem()
    return read_file(system, f"{root}/{REQUEST}")


def wait_for_archive(settings: Settings, kafka_ends: EndOffsets, say: Callable[[str], None]) -> Archived:
    catalog, lock = DeltaCatalog(settings), named_lock(settings, ARCHIVE_LOCK)
    before, moved_at = None, time.monotonic()
    while True:
        archived = Archived(catalog)
        missing = kafka_ends.missing(archived)
        if missing != before:
            if all(
                _only_markers(settings, kafka_ends, *place, offsets) for place, offsets in missing.items()
            ):
                return archived
            if before is None:
                request_commit(catalog)
                say(f"Waiting for the archive to read {sum(map(len, missing.values())):,} messages.")
            before, moved_at = missing, time.monotonic()
        idle = time.monotonic() - moved_at
        if idle > STALL_SECONDS or (idle > START_SECONDS and not lock.taken()):
            raise Unavailable(
                f"Kafka holds {sum(map(len, missing.values())):,} messages that the archive lacks, and "
                f"nothing is archiving to {settings.data}. Start `upswell up` or `upswell stream` first."
            )
        time.sleep(0.3)


def unread(archived: Archived, topic: pl.Expr, starts: Offsets, ends: Offsets) -> list[Unread]:
    """A log that has no end here is one that Kafka no longer has."""
    parts = []
    for file in archived.files.filter(topic).sort("log", "partition", "low_offset").iter_rows(named=True):
        place = file["log"], file["partition"]
        start = max(file["low_offset"], starts.get(place, 0))
        end = min(file["high_offset"] + 1, ends.get(place, HIGHEST))
        if start < end:
            parts.append(
                Unread(file["path"], min(file["rows"], end - start), file["topic"], *place, start, end)
            )
    return parts


def _only_markers(
    settings: Settings, kafka_ends: EndOffsets, topic: str, partition: int, offsets: range
) -> bool:
    if offsets.start < kafka_ends.marks[topic][partition][0]:
        return False  # Kafka dropped some, and the archive has yet to record the gap
    found = next_message(settings, topic, partition, offsets.start)
    return found is None or found[0] >= offsets.stop
