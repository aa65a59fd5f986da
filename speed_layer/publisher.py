"""The final merge: puts the shards' view pages side by side, and publishes them under a heartbeat.

Nothing is published while the stream is behind the views that are being served, as after a restart or in a
rebuild. The merge only joins bytes, so its cost is that of writing them.
"""

from speed_layer.micro_batch import Report, ScopeReport, SummaryReport
from speed_layer.state.checkpoint import Checkpoint
from upswell.core.live_pages import VIEW_BITS, View
from upswell.core.views import Heartbeat
from upswell.core.windows import SECOND
from upswell.settings import Settings
from upswell.storage.cassandra.live import VIEWS, drop_generation
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import HEARTBEAT, LIVE_SCOPES, UNPUBLISHED, view_key

CAUGHT_UP = 10 * SECOND
READERS_MOVED_ON = 10 * SECOND  # an API reads the last generation's views until it sees the new heartbeat


class Publisher:
    def __init__(self, settings: Settings, store: Store, checkpoint: Checkpoint, generation: str) -> None:
        self._store, self._checkpoint, self._generation = store, checkpoint, generation
        self._pages = [[b""] * settings.shards for _ in range(1 << VIEW_BITS)]
        self._due: set[int] = set()
        self._written = set(range(1 << VIEW_BITS))  # pages that may have a value in Cassandra
        self._scopes: list[str] | None = None
        self._served: Heartbeat | None = None
        self._published: Heartbeat | None = None
        self._clean_at: int | None = None
        self._most_shards = settings.shards
        self.cleaned = False  # whether the files and views of earlier generations are gone

    def views_lost(self) -> bool:
        """Whether Cassandra has lost or rolled back what was last published. Call it before `publish`."""
        self._served = self._store.get(HEARTBEAT)
        return self._published is not None and self._served != self._published

    def publish(self, beat: Heartbeat, reports: list[Report]) -> None:
        for report in reports:
            if isinstance(report, ScopeReport) and report.names is not None:
                self._scopes = report.names
            elif isinstance(report, SummaryReport):
                self._due |= report.pages.keys()
                for number, page in report.pages.items():
                    self._pages[number][report.shard] = page
        if self._published is None and self._is_behind(beat):
            self._store.put(UNPUBLISHED, beat)
            return
        if self._published is None and (self._served is None or self._served.generation != self._generation):
            self._written = set()
        # An empty page needs no value, unless it has to replace one.
        due = [number for number in self._due if any(self._pages[number]) or number in self._written]
        self._written.update(due)
        head = beat.computed_at, beat.cutoff, beat.batch_version
        self._store.put_many(
            VIEWS,
            (
                (view_key(self._generation, str(number)), "", View(*head, self._pages[number]))
                for number in due
            ),
        )
        if self._scopes is not None:
            self._store.put(LIVE_SCOPES, self._scopes, self._generation)
        self._store.put(HEARTBEAT, beat)
        replaced, self._published, self._due, self._scopes = self._served, beat, set(), None
        self._most_shards = max(self._most_shards, replaced.shards if replaced else 1)
        if not self.cleaned:
            self._drop_earlier_generations(beat.computed_at)

    def _drop_earlier_generations(self, now: int) -> None:
        self._clean_at = self._clean_at or now + READERS_MOVED_ON
        earlier = self._checkpoint.others(self._generation)
        if (earlier and now < self._clean_at) or self._checkpoint.current() != self._generation:
            return
        for generation in earlier:
            drop_generation(self._store, generation, self._most_shards)
            self._checkpoint.drop(generation)
        self.cleaned = True

    def _is_behind(self, beat: Heartbeat) -> bool:
        served = self._served
        if served is None or served.generation == self._generation:
            return served is not None and beat.read_until < served.read_until
        return beat.computed_at - beat.read_until >= CAUGHT_UP
