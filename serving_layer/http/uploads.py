"""Admission control for large bodies. An upload holds only the bytes that it has sent, so one that stalls
keeps no other waiting.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Request

from serving_layer.http.problems import RETRY_SOON, Problem
from upswell.core.events.limits import MAX_REQUEST_BYTES

MOST_BYTES = 8 * MAX_REQUEST_BYTES  # of all uploads in one worker
SILENT_SECONDS, UPLOAD_SECONDS = 10, 120


class Uploads:
    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytes]:
        chunks: list[bytes] = []
        clock, size = asyncio.get_running_loop().time, 0
        deadline = clock() + UPLOAD_SECONDS
        try:
            try:
                async with asyncio.timeout(SILENT_SECONDS) as patience:
                    async for chunk in request.stream():
                        chunks.append(chunk)
                        size, self._held = size + len(chunk), self._held + len(chunk)
                        if self._held > MOST_BYTES:
                            raise Problem(
                                503, "Too many uploads are under way. Send it again.", None, RETRY_SOON
                            )
                        patience.reschedule(min(clock() + SILENT_SECONDS, deadline))
            except TimeoutError:
                why = f"stopped arriving for {SILENT_SECONDS} seconds, or took over {UPLOAD_SECONDS} in all"
                raise Problem(408, why, "body", {"Connection": "close"}) from None
            chunks[:] = [b"".join(chunks)]
            yield chunks[0]
        finally:
            self._held -= size
