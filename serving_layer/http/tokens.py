"""Which paths need which token. It goes by prefix, so that no route added under one can lack the check."""

import hmac

from serving_layer.http.problems import Problem
from upswell.settings import Settings

GUARDED = {"/api/v1/admin": "admin", "/api/v1/events": "ingest"}


def token_for(path: str) -> str | None:
    return next((name for prefix, name in GUARDED.items() if path.startswith(prefix)), None)


class Tokens:
    def __init__(self, settings: Settings) -> None:
        secrets = {"admin": settings.admin_token, "ingest": settings.ingest_token}
        self._tokens = {name: secret.get_secret_value().strip().encode() for name, secret in secrets.items()}

    def refusal(self, name: str, authorization: bytes) -> Problem | None:
        scheme, _, shown = authorization.partition(b" ")
        if not self._tokens[name]:
            detail = f"this server has no {name} token; start it with UPSWELL_{name.upper()}_TOKEN set"
        elif hmac.compare_digest(shown.strip(), self._tokens[name]) and scheme.lower() == b"bearer":
            return None
        else:
            detail = f"send `Bearer` and the {name} token, which `upswell token {name}` prints"
        return Problem(401, detail, "Authorization", {"WWW-Authenticate": "Bearer"})
