"""Keeps Cassandra's copy of the moderators' decisions level with Kafka's, while the API runs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import FastAPI

from serving_layer.backend import Backend
from upswell.core.errors import Unavailable
from upswell.storage.moderation import catch_up

CATCH_UP_SECONDS = 3
log = logging.getLogger("upswell.api")


@asynccontextmanager
async def keeping_the_copy_whole(app: FastAPI) -> AsyncIterator[None]:
    """Runs once before the first answer, so that a Cassandra that lost its data lifts no block."""
    backend: Backend = app.state.backend

    def mend() -> None:
        try:
            if backend.kafka_up and catch_up(backend.settings, backend.store()):
                backend.refresh()
        except Unavailable:
            pass  # the backend reports a server that is away
        except Exception as error:
            log.warning("Could not copy decisions from Kafka: %s", error)

    async def keep_mending() -> None:
        while True:
            await asyncio.sleep(CATCH_UP_SECONDS)
            await asyncio.to_thread(mend)

    await asyncio.to_thread(mend)
    mending = asyncio.create_task(keep_mending())
    yield
    mending.cancel()
    with suppress(asyncio.CancelledError):
        await mending
