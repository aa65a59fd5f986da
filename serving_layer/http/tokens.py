"""Which paths need which token. It goes by prefix, so that no route added under one can lack the check."""

import asyncio
import hmac
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request

from serving_layer.http.problems import Problem
from upswell.settings import Settings
from upswell.storage import moderators
from upswell.storage.cassandra.store import Store

GUARDED = {"/api/v1/admin": "admin", "/api/v1/events": "ingest"}


def token_for(path: str) -> str | None:
    return next((name for prefix, name in GUARDED.items() if path.startswith(prefix)), None)


class Tokens:
    def __init__(self, settings: Settings, store: Callable[[], Store]) -> None:
        secrets = {"admin": settings.admin_token, "ingest": settings.ingest_token}
        self._tokens = {name: secret.get_secret_value().strip().encode() for name, secret in secrets.items()}
        self._store = store

    async def holder(self, name: str, authorization: bytes) -> str:
        """Who has shown the token of this name. A moderator's own stands in for the admin token."""
        scheme, _, shown = authorization.partition(b" ")
        shown = shown.strip() if scheme.lower() == b"bearer" else b""
        if self._tokens[name] and hmac.compare_digest(shown, self._tokens[name]):
            return name
        if name == "admin" and shown.startswith(moderators.PREFIX.encode()):
            if holder := await asyncio.to_thread(moderators.holder_of, self._store(), shown):
                return holder
            detail = "this moderator's token is unknown or has been revoked"
        elif not self._tokens[name]:
            detail = f"this server has no {name} token; start it with UPSWELL_{name.upper()}_TOKEN set"
        else:
            detail = f"send `Bearer` and the {name} token, which `upswell token {name}` prints"
        raise Problem(401, detail, "Authorization", {"WWW-Authenticate": "Bearer"})


async def _holder(request: Request) -> str:
    return request.scope["trusted"]


Holder = Annotated[str, Depends(_holder)]
