"""Upswell's two topics, and their offsets. A topic gets its settings when it is created, and never later."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from time import monotonic, sleep
from typing import Any, TypeVar

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from upswell.core.errors import UpswellError
from upswell.core.windows import DAY, MINUTE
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
# What each setting that Upswell needs keeps from happening.
HARMS = {
    "message.timestamp.type": "producers' clocks would decide the order and the time of receipt",
    "cleanup.policy": "Kafka would drop messages that count",
    "retention.ms": "Kafka would delete moderators' decisions",
    "retention.bytes": "Kafka would delete moderators' decisions",
}
T = TypeVar("T")
log = logging.getLogger(__name__)


def ensure_topics(settings: Settings, timeout: float = TIMEOUT) -> None:
    """Creates those that are missing. One that exists is refused if it would make the counts wrong."""
    stamped, whole = {"message.timestamp.type": "LogAppendTime"}, {"cleanup.policy": "delete"}
    wanted = {
        settings.kafka_topic: (settings.kafka_partitions, whole | stamped),
        settings.moderation_topic: (1, whole | {"retention.ms": "-1", "retention.bytes": "-1"}),
    }
    with _admin(settings) as admin:
        cluster = admin.list_topics(timeout=timeout)
        copies = min(3, len(cluster.brokers))
        in_sync = {"min.insync.replicas": str(max(1, copies - 1))}  # so that one broker may restart
        missing = [
            NewTopic(name, partitions, copies, config=config | stamped | in_sync)
            for name, (partitions, config) in wanted.items()
            if name not in cluster.topics
        ]
        if missing:
            _create(admin, missing, timeout)
        for name, (_, config) in wanted.items():  # the brokers hear of a topic after the controller
            _outlasting(ARRIVING, 3 * timeout, partial(_check, admin, name, config, timeout))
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


def _check(admin: AdminClient, topic: str, needed: dict[str, str], timeout: float) -> None:
    resource = ConfigResource("topic", topic)
    try:
        found = admin.describe_configs([resource], request_timeout=timeout)[resource].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise
        return  # a login that may not read the settings has to trust them
    if wrong := [name for name, value in needed.items() if name in found and found[name].value != value]:
        has = ",".join(f"{name}={found[name].value}" for name in wrong)
        needs = ",".join(f"{name}={needed[name]}" for name in wrong)
        raise UpswellError(
            f"The topic {topic} has {has}, so {HARMS[wrong[0]]}. Upswell changes no topic that exists: set "
            f"{needs} yourself, or give kafka_topic a new name. To read your own topic, set source_topic."
        )
    if "retention.ms" in found and 0 <= int(found["retention.ms"].value) < DAY:
        _warn_of_retention(topic, int(found["retention.ms"].value))


@cache
def _warn_of_retention(topic: str, milliseconds: int) -> None:
    """No refusal: what Kafka deletes unread is reported as a gap, and never miscounted."""
    log.warning(
        "The topic %s keeps messages for only %d minutes. A longer stop of the stream loses posts.",
        topic,
        milliseconds // MINUTE,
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
