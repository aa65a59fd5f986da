"""Admission of scopes by traffic: least-frequently-used eviction, with exponential decay.

The `max_scopes` busiest scopes have live lists. Every shard sees the same traffic, and so keeps the same
table. For a scope that is admitted late or again, `missed` bounds the uses that it was not there to count.
"""

from dataclasses import dataclass
from functools import lru_cache

import msgspec
import numpy as np
import polars as pl

from upswell.core.events.strings import hashes as hashes_of
from upswell.core.hashing import hash_texts
from upswell.core.live_pages import VIEW_BITS
from upswell.core.scopes import GLOBAL, scope_name, scopes_of
from upswell.core.sketches import count_min
from upswell.core.sketches.kernel import offsets_of
from upswell.core.sketches.uses import Places
from upswell.core.windows import HOUR, ONE_DAY

SEPARATOR = "\x1f"  # a place is its kind, region and language, joined by this
HALF_LIFE = 12 * HOUR
KEPT = 2 * ONE_DAY.length + 2 * HOUR  # after its last use, a scope is in no window
ADVANTAGE = 1.5  # on an admitted scope's uses after the first, so that close rivals don't take turns
SKETCH_WIDTH = 1 << 16
NAMED_REFUSALS = 20
ROW = np.dtype(
    [("hash", "<u8"), ("id", "<u8"), ("score", "<f8")]
    + [(name, "<i8") for name in ("uses", "last_seen", "missed", "admitted_at")]
)
_ALWAYS = (GLOBAL, scope_name(kind="search"))


@dataclass(frozen=True)
class Traffic:
    """Uses by place, without retractions."""

    places: list[str]
    uses: np.ndarray


class ScopeTable(msgspec.Struct):
    """The admitted scopes, and as many of the refused ones again."""

    names: list[str] = []
    rows: bytes = b""  # ROW, in order of hash; `id` is 0 unless it is admitted
    decayed_at: int = 0
    # Count-min sketches of the uses of scopes that left the table: the present one, and the one before.
    forgotten: list[bytes] = []
    rotated_at: int = 0


class Scopes:
    def __init__(self, table: ScopeTable) -> None:
        self._table, self._rows = table, np.frombuffer(table.rows, ROW).copy()

    @property
    def admitted(self) -> np.ndarray:
        """Their rows, in order of id."""
        rows = self._rows[self._rows["id"] != 0]
        return rows[rows["id"].argsort()]

    def admitted_names(self) -> list[str]:
        return [self._table.names[row] for row in np.flatnonzero(self._rows["id"]).tolist()]

    def refusals(self, now: int) -> tuple[list[str], int, int]:
        """The names of the busiest refused scopes, how many are refused, and the most uses that one has."""
        rows = self._rows
        refused = np.flatnonzero((rows["id"] == 0) & (rows["last_seen"] >= ONE_DAY.start(now)))
        busiest = refused[np.argsort(-rows["score"][refused], kind="stable")[:NAMED_REFUSALS]]
        most = max(rows["uses"][refused].max(initial=0), sum(one.max() for one in self._sketches()))
        return [self._table.names[row] for row in busiest.tolist()], len(refused), int(most)

    def update(self, traffic: list[Traffic], now: int, limit: int, sequence: int) -> np.ndarray:
        """Returns the ids of the scopes that were admitted or evicted."""
        table, before = self._table, self._rows["id"].copy()
        self._rows["score"] *= 0.5 ** ((now - table.decayed_at) / HALF_LIFE)
        table.decayed_at = now
        if now - table.rotated_at > KEPT:
            table.forgotten, table.rotated_at = [b"", *table.forgotten[:1]], now
        self._keep(self._rows["last_seen"] >= now - KEPT)
        if places := [place for one in traffic for place in one.places]:
            self._count(places, np.concatenate([one.uses for one in traffic]), now)
        self._admit(now, limit, sequence)
        table.rows = self._rows.tobytes()
        changed = np.setxor1d(before, self._rows["id"])
        return changed[changed != 0]

    def places(self, places: list[str]) -> Places:
        """The admitted scopes of each place."""
        admitted = self.admitted
        owners, _, hashes = _fan_out(places)
        by_hash = admitted["hash"].argsort()
        known = np.isin(hashes, admitted["hash"])
        members = by_hash[admitted["hash"][by_hash].searchsorted(hashes[known])]
        return Places(
            admitted["id"].copy(), offsets_of(np.bincount(owners[known], minlength=len(places))), members
        )

    def _count(self, places: list[str], uses: np.ndarray, now: int) -> None:
        owners, names, hashes = _fan_out(places)
        seen, first, scope = np.unique(hashes, return_index=True, return_inverse=True)
        if len(unknown := np.flatnonzero(~np.isin(seen, self._rows["hash"], assume_unique=True))):
            new, bounds = np.zeros(len(unknown), ROW), np.empty(len(unknown), np.int64)
            new["hash"] = seen[unknown]
            for sketch in self._sketches():
                count_min.bound_each(sketch, seen[unknown], bounds)
                new["uses"] += bounds
            self._rows = np.concatenate([self._rows, new])
            self._table.names = self._table.names + [names[row] for row in first[unknown].tolist()]
            self._keep(self._rows["hash"].argsort())
        rows, counts = (
            self._rows["hash"].searchsorted(seen),
            np.bincount(scope, uses[owners]).astype(np.int64),
        )
        # Until it is admitted, all that a scope has had before this micro-batch is missed.
        waiting = rows[self._rows["id"][rows] == 0]
        self._rows["missed"][waiting] = self._rows["uses"][waiting]
        self._rows["score"][rows] += counts
        self._rows["uses"][rows] += counts
        self._rows["last_seen"][rows] = now

    def _admit(self, now: int, limit: int, sequence: int) -> None:
        rows, always = self._rows, np.isin(self._rows["hash"], np.array(hash_texts(list(_ALWAYS)), np.uint64))
        inside = rows["id"] != 0
        priority = np.where(
            inside, np.maximum(ADVANTAGE * (rows["score"] - 1) + 1, rows["score"]), rows["score"]
        )
        priority[~inside & (rows["last_seen"] < now)] = -1 / (
            1 + priority[~inside & (rows["last_seen"] < now)]
        )
        priority[always] = np.inf
        order, rank = np.lexsort((~inside, -priority)), np.empty(len(rows), np.int64)
        rank[order] = np.arange(len(rows)) - always.sum()
        entering = (rank < limit) & ~inside & (rows["last_seen"] == now)
        # A new id keeps out what the summaries still hold of an earlier stay. It stays on the same page.
        salt = np.uint64((sequence * 0x9E3779B97F4A7C15) % (1 << 64 - VIEW_BITS))
        rows["id"][entering], rows["admitted_at"][entering] = rows["hash"][entering] ^ salt, now
        rows["id"][rank >= limit] = 0
        if (dropped := rank >= 2 * limit).any():
            forgotten = self._table.forgotten or [b""]
            sketch = np.frombuffer(
                forgotten[0] or bytes(4 * count_min.DEPTH * SKETCH_WIDTH), np.uint32
            ).copy()
            count_min.raise_each(sketch, rows["hash"][dropped], rows["uses"][dropped])
            self._table.forgotten = [sketch.tobytes(), *forgotten[1:]]
            self._keep(~dropped)

    def _keep(self, rows: np.ndarray) -> None:
        """Takes marks, or an order."""
        if rows.dtype != np.bool_ or not rows.all():
            self._table.names = [self._table.names[row] for row in np.arange(len(self._rows))[rows].tolist()]
            self._rows = self._rows[rows]

    def _sketches(self) -> list[np.ndarray]:
        return [np.frombuffer(sketch, np.uint32).copy() for sketch in self._table.forgotten if sketch]


def _fan_out(places: list[str]) -> tuple[np.ndarray, list[str], np.ndarray]:
    """A row for each scope of each place: the place's index, the scope's name and its hash."""
    scopes = [_scopes_of(place) for place in places]
    names = [name for own in scopes for name in own]
    owners = np.repeat(np.arange(len(places)), np.fromiter(map(len, scopes), np.int64, len(scopes)))
    return owners, names, hashes_of(pl.Series(names, dtype=pl.String))


@lru_cache(maxsize=200_000)
def _scopes_of(place: str) -> list[str]:
    kind, region, lang = place.split(SEPARATOR)
    return scopes_of(region, lang, kind)
