"""Which scopes have live lists, and which shard counts each. Every shard keeps the same registry."""

from functools import lru_cache
from itertools import islice

import msgspec
import numpy as np

from upswell.core.hashing import hash_texts
from upswell.core.scopes import GLOBAL, LANGUAGE, scope_name, scopes_of
from upswell.core.sketches.kernel import offsets_of
from upswell.core.sketches.uses import Places
from upswell.core.windows import HOUR, ONE_DAY

Place = tuple[str | None, str | None, str]  # region, language, kind
REFUSED_NAMES = 1_000
_ALWAYS = (GLOBAL, scope_name(kind="search"))
_scopes_of = lru_cache(maxsize=100_000)(scopes_of)


class ScopeRegistry(msgspec.Struct):
    last_seen: dict[str, int] = {}
    refused: dict[str, int] = {}  # with the time of their last post that only their parents counted

    def expire(self, now: int) -> None:
        oldest = ONE_DAY.previous(now)[0] - HOUR
        self.last_seen = {name: time for name, time in self.last_seen.items() if time >= oldest}
        self.refused = {name: time for name, time in self.refused.items() if time >= ONE_DAY.start(now)}

    def admit(self, places: list[Place], now: int, limit: int) -> None:
        room = limit - len(self.last_seen) + sum(name in self.last_seen for name in _ALWAYS)
        for name in dict.fromkeys(name for place in places for name in _scopes_of(*place)):
            if name in self.last_seen or name in _ALWAYS:
                self.last_seen[name] = now
            elif room > 0:
                self.last_seen[name], room = now, room - 1
            elif name in self.refused or len(self.refused) < REFUSED_NAMES:
                self.refused[name] = now

    def owned(self, shard: int, shards: int) -> dict[str, int]:
        """The shard's scopes and their ids, in order of id."""
        names = list(self.last_seen)
        pairs = sorted(zip(hash_texts(names), names, strict=True))
        return {name: scope for scope, name in pairs if _shard_of(name, scope, shards) == shard}

    def some_refused(self) -> list[str]:
        return list(islice(self.refused, 20))


def _shard_of(name: str, scope: int, shards: int) -> int:
    """`global` is as much work as all languages together, so they are kept apart."""
    if name == GLOBAL or shards == 1:
        return 0
    return 1 + scope % (shards - 1) if name.startswith(LANGUAGE) else scope % shards


def memberships(places: list[Place], owned: dict[str, int]) -> Places:
    index = {name: number for number, name in enumerate(owned)}
    members = [[index[name] for name in _scopes_of(*place) if name in index] for place in places]
    return Places(
        scopes=np.array(list(owned.values()), np.uint64),
        offsets=offsets_of(np.array([len(scopes) for scopes in members], np.int64)),
        members=np.array([scope for scopes in members for scope in scopes], np.int64),
    )
