"""Everyone in a scope gets the same answer, so each is built once per refresh and kept as bytes."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import msgspec
from cachetools import TTLCache
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from serving_layer.metrics import BUILD_SECONDS
from serving_layer.published import KEEP_SECONDS, Published, Watcher
from upswell.core.errors import Unavailable

MOST_BYTES = 128 << 20
MOST_URLS = 50_000
LONGEST_URL = 1_024
ENTRY_BYTES = 2_048  # what an entry takes beside its body
BUILDERS = 4
MOST_BUILDS = 20_000
# A new heartbeat outdates every list at once. While the builders are busy, a list that has just been
# outdated is served once more as it is renewed. A block must not wait that long.
GRACE_SECONDS, URGENT_GRACE_SECONDS = 4.0, 1.5
PUBLIC_HEADERS = [(b"access-control-allow-origin", b"*"), (b"access-control-expose-headers", b"etag")]

Headers = list[tuple[bytes, bytes]]


@dataclass(frozen=True)
class Document:
    """An answer that is not JSON."""

    text: str
    headers: dict[str, str]


Build = Callable[[Published], object]


@dataclass(frozen=True, slots=True)
class Question:
    key: Hashable  # equal for all URLs that get the same answer
    build: Build
    route: str


class Ready(Response):
    """An answer with nothing left to work out. Many requests share one."""

    def __init__(self, answer: object, published: Published) -> None:
        self.published = published
        self.background = None
        self.status_code = 200
        own = answer.headers if isinstance(answer, Document) else {"content-type": "application/json"}
        self.body = answer.text.encode() if isinstance(answer, Document) else msgspec.json.encode(answer)
        # From the content, so that every worker gives the same one.
        self._etag = b'"%s"' % hashlib.blake2b(self.body, digest_size=12).hexdigest().encode()
        self._validators = [(b"etag", self._etag), (b"cache-control", b"public, max-age=1"), *PUBLIC_HEADERS]
        self.raw_headers = [
            *((name.encode(), value.encode()) for name, value in own.items()),
            (b"content-length", b"%d" % len(self.body)),
            *self._validators,
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.send_to(scope["headers"], send)

    async def send_to(self, asked: Headers, send: Send) -> int:
        status, headers, body = 200, self.raw_headers, self.body
        for name, value in asked:
            if name == b"if-none-match" and (self._etag in value or value == b"*"):
                status, headers, body = 304, self._validators, b""
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        return status


class AnswerCache:
    """Lives on the event loop; only the builds run in threads."""

    def __init__(self, watcher: Watcher, most_bytes: int = MOST_BYTES) -> None:
        self._watcher = watcher
        self.questions: dict[tuple[str, bytes], Question] = {}  # by path and query
        self._ready: TTLCache[Hashable, Ready] = TTLCache(
            most_bytes, KEEP_SECONDS, getsizeof=lambda ready: len(ready.body) + ENTRY_BYTES
        )
        self._building: dict[Hashable, asyncio.Future[Ready]] = {}
        # Renewals that nobody waits for. The loop starts them one by one, so they can't crowd out its work.
        self._due: OrderedDict[Hashable, Question] = OrderedDict()
        self._threads = ThreadPoolExecutor(2 * BUILDERS, "build")

    async def answer(self, request: Request, key: tuple, build: Build, *, by_url: bool = True) -> Ready:
        """For routes. Once a URL has been answered, later requests for it skip routing and validation."""
        scope = request.scope
        question = Question((scope["route"].path, *key), build, scope["route"].path)
        ready = self.at_hand(question) or await self.built(question)
        if by_url and len(scope["path"]) + len(scope["query_string"]) <= LONGEST_URL:
            if len(self.questions) >= MOST_URLS:
                self.questions.clear()
            self.questions[scope["path"], scope["query_string"]] = question
        return ready

    def at_hand(self, question: Question) -> Ready | None:
        try:
            ready = self._ready[question.key]
        except KeyError:
            return None
        then, current = ready.published, self._watcher.published
        if then is current:
            return ready
        grace = GRACE_SECONDS if then.differs_only_in_heartbeat(current) else URGENT_GRACE_SECONDS
        if len(self._building) >= BUILDERS and time.monotonic() - then.outdated_at < grace:
            if question.key not in self._building:
                self._due[question.key] = question
            return ready
        return None

    async def built(self, question: Question) -> Ready:
        # Shielded: the build is shared, and outlives a request that gives up.
        return await asyncio.shield(self._start(question))

    def close(self) -> None:
        self._due.clear()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _start(self, question: Question) -> asyncio.Future[Ready]:
        if building := self._building.get(question.key):
            return building
        if len(self._building) >= MOST_BUILDS:
            raise Unavailable("Too many different answers are being built.")

        def finish(build: asyncio.Future[Ready]) -> None:
            del self._building[question.key]
            if build.cancelled() or build.exception():
                self._ready.pop(question.key, None)
            else:
                self._ready[question.key] = build.result()
            while self._due and len(self._building) < BUILDERS:
                self._start(next(iter(self._due.values())))

        self._due.pop(question.key, None)
        building = asyncio.get_running_loop().run_in_executor(self._threads, self._build, question)
        building.add_done_callback(finish)
        self._building[question.key] = building
        return building

    def _build(self, question: Question) -> Ready:
        published = self._watcher.published
        with BUILD_SECONDS.labels(question.route).time():
            return Ready(question.build(published), published)
