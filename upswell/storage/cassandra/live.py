"""The tables of the live pages, and a reader that gathers one scope from all shards.

A tag's figures come from the view if it is there, or else from the tail, or else are 0. Their upper bounds
include all that the pages can have left out.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from upswell.core.hashing import hash_text
from upswell.core.live_pages import (
    HOURS,
    LIVE_FORMAT,
    MINUTES,
    NO_TAIL,
    PARTS,
    TAIL_BITS,
    UNKNOWN_TAIL,
    VIEW_BITS,
    Figures,
    LiveCounts,
    Page,
    View,
    blank_figures,
    joined_figures,
    shard_of,
)
from upswell.core.views import Heartbeat, LiveSeries
from upswell.core.windows import ONE_DAY, ONE_HOUR, WINDOWS, Window
from upswell.storage.cassandra import live_v1
from upswell.storage.cassandra.store import KeyValueTable, Store
from upswell.storage.cassandra.views import LIVE_SCOPES, LIVE_SECONDS, view_key
from upswell.storage.packing import require_format, unpack

VIEWS = KeyValueTable("live_views", "page", View, LIVE_SECONDS)  # key: view_key(generation, page)
TAILS = KeyValueTable("live_views", "tail", Page, LIVE_SECONDS)  # address: `tail_address`
LoadTail = Callable[[tuple[str, str], int], Page | None]  # takes the address, and the tail's name


def tail_address(generation: str, page: int, shard: int, tail: int) -> tuple[str, str]:
    """A page's tails take turns in two slots, so that the one which a reader's view names is still there."""
    return view_key(generation, f"{page}/{shard}"), str(tail & 1)


@dataclass(frozen=True)
class ViewPages:
    computed_at: int
    cutoff: int | None
    batch_version: int
    pages: list[Page | None]  # by shard

    @property
    def nbytes(self) -> int:
        return sum(600 * len(page.figures.tags) for page in self.pages if page)


def view_address(heartbeat: Heartbeat, scope: str) -> str:
    place = scope if heartbeat.format < LIVE_FORMAT else str(hash_text(scope) >> 64 - VIEW_BITS)
    return view_key(heartbeat.generation, place)


def load_view(store: Store, heartbeat: Heartbeat, scope: str) -> ViewPages:
    """The page that holds the scope."""
    require_format("The live views", heartbeat.format, LIVE_FORMAT)
    key = view_address(heartbeat, scope)
    if heartbeat.format < LIVE_FORMAT:
        if migrated := live_v1.load_page(store, key, scope):
            return ViewPages(migrated[0].computed_at, migrated[1], 0, [migrated[0]])
    elif view := store.get(VIEWS, key):
        pages = [unpack(page, Page) if page else None for page in view.pages]
        return ViewPages(view.computed_at, view.cutoff, view.batch_version, pages)
    return ViewPages(heartbeat.computed_at, heartbeat.cutoff, heartbeat.batch_version, [None])


class LiveScope:
    def __init__(self, heartbeat: Heartbeat, scope: str, view: ViewPages, load_tail: LoadTail) -> None:
        """`view` must have been read after `heartbeat`."""
        self.computed_at = max(heartbeat.computed_at, view.computed_at)
        self.cutoff, self.batch_version, self.nbytes = view.cutoff, view.batch_version, view.nbytes
        self._refused_uses = heartbeat.refused_uses
        self._generation, self._view, self._load_tail = heartbeat.generation, view, load_tail
        self._hash = hash_text(scope)
        self._columns = {
            shard: (page, column)
            for shard, page in enumerate(view.pages)
            if page and (column := page.find(page.scopes, self._hash)) is not None
        }

    @classmethod
    def read(cls, store: Store, heartbeat: Heartbeat, scope: str) -> "LiveScope":
        return cls(heartbeat, scope, load_view(store, heartbeat, scope), cache(partial(load_tail, store)))

    @property
    def exists(self) -> bool:
        return bool(self._columns)

    def counts(self, also: Iterable[int] = ()) -> LiveCounts:
        """The view's tags, and after them those of `also` that it lacks."""
        parts: list[tuple[Figures, int]] = []
        names: list[list[str]] = [[] for _ in WINDOWS]

        def add(figures: Figures, computed_at: int, spelled: list[list[str]]) -> None:
            parts.append((figures, computed_at))
            for window, own in zip(names, spelled, strict=True):
                window += own

        totals, ceilings = np.zeros((2, len(PARTS)), np.int64)
        for page, column in self._columns.values():
            rows = page.rows_of(column)
            add(page.figures.take(rows), page.computed_at, page.names(rows))
            totals += page.totals[:, column]
            ceilings = np.maximum(ceilings, page.ceilings[:, column])
        listed = np.concatenate([np.empty(0, np.uint64), *(figures.tags for figures, _ in parts)])
        others = np.setdiff1d(np.fromiter(also, np.uint64), listed)
        shards = shard_of(others, len(self._view.pages))
        for shard in np.unique(shards).tolist():
            for found in self._look_up(shard, others[shards == shard]):
                add(*found)

        figures, missed = joined_figures(parts, self.computed_at), self._missed()
        figures.high += missed[:, None]
        return LiveCounts(
            *(self.computed_at, figures, names),
            *(totals, ceilings + missed),
            author_pairs=self._author_pairs(),
        )

    def curves(self, tags: Sequence[int], window: Window, start: int, buckets: int) -> np.ndarray:
        """A row for each tag, with its counts in so many of the window's buckets from `start`."""
        curves = np.zeros((len(tags), buckets), np.int64)
        wanted = np.array(tags, np.uint64)
        for curve, tag, shard in zip(curves, wanted, shard_of(wanted, len(self._view.pages)), strict=True):
            if shard not in self._columns:
                continue
            view, column = self._columns[shard]
            for page, place in filter(None, [self._tail(shard), (view, column)]):
                first, end = page.offsets[place : place + 2]
                for row in first + np.flatnonzero(page.figures.tags[first:end] == tag):
                    curve += page.curve(row, window, start, buckets)
                    if page is view:
                        _fill_open_bucket(curve, page, row, window, start)
        return curves.clip(0)

    def _look_up(self, shard: int, tags: np.ndarray) -> Iterable[tuple[Figures, int, list[list[str]]]]:
        if shard in self._columns and (tail := self._tail(shard)):
            page, column = tail
            rows = page.rows_of(column)
            rows = rows[np.isin(page.figures.tags[rows], tags)]
            found, (view, place) = page.figures.take(rows), self._columns[shard]
            found.high = found.high + view.gained[place]
            yield found, page.computed_at, page.names(rows)
            tags = np.setdiff1d(tags, found.tags)
        absent = blank_figures(tags)
        absent.high += self._unlisted(shard)[:, None]
        yield absent, self.computed_at, [[""] * len(tags)] * len(WINDOWS)

    def _unlisted(self, shard: int) -> np.ndarray:
        """For each of `PARTS`, the highest count of a tag that is in neither the view nor the tail."""
        if shard not in self._columns:
            return np.zeros(len(PARTS), np.int64)
        view, column = self._columns[shard]
        ceilings = view.ceilings[:, column]
        if ceilings.any() and (tail := self._tail(shard)):
            return np.minimum(ceilings, tail[0].ceilings[:, tail[1]] + view.gained[column])
        return ceilings

    def _tail(self, shard: int) -> tuple[Page, int] | None:
        view, column = self._columns[shard]
        if view.tail in (NO_TAIL, UNKNOWN_TAIL):
            return None
        address = tail_address(self._generation, self._hash >> 64 - TAIL_BITS, shard, view.tail)
        page = self._load_tail(address, view.tail)
        place = page.find(page.ids, int(view.ids[column])) if page else None
        return None if page is None or place is None else (page, place)

    def _missed(self) -> np.ndarray:
        """For each of `PARTS`, the most uses that came while the scope was not admitted."""
        starts = [WINDOWS.get(part, ONE_DAY).start(self.computed_at) for part in PARTS]
        missed = np.full(len(PARTS), 0 if self.exists else self._refused_uses)
        for page, column in self._columns.values():
            missed = np.maximum(missed, page.missed[column] * (page.admitted_at[column] >= np.array(starts)))
        return missed

    def _author_pairs(self) -> tuple[np.ndarray, np.ndarray] | None:
        columns, hashes, before = [np.empty(0, np.int64)], [np.empty(0, np.uint32)], 0
        for page, column in self._columns.values():
            if not page.has_authors[column]:
                return None
            first, end = page.offsets[column : column + 2].tolist()
            own = slice(*page.author_rows.searchsorted([first, end]))
            columns.append(page.author_rows[own].astype(np.int64) - first + before)
            hashes.append(page.author_hashes[own])
            before += end - first
        return np.concatenate(columns), np.concatenate(hashes)


def _fill_open_bucket(curve: np.ndarray, view: Page, row: int, window: Window, start: int) -> None:
    """What a count has beyond its curve came on time since the tail, and so in the view's own bucket."""
    place = (view.computed_at - start) // window.bucket
    if 0 <= place < len(curve):
        rest = view.figures.low[PARTS.index(window.name), row] - curve.sum()
        curve[place] += rest


def load_tail(store: Store, address: tuple[str, str], tail: int) -> Page | None:
    """None if a later one has taken its slot."""
    page = store.get(TAILS, *address)
    return page if page and page.tail == tail else None


def hourly_live_counts(store: Store, heartbeat: Heartbeat, scope: str) -> LiveSeries | None:
    """The curves of the tags in a scope's view."""
    live = LiveScope.read(store, heartbeat, scope)
    if not live.exists:
        return None
    tags, now = live.counts().figures.tags, live.computed_at
    minutes, hours = (
        live.curves(tags.tolist(), window, window.start(now), buckets)
        for window, buckets in ((ONE_HOUR, MINUTES), (ONE_DAY, HOURS))
    )
    return LiveSeries(now, tags, minutes, hours)


def drop_generation(store: Store, generation: str, shards: int) -> None:
    """Deletes all of its views."""
    scopes = store.parts(LIVE_SCOPES, generation)
    live_v1.drop_views(store, [view_key(generation, name) for names in scopes.values() for name in names])
    store.delete(VIEWS, [(view_key(generation, str(page)), "") for page in range(1 << VIEW_BITS)])
    places = [
        (page, shard, slot) for page in range(1 << TAIL_BITS) for shard in range(shards) for slot in (0, 1)
    ]
    store.delete(TAILS, [tail_address(generation, *place) for place in places])
    store.delete(LIVE_SCOPES, [(generation, part) for part in scopes])
