"""Moderators' bearer tokens. Only a SHA-256 of each is stored, and every use reads it anew."""

import hashlib
import re
import secrets

import msgspec

from upswell import clock
from upswell.core.errors import UpswellError
from upswell.storage.cassandra.store import KeyValueTable, Store

PREFIX = "upswell_"
NAME = re.compile(r"\w[\w.@-]{0,63}")
RESERVED = ("admin", "ingest", "airflow")


class Moderator(msgspec.Struct, frozen=True):
    name: str
    digest: str  # empty once it is revoked
    created_at: int
    revoked_at: int | None = None


MODERATORS = KeyValueTable("moderation", "moderators", Moderator)  # part: the name, case folded


def create_token(store: Store, name: str) -> str:
    if not NAME.fullmatch(name) or name.casefold() in RESERVED:
        raise UpswellError(
            f"{name!r} can't name a moderator. Use up to 64 letters, digits and _.@-, "
            f"and none of {', '.join(RESERVED)}."
        )
    if (known := store.get(MODERATORS, part=name.casefold())) and known.digest:
        raise UpswellError(
            f"{known.name} has a token. To replace it, run `upswell token revoke {name}` first."
        )
    token = PREFIX + secrets.token_urlsafe(32)
    store.put(MODERATORS, Moderator(name, _digest(token.encode()), clock.now()), part=name.casefold())
    return token


def revoke_token(store: Store, name: str) -> None:
    known = store.get(MODERATORS, part=name.casefold())
    if known is None:
        raise UpswellError(f"No moderator is named {name!r}. `upswell token list` shows them.")
    if known.digest:
        store.put(MODERATORS, Moderator(known.name, "", known.created_at, clock.now()), part=name.casefold())


def moderators(store: Store) -> list[Moderator]:
    return list(store.parts(MODERATORS).values())


def holder_of(store: Store, token: bytes) -> str | None:
    digest = _digest(token)
    return next((one.name for one in moderators(store) if one.digest == digest), None)


def _digest(token: bytes) -> str:
    """A token has 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token).hexdigest()
