"""ASGI middleware: cached responses, CORS, tokens, body limits and timing, all before routing."""

from time import perf_counter

from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from serving_layer.backend import Backend
from serving_layer.cache.responses import PUBLIC_HEADERS
from serving_layer.http.parameters import refuse_unknown
from serving_layer.http.problems import Problem, problem_response, too_large
from serving_layer.http.tokens import Tokens, token_for
from serving_layer.metrics import request_timer
from serving_layer.routes import events
from upswell.core.errors import UpswellError
from upswell.core.events.limits import MAX_EVENT_BYTES, MAX_REQUEST_BYTES

MAX_ADMIN_BYTES = 8 << 20
PREFLIGHT = {
    "Allow": "GET, HEAD, OPTIONS",
    "Access-Control-Allow-Methods": "GET, HEAD",
    "Access-Control-Allow-Headers": "*, Authorization",
    "Access-Control-Max-Age": "86400",
}


class Middleware:
    def __init__(self, app: FastAPI, backend: Backend) -> None:
        self.app = app
        self._cache = backend.cache
        self._tokens = Tokens(backend.settings, backend.store)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began = perf_counter()
        cache_key = self._cache.keys_by_url.get((scope["path"], scope["query_string"]))
        if cache_key and scope["method"] == "GET":
            try:
                response = self._cache.at_hand(cache_key) or await self._cache.built(cache_key)
            except (Problem, UpswellError):
                pass  # the route meets the same fault, and answers with it
            else:
                status = await response.send_to(scope["headers"], send)
                return request_timer(cache_key.route, status)(perf_counter() - began)
        await self._route(scope, receive, send, began)

    async def _route(self, scope: Scope, receive: Receive, send: Send, began: float) -> None:
        status, token = 500, token_for(scope["path"])
        if scope["method"] == "HEAD":
            scope = {**scope, "method": "GET"}  # the server leaves the body out
        public = token is None and scope["path"].startswith(("/api/", "/openapi.json"))

        async def watched(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], message["headers"]
                if public and PUBLIC_HEADERS[0] not in headers:
                    message["headers"] = [*headers, *PUBLIC_HEADERS]
                elif token == "admin":
                    message["headers"] = [*headers, (b"cache-control", b"no-store")]
            await send(message)

        headers = dict(scope["headers"])
        limit = _body_limit(scope["path"], token)
        one_event = (scope["method"], scope["path"]) == ("POST", events.router.prefix)
        try:
            if refusal := await self._refusal(scope, headers, token, limit):
                await problem_response(refusal)(scope, receive, watched)
            elif public and scope["method"] == "OPTIONS" and b"access-control-request-method" in headers:
                await Response(status_code=204, headers=PREFLIGHT)(scope, receive, watched)
            elif one_event:
                response = await self._send_event(
                    Request({**scope, "app": self.app}, _limited(receive, limit))
                )
                await response(scope, receive, watched)
            else:
                await self.app(scope, _limited(receive, limit), watched)
        finally:
            # By template, never by path, so that no client can add labels.
            route = scope["path"] if one_event else getattr(scope.get("route"), "path", "other")
            request_timer(route, status)(perf_counter() - began)

    async def _send_event(self, request: Request) -> Response:
        """Routing would cost more than all else that a single post needs."""
        try:
            if request.scope["query_string"]:
                refuse_unknown(request, known=())
            return await events.send_event(request)
        except (Problem, UpswellError, ClientDisconnect) as error:
            return problem_response(error, trusted=True)

    async def _refusal(
        self, scope: Scope, headers: dict[bytes, bytes], token: str | None, limit: int
    ) -> Exception | None:
        if token:
            try:
                scope["trusted"] = await self._tokens.holder(token, headers.get(b"authorization", b""))
            except (Problem, UpswellError) as refusal:
                return refusal
        if token and b"upgrade" in headers:  # one that protocol.py missed, so the body may be lost
            return Problem(400, "this server speaks only HTTP/1.1; leave the header out", "Upgrade")
        return too_large(limit) if int(headers.get(b"content-length", 0)) > limit else None


def _body_limit(path: str, token: str | None) -> int:
    if token == "admin":
        return MAX_ADMIN_BYTES
    return MAX_REQUEST_BYTES if token and path.endswith("/bulk") else MAX_EVENT_BYTES


def _limited(receive: Receive, limit: int) -> Receive:
    """For a chunked body, which states no length."""
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise too_large(limit)
        return message

    return counted
