"""Validates events, and produces the valid ones to Kafka. Concurrent requests are batched.

A public message is sent unchanged; of any other, only its id.
"""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import polars as pl

from serving_layer.http.uploads import Uploads
from serving_layer.metrics import ACCEPTED, FAILED, REJECTED
from upswell.clock import now
from upswell.core.events.parsing import parse_messages
from upswell.core.events.visibility import redacted
from upswell.storage.kafka import Sender

BULK_AT_ONCE = 4

Waiting = list[asyncio.Future[str | None]]


class EventProducer:
    """The parser and a flush each cost much the same for one event as for a hundred, so posts that wait
    at the same time share them. A lone post waits for no other.
    """

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._values: list[bytes] = []
        self._waiting: Waiting = []
        self._parsing = False
        self._parser = ThreadPoolExecutor(1, "intake")
        self.bulk_slots = asyncio.Semaphore(BULK_AT_ONCE)  # bounds the unpacked bodies in memory
        self.uploads = Uploads()

    def accept(self, value: bytes) -> asyncio.Future[str | None]:
        """Gives None once Kafka has the event, or why it is not valid."""
        outcome = asyncio.get_running_loop().create_future()
        self._values.append(value)
        self._waiting.append(outcome)
        if not self._parsing:
            self._parse_gathered()
        return outcome

    def submit(self, values: list[bytes]) -> tuple[dict[int, str], Future[None]]:
        """Blocks while it parses. Gives the reasons for the invalid ones, and the others' acknowledgement."""
        column = pl.Series(values, dtype=pl.Binary)
        parsed = parse_messages(column, now()).posts
        reasons = parsed["reason"]
        if (parsed["kind"] == "delete").any():  # as which a message that isn't public is read
            values = redacted(column).to_list()
        rejected: dict[int, str] = {}
        if reasons.null_count() < len(values):
            rejected = dict(zip(reasons.is_not_null().arg_true(), reasons.drop_nulls(), strict=True))
            values = [value for index, value in enumerate(values) if index not in rejected]
            REJECTED.inc(len(rejected))
        sent = self._sender.submit(values)
        sent.add_done_callback(lambda _: (FAILED if sent.exception() else ACCEPTED).inc(len(values)))
        return rejected, sent

    def _parse_gathered(self) -> None:
        values, waiting = self._values, self._waiting
        self._values, self._waiting, self._parsing = [], [], bool(values)
        if values:
            parsed = asyncio.get_running_loop().run_in_executor(self._parser, self.submit, values)
            parsed.add_done_callback(partial(self._parsed, waiting))

    def _parsed(self, waiting: Waiting, parsed: asyncio.Future) -> None:
        self._parse_gathered()
        if parsed.exception():
            return _settle(waiting, parsed)
        rejected, sent = parsed.result()
        for index, reason in rejected.items():
            if not waiting[index].done():
                waiting[index].set_result(reason)
        asyncio.wrap_future(sent).add_done_callback(partial(_settle, waiting))


def _settle(waiting: Waiting, finished: asyncio.Future) -> None:
    error = finished.exception()
    for outcome in waiting:
        if outcome.done():
            continue
        if error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
