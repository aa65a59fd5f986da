"""How far the stream and the batch layer have come, as the launcher reads it from Cassandra."""

import zlib
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from upswell.core.errors import Unavailable, UpswellError
from upswell.core.views import BatchState, Heartbeat
from upswell.local.batch.schedule import Backlog
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_STATE, HEARTBEAT, UNPUBLISHED
from upswell.storage.decisions import load_rules


def last_micro_batch_at(settings: Settings) -> int:
    """Of a stream that publishes nothing while it catches up, as in a rebuild."""
    with suppress(UpswellError), Store(settings, timeout=5) as store:
        if heartbeat := store.get(UNPUBLISHED):
            return heartbeat.computed_at
    return 0


@dataclass(frozen=True)
class Progress:
    heartbeat: Heartbeat | None
    batch: BatchState | None
    backlog: Backlog


class ProgressReader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store: Store | None = None

    def read(self) -> Progress | None:
        """None while Cassandra is away. Connecting creates the schema, also after Cassandra was wiped."""
        try:
            store = self._store = self._store or Store(self._settings, timeout=5)
            heartbeat, batch, rules = store.get(HEARTBEAT), store.get(BATCH_STATE), load_rules(store)
        except Unavailable:
            self.close()
            return None
        aliases = msgspec.msgpack.encode(sorted(rules.aliases.items())) if rules.aliases else b""
        checksum = zlib.crc32(rules.banned, zlib.crc32(aliases, rules.erased.epoch % 2**32))
        return Progress(heartbeat, batch, Backlog(heartbeat.unsettled_at if heartbeat else 0, checksum))

    def close(self) -> None:
        if self._store:
            self._store.close()
            self._store = None
