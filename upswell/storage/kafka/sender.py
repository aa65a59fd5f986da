"""A Kafka producer with group commit. It reports success only for what the brokers have acknowledged."""

import queue
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import repeat

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from upswell.core.errors import Unavailable
from upswell.settings import Settings
from upswell.storage.kafka.connection import TIMEOUT, Faults, client_config

PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "compression.type": "lz4",
    "batch.size": 900_000,
    "batch.num.messages": 10_000,
    # Every send ends in a flush, so lingering costs no latency and only fills batches.
    "linger.ms": 50,
    "sticky.partitioning.linger.ms": 5,
    "queue.buffering.max.messages": 500_000,
    # A report for each message would nearly double the cost of sending it.
    "delivery.report.only.error": True,
}
Keys = Sequence[str | bytes | None] | None
Send = tuple[Sequence[bytes], str, Keys]


class Sender:
    """Thread-safe. Sends that wait at the same time share one flush, and succeed or fail together.

    After `Unavailable` some of the messages may have arrived. Sending them again is safe, as repeats
    count once.
    """

    def __init__(self, settings: Settings, timeout: float = 3 * TIMEOUT) -> None:
        self._settings = settings
        self._timeout = timeout
        self._faults = Faults(settings)
        self._failure: KafkaError | None = None
        self._producer = self._connect()
        self._waiting: queue.SimpleQueue[tuple[Send, Future[None]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="kafka-sender", daemon=True)
        self._thread.start()

    def submit(self, values: Sequence[bytes], topic: str | None = None, keys: Keys = None) -> Future[None]:
        """Returns at once, so that the caller can prepare more. The default topic is that of events.

        Messages with one key go to one partition, in order.
        """
        acknowledged: Future[None] = Future()
        acknowledged.set_running_or_notify_cancel()
        self._waiting.put(((values, topic or self._settings.kafka_topic, keys), acknowledged))
        return acknowledged

    def send(self, values: Sequence[bytes], topic: str | None = None) -> None:
        self.submit(values, topic).result()

    def check(self, timeout: float = TIMEOUT) -> None:
        """Raises `Unavailable` unless a broker answers and has the topic of events."""
        topic = self._settings.kafka_topic
        with self._faults.explained(self._producer):
            if error := self._producer.list_topics(topic, timeout=timeout).topics[topic].error:
                raise KafkaException(error)

    def close(self) -> None:
        """Waits for what was submitted."""
        self._waiting.put(None)
        self._thread.join()

    def __enter__(self) -> "Sender":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.close()
        else:
            self._waiting.put(None)

    def _connect(self) -> Producer:
        own = {"message.timeout.ms": int(self._timeout * 1000), "on_delivery": self._undelivered}
        with self._faults.explained():
            return Producer(client_config(self._settings) | PRODUCER | own | {"error_cb": self._faults.note})

    def _undelivered(self, error: KafkaError | None, _: Message) -> None:
        self._failure = self._failure or error

    def _work(self) -> None:
        while True:
            group = [self._waiting.get(), *self._drain()]
            try:
                self._deliver([send[0] for send in group if send])
            except Exception as error:
                if isinstance(error, Unavailable):
                    group += self._drain()  # they would only wait out the same timeout again
                for send in filter(None, group):
                    send[1].set_exception(error)
            else:
                for send in filter(None, group):
                    send[1].set_result(None)
            if None in group:
                return

    def _drain(self) -> list:
        return [self._waiting.get() for _ in range(self._waiting.qsize())]

    def _deliver(self, sends: list[Send]) -> None:
        self._failure = None
        try:
            with self._faults.explained(self._producer):
                for send in sends:
                    self._produce(*send)
                self._flush()
        except Exception:
            # Whatever is still queued, or a fatal state, must not reach into the next group.
            self._producer.purge()
            self._producer.flush(0)
            self._producer = self._connect()
            raise

    def _produce(self, values: Sequence[bytes], topic: str, keys: Keys) -> None:
        produce = self._producer.produce
        for value, key in zip(values, keys or repeat(None), strict=False):
            try:
                produce(topic, value, key)
            except BufferError:
                self._flush()
                produce(topic, value, key)

    def _flush(self) -> None:
        left = self._producer.flush(self._timeout + 2)
        if self._failure or left:
            raise KafkaException(self._failure or KafkaError(KafkaError._MSG_TIMED_OUT))
