"""A read-through cache of the views: live ones are read once per refresh, and batch ones once per run."""

import logging
from collections.abc import Callable, Hashable
from datetime import date
from typing import TypeVar

from serving_layer.cache.memo import Memo
from serving_layer.cache.poller import KEEP_SECONDS, Poller, Published
from upswell.core.errors import Unavailable, UpswellError
from upswell.core.live_pages import Page
from upswell.core.scoring.baselines import Baseline
from upswell.core.views import BatchInputs, Heartbeat, RecentHours
from upswell.settings import Settings
from upswell.storage.cassandra.baselines import BASELINE
from upswell.storage.cassandra.live import LiveScope, load_tail, load_view, view_address
from upswell.storage.cassandra.reports import DailyReport, daily_report, reported_until
from upswell.storage.cassandra.store import KeyValueTable, Store
from upswell.storage.cassandra.views import BATCH_INPUTS, LIVE_SCOPES, RECENT_HOURS, view_key
from upswell.storage.cassandra.years import YEAR_REPORT, YEAR_SCOPES, YearReport, report_key, report_years

MEGABYTE = 1 << 20
TAIL_SECONDS = 90  # a busy scope's tail is replaced every minute
T = TypeVar("T")
log = logging.getLogger("upswell.api")


class Views:
    """Every method blocks, so it is for threads. All raise `Unavailable` where they have nothing to give."""

    def __init__(self, poller: Poller, settings: Settings) -> None:
        self.poller = poller
        self.settings = settings
        self._read = Memo(64 * MEGABYTE)
        self._tails = Memo(192 * MEGABYTE, TAIL_SECONDS)
        self._inputs = Memo(32 * MEGABYTE, KEEP_SECONDS)
        self._batch = Memo(512 * MEGABYTE)
        # For what is worked out from the views: see lists.py and suggestions.py.
        self.merges = Memo(192 * MEGABYTE)
        self.lists = Memo(128 * MEGABYTE, KEEP_SECONDS)
        self.completions = Memo(32 * MEGABYTE)

    def live(self, heartbeat: Heartbeat, scope: str) -> LiveScope:
        view = self._read.get(
            view_address(heartbeat, scope),
            heartbeat,
            lambda: self._load(lambda s: load_view(s, heartbeat, scope)),
        )
        return LiveScope(heartbeat, scope, view, self._tail)

    def hours(self, version: int, scope: str) -> RecentHours | None:
        return self._of_batch(RECENT_HOURS, version, scope)

    def batch_inputs(self, version: int) -> BatchInputs | None:
        """None once the version has been deleted."""
        return self._inputs.get(
            version, version, lambda: self._load(lambda s: s.get(BATCH_INPUTS, str(version)))
        )

    def baseline(self, published: Published, scope: str) -> Baseline | None:
        return self._of_batch(BASELINE, published.state.baselines, scope) if published.state else None

    def scopes(self, published: Published | None = None) -> list[str]:
        """Those with live lists."""
        published = published or self.poller.published
        generation = published.heartbeat.generation if published.heartbeat else ""
        shards = self._latest("scopes", published, lambda store: store.parts(LIVE_SCOPES, generation))
        return sorted({scope for shard in shards.values() for scope in shard})

    def day(self, published: Published, day: date, scope: str) -> DailyReport | None:
        return self._latest((day, scope), published, lambda store: daily_report(store, day, scope))

    def reported_until(self, published: Published) -> int | None:
        return self._latest("reported", published, reported_until)

    def year(self, published: Published, year: int, scope: str) -> YearReport | None:
        """As stored, with blocked tags in it."""
        return self._latest(
            (year, scope), published, lambda store: store.get(YEAR_REPORT, report_key(year, scope))
        )

    def years(self, published: Published) -> list[int]:
        return self._latest("years", published, report_years)

    def year_scopes(self, published: Published, year: int) -> list[str]:
        return self._latest(year, published, lambda store: store.get(YEAR_SCOPES, str(year))) or []

    def _tail(self, address: tuple[str, str], name: int) -> Page | None:
        """Without its tail, a tag outside the view only has wider bounds."""
        try:
            return self._tails.get(address, name, lambda: self._load(lambda s: load_tail(s, address, name)))
        except Unavailable:
            return None

    def _of_batch(self, table: KeyValueTable[T], version: int, scope: str) -> T | None:
        key = view_key(version, scope)
        return self._batch.get((table.name, scope), version, lambda: self._load(lambda s: s.get(table, key)))

    def _latest(self, key: Hashable, published: Published, load: Callable[[Store], T]) -> T:
        """While Cassandra is away, what was last read."""
        try:
            return self._read.get(key, published.made_at, lambda: self._load(load))
        except Unavailable as error:
            return self._read.last(key, error)

    def _load(self, load: Callable[[Store], T]) -> T:
        try:
            return load(self.poller.store())
        except Unavailable:
            raise
        except UpswellError as error:  # a newer format, which is no fault of the request
            log.error(str(error))
            raise Unavailable(str(error)) from None
