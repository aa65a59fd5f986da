"""One worker's connections and caches. It starts, and keeps answering, while the servers are away."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Request

from serving_layer.cache.poller import Poller, Published
from serving_layer.cache.responses import AnswerCache
from serving_layer.cache.views import Views
from serving_layer.producer import EventProducer
from upswell.core.errors import UpswellError
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.kafka import Sender, ensure_topics

KAFKA_SECONDS = 5
log = logging.getLogger("upswell.api")


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.sender = Sender(settings, KAFKA_SECONDS)
        self.producer = EventProducer(self.sender)
        self.poller = Poller(settings)
        self.views = Views(self.poller, settings)
        self.cache = AnswerCache(self.poller)
        self.kafka_up = False
        self._kafka_checked = threading.Event()
        self._stopped = threading.Event()

    @property
    def published(self) -> Published:
        return self.poller.published

    def store(self) -> Store:
        return self.poller.store()

    def refresh(self) -> None:
        """Reads what is published now, without waiting for the next poll."""
        self.poller.look()

    @asynccontextmanager
    async def lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=self._watch_kafka, name="kafka-watcher", daemon=True).start()
        await asyncio.to_thread(self.poller.start)
        await asyncio.to_thread(self._kafka_checked.wait)
        yield
        self._stopped.set()
        self.cache.close()
        self.sender.close()
        self.poller.stop()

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
