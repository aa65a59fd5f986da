"""Kafka's two topics, and their offsets."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from time import monotonic, sleep
from typing import Any, TypeVar

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from upswell.core.errors import UpswellError
from upswell.settings import Settings
from upswell.storage.kafka.connection import TIMEOUT, Faults, client_config

ELECTING = (
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
)
ARRIVING = (KafkaError.UNKNOWN_TOPIC_OR_PART, *ELECTING)
T = TypeVar("T")


def ensure_topics(settings: Settings, timeout: float = TIMEOUT) -> None:
    """Creates those that are missing. One that exists gets only the settings that the counts depend on."""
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
        if missing:
            _create(admin, missing, timeout)
        for name, (_, config) in wanted.items():  # the brokers hear of a topic after the controller
            _outlasting(ARRIVING, 3 * timeout, partial(_configure, admin, name, config, timeout))
            if missing:
                _outlasting(
                    ARRIVING, 3 * timeout, partial(_ask_offsets, admin, name, timeout, OffsetSpec.latest())
                )


def _create(admin: AdminClient, topics: list[NewTopic], timeout: float) -> None:
    for created in admin.create_topics(topics, request_timeout=3 * timeout).values():
        try:
            created.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise


def _configure(admin: AdminClient, topic: str, config: dict[str, str], timeout: float) -> None:
    resource, wrong = ConfigResource("topic", topic), {}
    try:
        found = admin.describe_configs([resource], request_timeout=timeout)[resource].result()
        wrong = {
            name: value for name, value in config.items() if name in found and found[name].value != value
        }
        for name, value in wrong.items():
            resource.add_incremental_config(
                ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            )
        if wrong:
            admin.incremental_alter_configs([resource], request_timeout=timeout)[resource].result()
    except KafkaException as error:
        if error.args[0].code() not in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.POLICY_VIOLATION):
            raise
        if wrong:  # a login that may not even read the settings has to trust them
            needed = ",".join(f"{name}={value}" for name, value in wrong.items())
            raise UpswellError(
                f"The topic {topic} needs {needed}, and Upswell may not set that: {error.args[0].str()}"
            ) from None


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


@contextmanager
def _admin(settings: Settings) -> Iterator[AdminClient]:
    admin, faults = _admin_client(settings, os.getpid())
    with faults.explained(admin):
        yield admin


@lru_cache(maxsize=2)
def _admin_client(settings: Settings, _process: int) -> tuple[AdminClient, Faults]:
    """Kept, because the stream asks for offsets in every micro-batch."""
    faults = Faults(settings)
    with faults.explained():
        config: dict[str, Any] = client_config(settings) | {"error_cb": faults.note}
        return AdminClient(config), faults
