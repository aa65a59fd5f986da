"""Reconciliation: copies to Cassandra the moderators' decisions that only Kafka has, while the API runs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import FastAPI

from serving_layer.backend import Backend
from upswell.core.errors import Unavailable
from upswell.storage.decisions import catch_up

CATCH_UP_SECONDS = 3
log = logging.getLogger("upswell.api")


@asynccontextmanager
async def reconciling_decisions(app: FastAPI) -> AsyncIterator[None]:
    """Runs once before the first answer, so that a Cassandra that lost its data lifts no block."""
    backend: Backend = app.state.backend

    def reconcile() -> None:
        try:
            if backend.kafka_up and catch_up(backend.settings, backend.store()):
                backend.refresh()
        except Unavailable:
            pass  # the backend reports a server that is away
        except Exception as error:
            log.warning("Could not copy decisions from Kafka: %s", error)

    async def keep_reconciling() -> None:
        while True:
            await asyncio.sleep(CATCH_UP_SECONDS)
            await asyncio.to_thread(reconcile)

    await asyncio.to_thread(reconcile)
    reconciliation = asyncio.create_task(keep_reconciling())
    yield
    reconciliation.cancel()
    with suppress(asyncio.CancelledError):
        await reconciliation
