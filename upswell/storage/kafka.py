"""Kafka's two topics, and a sender that reports success only for what the brokers have acknowledged."""

import asyncio
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from time import monotonic, sleep
from typing import Any, TypeVar

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from upswell.core.errors import Unavailable, UpswellError
from upswell.settings import Settings

TIMEOUT = 10.0
ELECTING = (
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
)
T = TypeVar("T")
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


def client_config(settings: Settings) -> dict[str, Any]:
    """For any confluent-kafka client. It holds the password, so it is never logged."""
    if not settings.kafka_servers:
        raise Unavailable("No Kafka is set. Run `upswell up`, or set UPSWELL_KAFKA_SERVERS.")
    config: dict[str, Any] = {
        "bootstrap.servers": settings.kafka_servers,
        "security.protocol": settings.kafka_protocol,
        "client.id": "upswell",
        "log_level": 0,
        "enable.metrics.push": False,
        "reconnect.backoff.max.ms": 1000,
        "allow.auto.create.topics": False,
    }
    if settings.kafka_protocol.startswith("SASL"):
        config["sasl.mechanism"] = settings.kafka_mechanism
        config["sasl.username"] = settings.kafka_user
        config["sasl.password"] = settings.kafka_password.get_secret_value()
    if settings.kafka_protocol.endswith("SSL") and settings.kafka_ca_file:
        config["ssl.ca.location"] = settings.kafka_ca_file
    return config


def spark_options(settings: Settings) -> dict[str, str]:
    """The same connection, in the words of Spark's Kafka source."""
    config = client_config(settings)
    options = {name: config[name] for name in ("bootstrap.servers", "security.protocol")}
    if "sasl.mechanism" in config:
        module = "plain.Plain" if settings.kafka_mechanism == "PLAIN" else "scram.Scram"
        user, password = (
            config[name].replace("\\", "\\\\").replace('"', '\\"')
            for name in ("sasl.username", "sasl.password")
        )
        options["sasl.mechanism"] = settings.kafka_mechanism
        options["sasl.jaas.config"] = (
            f'org.apache.kafka.common.security.{module}LoginModule required username="{user}" '
            f'password="{password}";'
        )
    if "ssl.ca.location" in config:
        options |= {"ssl.truststore.type": "PEM", "ssl.truststore.location": settings.kafka_ca_file}
    return {f"kafka.{name}": value for name, value in options.items()}


def ensure_topics(settings: Settings, timeout: float = TIMEOUT) -> None:
    """Creates those that are missing. A topic that exists is left as it is."""
    stamped = {"message.timestamp.type": "LogAppendTime"}
    wanted = {
        settings.kafka_topic: (settings.kafka_partitions, stamped),
        settings.moderation_topic: (1, stamped | {"retention.ms": "-1", "retention.bytes": "-1"}),
    }
    with _admin(settings) as admin:
        cluster = admin.list_topics(timeout=timeout)
        copies = min(3, len(cluster.brokers))
        missing = [
            NewTopic(name, partitions, copies, config=config | {"min.insync.replicas": str(copies // 2 + 1)})
            for name, (partitions, config) in wanted.items()
            if name not in cluster.topics
        ]
        if not missing:
            return
        for created in admin.create_topics(missing, request_timeout=3 * timeout).values():
            try:
                created.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
        for topic in wanted:  # the brokers hear of a new topic after the controller has answered
            _outlasting(
                (KafkaError.UNKNOWN_TOPIC_OR_PART, *ELECTING),
                3 * timeout,
                partial(_ask_offsets, admin, topic, timeout, OffsetSpec.latest()),
            )


def watermarks(settings: Settings, topic: str, timeout: float = TIMEOUT) -> dict[int, tuple[int, int]]:
    """Partition → its first offset, and the one that its next message will get."""
    return _offsets(settings, topic, timeout, OffsetSpec.earliest(), OffsetSpec.latest())


def offsets_at(settings: Settings, topic: str, time: int, timeout: float = TIMEOUT) -> dict[int, int]:
    """Partition → the first offset received at or after that time, or its end if there is none."""
    # The end is asked first, so that a message which arrives between the two isn't skipped.
    found = _offsets(settings, topic, timeout, OffsetSpec.latest(), OffsetSpec.for_timestamp(max(time, 0)))
    return {partition: end if offset < 0 else offset for partition, (end, offset) in found.items()}


def _offsets(settings: Settings, topic: str, timeout: float, *wanted: OffsetSpec) -> dict[int, Any]:
    with _admin(settings) as admin:
        return _outlasting(ELECTING, timeout, partial(_ask_offsets, admin, topic, timeout, *wanted))


def _ask_offsets(admin: AdminClient, topic: str, timeout: float, *wanted: OffsetSpec) -> dict[int, tuple]:
    found = admin.list_topics(topic, timeout=timeout).topics[topic]
    if found.error:
        raise KafkaException(KafkaError(found.error.code(), f"it has no topic {topic} ({found.error.str()})"))
    columns = []
    for spec in wanted:
        asked = {TopicPartition(topic, partition): spec for partition in found.partitions}
        answers = admin.list_offsets(
            asked, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=timeout
        )
        columns.append({place.partition: answer.result().offset for place, answer in answers.items()})
    return {
        partition: tuple(column[partition] for column in columns) for partition in sorted(found.partitions)
    }


def _outlasting(passing: tuple[int, ...], timeout: float, call: Callable[[], T]) -> T:
    deadline = monotonic() + timeout
    while True:
        try:
            return call()
        except KafkaException as error:
            if error.args[0].code() not in passing or monotonic() > deadline:
                raise
            sleep(0.05)


class Sender:
    """Thread-safe. Sends that wait at the same time share one flush, and succeed or fail together.

    After `Unavailable` some of the messages may have arrived. Sending them again is safe, as repeats
    count once.
    """

    def __init__(self, settings: Settings, timeout: float = 3 * TIMEOUT) -> None:
        self._settings = settings
        self._timeout = timeout
        self._faults = _Faults(settings)
        self._failure: KafkaError | None = None
        self._producer = self._connect()
        self._waiting: queue.SimpleQueue[tuple[Sequence[bytes], str, Future[None]] | None] = (
            queue.SimpleQueue()
        )
        self._thread = threading.Thread(target=self._work, name="kafka-sender", daemon=True)
        self._thread.start()

    def submit(self, values: Sequence[bytes], topic: str | None = None) -> Future[None]:
        """Returns at once, so that the caller can prepare more. The default topic is that of events."""
        acknowledged: Future[None] = Future()
        acknowledged.set_running_or_notify_cancel()
        self._waiting.put((values, topic or self._settings.kafka_topic, acknowledged))
        return acknowledged

    def send(self, values: Sequence[bytes], topic: str | None = None) -> None:
        self.submit(values, topic).result()

    async def send_async(self, values: Sequence[bytes], topic: str | None = None) -> None:
        await asyncio.wrap_future(self.submit(values, topic))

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
                self._deliver([send[:2] for send in group if send])
            except Exception as error:
                if isinstance(error, Unavailable):
                    group += self._drain()  # they would only wait out the same timeout again
                for send in filter(None, group):
                    send[2].set_exception(error)
            else:
                for send in filter(None, group):
                    send[2].set_result(None)
            if None in group:
                return

    def _drain(self) -> list:
        return [self._waiting.get() for _ in range(self._waiting.qsize())]

    def _deliver(self, sends: list[tuple[Sequence[bytes], str]]) -> None:
        self._failure = None
        try:
            with self._faults.explained(self._producer):
                for values, topic in sends:
                    self._produce(values, topic)
                self._flush()
        except Exception:
            # Whatever is still queued, or a fatal state, must not reach into the next group.
            self._producer.purge()
            self._producer.flush(0)
            self._producer = self._connect()
            raise

    def _produce(self, values: Sequence[bytes], topic: str) -> None:
        produce = self._producer.produce
        for value in values:
            try:
                produce(topic, value)
            except BufferError:
                self._flush()
                produce(topic, value)

    def _flush(self) -> None:
        left = self._producer.flush(self._timeout + 2)
        if self._failure or left:
            raise KafkaException(self._failure or KafkaError(KafkaError._MSG_TIMED_OUT))


class _Faults:
    """A call that can't reach a broker only times out; the cause comes earlier, through a callback."""

    def __init__(self, settings: Settings) -> None:
        self._servers = settings.kafka_servers
        self._cause = ""

    def note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._cause = error.str().rpartition(" (after ")[0] or error.str()

    @contextmanager
    def explained(self, client: Any = None) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() in (KafkaError._INVALID_ARG, KafkaError.MSG_SIZE_TOO_LARGE):
                raise UpswellError(f"Kafka refused: {error.str()}") from None
            if client is not None:
                with suppress(KafkaException):
                    client.poll(0)
            # Negative codes are the client's own; the others are a broker's answer, and need no cause.
            cause, self._cause = (error.code() < 0 and self._cause) or error.str(), ""
            raise Unavailable(f"Kafka at {self._servers} failed: {cause}") from None
        self._cause = ""


@contextmanager
def _admin(settings: Settings) -> Iterator[AdminClient]:
    admin, faults = _admin_client(settings, os.getpid())
    with faults.explained(admin):
        yield admin


@lru_cache(maxsize=2)
def _admin_client(settings: Settings, _process: int) -> tuple[AdminClient, _Faults]:
    """Kept, because the stream asks for offsets every round."""
    faults = _Faults(settings)
    with faults.explained():
        config: dict[str, Any] = client_config(settings) | {"error_cb": faults.note}
        return AdminClient(config), faults
