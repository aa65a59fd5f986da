"""What happens before routing: ready answers, CORS, tokens, the size of bodies, and timing."""

from time import perf_counter

from fastapi import FastAPI, Response
from starlette.types import Message, Receive, Scope, Send

from serving_layer.backend import Backend
from serving_layer.cache import PUBLIC_HEADERS, Question
from serving_layer.metrics import request_timer
from serving_layer.problems import Problem, problem_response, too_large
from serving_layer.tokens import Tokens, token_for
from upswell.core.errors import UpswellError
from upswell.core.limits import MAX_EVENT_BYTES, MAX_REQUEST_BYTES

MAX_ADMIN_BYTES = 8 << 20
PREFLIGHT = {
    "Allow": "GET, HEAD, OPTIONS",
    "Access-Control-Allow-Methods": "GET, HEAD",
    "Access-Control-Allow-Headers": "*, Authorization",
    "Access-Control-Max-Age": "86400",
}


class Front:
    def __init__(self, app: FastAPI, backend: Backend) -> None:
        self.app = app
        self._cache = backend.cache
        self._tokens = Tokens(backend.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began = perf_counter()
        question = self._cache.questions.get((scope["path"], scope["query_string"]))
        if question is None or scope["method"] != "GET":
            return await self._route(scope, receive, send, began)
        try:
            ready = self._cache.at_hand(question) or await self._cache.built(question)
        except (Problem, UpswellError) as error:
            return await self._route(scope, receive, send, began, (question, error))
        request_timer(question.route, await ready.send_to(scope["headers"], send))(perf_counter() - began)

    async def _route(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        began: float,
        failed: tuple[Question, Exception] | None = None,
    ) -> None:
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
        refusal = failed[1] if failed else self._refusal(headers, token, limit)
        try:
            if refusal:
                await problem_response(refusal)(scope, receive, watched)
            elif public and scope["method"] == "OPTIONS" and b"access-control-request-method" in headers:
                await Response(status_code=204, headers=PREFLIGHT)(scope, receive, watched)
            else:
                if token:
                    scope["trusted"] = True
                await self.app(scope, _limited(receive, limit), watched)
        finally:
            # By template, never by path, so that no client can add labels.
            route = failed[0].route if failed else getattr(scope.get("route"), "path", "other")
            request_timer(route, status)(perf_counter() - began)

    def _refusal(self, headers: dict[bytes, bytes], token: str | None, limit: int) -> Problem | None:
        if token and (refusal := self._tokens.refusal(token, headers.get(b"authorization", b""))):
            return refusal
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
