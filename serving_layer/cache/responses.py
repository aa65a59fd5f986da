"""A response cache with single-flight builds and stale-while-revalidate.

Everyone in a scope gets the same answer, so each is built once per refresh and kept as bytes.
"""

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

from serving_layer.cache.poller import KEEP_SECONDS, Poller, Published
from serving_layer.metrics import BUILD_SECONDS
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
class CacheKey:
    key: Hashable  # equal for all URLs that get the same answer
    build: Build
    route: str


class CachedResponse(Response):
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

    def __init__(self, poller: Poller, most_bytes: int = MOST_BYTES) -> None:
        self._watcher = poller
        self.keys_by_url: dict[tuple[str, bytes], CacheKey] = {}  # by path and query
        self._responses: TTLCache[Hashable, CachedResponse] = TTLCache(
            most_bytes, KEEP_SECONDS, getsizeof=lambda response: len(response.body) + ENTRY_BYTES
        )
        self._building: dict[Hashable, asyncio.Future[CachedResponse]] = {}
        # Renewals that nobody waits for. The loop starts them one by one, so they can't crowd out its work.
        self._due: OrderedDict[Hashable, CacheKey] = OrderedDict()
        self._threads = ThreadPoolExecutor(2 * BUILDERS, "build")

    async def answer(
        self, request: Request, key: tuple, build: Build, *, by_url: bool = True
    ) -> CachedResponse:
        """For routes. Once a URL has been answered, later requests for it skip routing and validation."""
        scope = request.scope
        cache_key = CacheKey((scope["route"].path, *key), build, scope["route"].path)
        response = self.at_hand(cache_key) or await self.built(cache_key)
        if by_url and len(scope["path"]) + len(scope["query_string"]) <= LONGEST_URL:
            if len(self.keys_by_url) >= MOST_URLS:
                self.keys_by_url.clear()
            self.keys_by_url[scope["path"], scope["query_string"]] = cache_key
        return response

    def at_hand(self, cache_key: CacheKey) -> CachedResponse | None:
        try:
            response = self._responses[cache_key.key]
        except KeyError:
            return None
        then, current = response.published, self._watcher.published
        if then is current:
            return response
        grace = GRACE_SECONDS if then.differs_only_in_heartbeat(current) else URGENT_GRACE_SECONDS
        if len(self._building) >= BUILDERS and time.monotonic() - then.outdated_at < grace:
            if cache_key.key not in self._building:
                self._due[cache_key.key] = cache_key
            return response
        return None

    async def built(self, cache_key: CacheKey) -> CachedResponse:
        # Shielded: the build is shared, and outlives a request that gives up.
        return await asyncio.shield(self._start(cache_key))

    def close(self) -> None:
        self._due.clear()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _start(self, cache_key: CacheKey) -> asyncio.Future[CachedResponse]:
        if building := self._building.get(cache_key.key):
            return building
        if len(self._building) >= MOST_BUILDS:
            raise Unavailable("Too many different answers are being built.")

        def finish(build: asyncio.Future[CachedResponse]) -> None:
            del self._building[cache_key.key]
            if build.cancelled() or build.exception():
                self._responses.pop(cache_key.key, None)
            else:
                self._responses[cache_key.key] = build.result()
            while self._due and len(self._building) < BUILDERS:
                self._start(next(iter(self._due.values())))

        self._due.pop(cache_key.key, None)
        building = asyncio.get_running_loop().run_in_executor(self._threads, self._build, cache_key)
        building.add_done_callback(finish)
        self._building[cache_key.key] = building
        return building

    def _build(self, cache_key: CacheKey) -> CachedResponse:
        published = self._watcher.published
        with BUILD_SECONDS.labels(cache_key.route).time():
            return CachedResponse(cache_key.build(published), published)
