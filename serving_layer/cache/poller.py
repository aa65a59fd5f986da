"""Polls the few rows that say what the layers have published. Requests never read those rows themselves."""

import logging
import math
import threading
import time
from collections import deque
from dataclasses import dataclass, field, replace

from upswell.clock import now
from upswell.core.errors import Unavailable, UpswellError
from upswell.core.moderation.rules import Rules
from upswell.core.views import BatchState, Heartbeat
from upswell.core.windows import MINUTE, SECOND
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_STATE, HEARTBEAT
from upswell.storage.decisions import load_rules

POLL_SECONDS = 0.25
RENEW_SECONDS = 3  # reports and the clock change without a heartbeat
KEEP_SECONDS = 15  # for what refers to the rules, so that their old versions, which can be large, are freed
CASSANDRA_SECONDS = 4
STALE_AFTER = MINUTE
log = logging.getLogger("upswell.api")


@dataclass(eq=False)
class Published:
    """All that an answer depends on. While one of these is current, ready answers stay right."""

    heartbeat: Heartbeat | None = None
    state: BatchState | None = None
    rules: Rules = field(default_factory=Rules)
    behind: bool = True  # the speed layer
    reachable: bool = False  # Cassandra
    made_at: float = field(default_factory=time.monotonic, init=False)
    outdated_at: float = field(default=math.inf, init=False)

    def differs_only_in_heartbeat(self, other: "Published") -> bool:
        return (
            self.rules is other.rules
            and self.state is other.state
            and (self.behind, self.reachable) == (other.behind, other.reachable)
        )


class Poller:
    def __init__(self, settings: Settings) -> None:
        self.published = Published()
        self._settings = settings
        self._store: Store | None = None
        self._fault = ""
        self._beats: deque[Heartbeat] = deque(maxlen=6)
        self._looking = threading.Lock()
        self._stopped = threading.Event()

    def start(self) -> None:
        self.look()
        threading.Thread(target=self._watch, name="watcher", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._store:
            self._store.close()

    def store(self) -> Store:
        """Fails at once while Cassandra is away, so that no request waits for a timeout."""
        if self._store is None or not self.published.reachable:
            raise Unavailable(self._fault)
        return self._store

    def look(self) -> None:
        with self._looking:
            old = self.published
            try:
                new, fault = self._read(old), ""
            except UpswellError as error:
                new, fault = replace(old, reachable=False), str(error)
            if bool(fault) != bool(self._fault) and not self._stopped.is_set():
                log.warning(fault or "Cassandra answers again.")
            self._fault = fault
            beat = new.heartbeat
            new.behind = beat is None or beat.rebuilding or now() - beat.read_until > STALE_AFTER
            same = new.heartbeat is old.heartbeat and new.differs_only_in_heartbeat(old)
            if not same or new.made_at - old.made_at > RENEW_SECONDS:
                old.outdated_at = time.monotonic()
                self.published = new
            if new.heartbeat and new.heartbeat is not old.heartbeat:
                self._beats.append(new.heartbeat)

    def uses_per_second(self) -> float | None:
        """Over the last few micro-batches of the stream."""
        beats = list(self._beats)
        beats = [beat for beat in beats if beat.generation == beats[-1].generation]
        span = beats[-1].computed_at - beats[0].computed_at if beats else 0
        if span <= 0 or self.published.behind:
            return None
        return round(max(0, beats[-1].uses - beats[0].uses) * SECOND / span, 1)

    def _read(self, old: Published) -> Published:
        store = self._store = self._store or Store(self._settings, CASSANDRA_SECONDS)
        heartbeat, state, rules = store.get(HEARTBEAT), store.get(BATCH_STATE), load_rules(store)
        # What hasn't changed keeps its identity, which makes every later comparison free.
        return Published(
            old.heartbeat if heartbeat == old.heartbeat else heartbeat,
            old.state if state == old.state else state,
            rules,
            reachable=True,
        )

    def _watch(self) -> None:
        while not self._stopped.wait(POLL_SECONDS if self._store else 1):
            try:
                self.look()
            except Exception:
                if not self._stopped.is_set():
                    log.exception("Could not read what is published.")
                    self.published = replace(self.published, reachable=False)
                    self._stopped.wait(5)
