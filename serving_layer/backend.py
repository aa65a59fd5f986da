"""One worker's connections and caches. It starts, and keeps answering, while the servers are away."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Request

from serving_layer.cache import AnswerCache
from serving_layer.intake import Intake
from serving_layer.published import Published, Watcher
from serving_layer.views import Views
from upswell.core.errors import UpswellError
from upswell.settings import Settings
from upswell.storage.cassandra import Store
from upswell.storage.kafka import Sender, ensure_topics

KAFKA_SECONDS = 5
log = logging.getLogger("upswell.api")


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.sender = Sender(settings, KAFKA_SECONDS)
        self.intake = Intake(self.sender)
        self.watcher = Watcher(settings)
        self.views = Views(self.watcher, settings)
        self.cache = AnswerCache(self.watcher)
        self.kafka_up = False
        self._kafka_checked = threading.Event()
        self._stopped = threading.Event()

    @property
    def published(self) -> Published:
        return self.watcher.published

    def store(self) -> Store:
        return self.watcher.store()

    def refresh(self) -> None:
        """Reads what is published now, without waiting for the next poll."""
        self.watcher.look()

    @asynccontextmanager
    async def lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=self._watch_kafka, name="kafka-watcher", daemon=True).start()
        await asyncio.to_thread(self.watcher.start)
        await asyncio.to_thread(self._kafka_checked.wait)
        yield
        self._stopped.set()
        self.cache.close()
        self.sender.close()
        self.watcher.stop()

    def _watch_kafka(self) -> None:
        while not self._stopped.is_set():
            first = not self._kafka_checked.is_set()
            try:
                if not self.kafka_up:
                    ensure_topics(self.settings, KAFKA_SECONDS)
                self.sender.check(KAFKA_SECONDS)
                if not (self.kafka_up or first):
                    log.warning("Kafka answers again.")
                self.kafka_up = True
            except UpswellError as error:
                if self.kafka_up or first:
                    log.warning(str(error))
                self.kafka_up = False
            finally:
                self._kafka_checked.set()
            self._stopped.wait(2 if self.kafka_up else 0.5)


async def _backend(request: Request) -> Backend:
    return request.app.state.backend


Backed = Annotated[Backend, Depends(_backend)]
