"""Reads the newest messages of the topic of events, backwards in slices, up to a limit of size and time."""

from collections.abc import Iterator
from contextlib import closing
from time import monotonic

import polars as pl
from confluent_kafka import Consumer, KafkaError, TopicPartition

from upswell.core.errors import Unavailable
from upswell.settings import Settings
from upswell.storage import kafka

MOST_MESSAGES = 500_000
MOST_BYTES = 256 << 20
MOST_SECONDS = 10
SLICE = 50_000  # messages, over all partitions
_AT_ONCE = 500
_SCHEMA = {"partition": pl.Int32, "offset": pl.Int64, "received": pl.Int64, "value": pl.Binary}


class RecentMessages:
    """Iterate it once. `complete` then says whether it got back to `since`."""

    def __init__(self, settings: Settings, since: int) -> None:
        self._settings, self._since = settings, since
        self.complete = True

    def __iter__(self) -> Iterator[pl.DataFrame]:
        settings, topic = self._settings, self._settings.kafka_topic
        firsts = kafka.offsets_at(settings, topic, self._since)
        ends = {partition: end for partition, (_, end) in kafka.watermarks(settings, topic).items()}
        own = {
            "group.id": "upswell-moderation",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 50,
        }
        deadline, messages, size = monotonic() + MOST_SECONDS, 0, 0
        with closing(Consumer(kafka.client_config(settings) | own)) as consumer:
            while ends := {
                partition: end for partition, end in ends.items() if end > firsts.get(partition, end)
            }:
                step = max(SLICE // len(ends), 1)
                starts = {partition: max(end - step, firsts[partition]) for partition, end in ends.items()}
                rows, unread = [], dict(ends)
                consumer.assign([TopicPartition(topic, *start) for start in starts.items()])
                while unread and self.complete:
                    for row in _poll(consumer, unread):
                        rows.append(row)
                        size += len(row[-1] or b"")
                    over = messages >= MOST_MESSAGES or size > MOST_BYTES or monotonic() > deadline
                    self.complete = not over
                if rows:
                    yield pl.DataFrame(rows, _SCHEMA, orient="row")
                elif unread and not messages:
                    raise Unavailable(f"Reading {topic} from Kafka timed out.")
                if not self.complete:
                    return
                ends, messages = starts, messages + len(rows)


def _poll(consumer: Consumer, unread: dict[int, int]) -> Iterator[tuple]:
    """Takes each partition's end offset, and removes those that it reaches."""
    for message in consumer.consume(_AT_ONCE, 0.05):
        partition, offset, error = message.partition() or 0, message.offset() or 0, message.error()
        if error and error.code() != KafkaError._PARTITION_EOF:
            raise Unavailable(f"Reading {message.topic()} from Kafka failed: {error.str()}")
        end = unread.get(partition, 0)
        if not error and offset < end:
            yield partition, offset, message.timestamp()[1], message.value()
        if end and (error or offset + 1 >= end):
            del unread[partition]
            consumer.incremental_unassign([TopicPartition(message.topic() or "", partition)])
