"""A consumer of the source topic that only reads: it joins no group, commits nothing and sets nothing."""

from dataclasses import dataclass
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from upswell.core.errors import Unavailable
from upswell.settings import Settings
from upswell.storage.kafka.connection import TIMEOUT, Faults, client_config

TUNING = {"group.id": "upswell-source", "fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}
FIXED = {
    "enable.auto.commit": False,
    "enable.partition.eof": False,
    "allow.auto.create.topics": False,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}
Offsets = dict[int, int]


@dataclass(frozen=True)
class Extent:
    topic_id: str
    """Differs for a topic that was deleted and made again."""
    first: Offsets
    end: Offsets


class SourceTopic:
    def __init__(self, settings: Settings) -> None:
        if settings.source_servers:  # our own login is not for another cluster's eyes
            elsewhere = {"kafka_servers": settings.source_servers, "kafka_protocol": "PLAINTEXT"}
            settings = settings.model_copy(update=elsewhere)
        self.name, self._faults = settings.source_topic, Faults(settings)
        own = {name: value.get_secret_value() for name, value in settings.source_client.items()}
        config: dict[str, Any] = client_config(settings) | TUNING | own | FIXED
        noting: dict[str, Any] = {"error_cb": self._faults.note}
        with self._faults.explained():
            self._admin = AdminClient(config | noting)
            self._consumer = Consumer(config)
        self._starts: Offsets = {}

    def extent(self) -> Extent:
        with self._faults.explained(self._admin):
            asked = self._admin.describe_topics(TopicCollection([self.name]), request_timeout=TIMEOUT)
            try:
                topic = asked[self.name].result()
            except KafkaException as error:
                if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise Unavailable(f"Kafka has no topic {self.name}. Check source_topic.") from None
                raise
            marks = {
                part.id: self._consumer.get_watermark_offsets(TopicPartition(self.name, part.id), TIMEOUT)
                for part in topic.partitions
            }
        first, end = ({part: offsets[n] for part, offsets in marks.items()} for n in (0, 1))
        return Extent(str(topic.topic_id), first, end)

    def start_at(self, offsets: Offsets) -> None:
        self._starts = offsets
        self._consumer.assign([TopicPartition(self.name, *place) for place in offsets.items()])

    def read(self, most: int, seconds: float) -> list[Message]:
        messages = self._consumer.consume(most, seconds)
        if not any(map(Message.error, messages)):
            return messages
        for error in filter(None, map(Message.error, messages)):
            # The client asks after its group unbidden, and needs no answer.
            if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise Unavailable(f"Reading {self.name} failed: {error.str()}")
        return [message for message in messages if not message.error()]

    def read_until(self, ends: Offsets) -> list[Message]:
        """All messages before these offsets, and maybe a few after."""
        messages: list[Message] = []
        quiet = 0.0
        # Compaction may have removed the last messages, so the ends can be out of reach.
        while quiet < TIMEOUT:
            reached = [part for part, offset in self.position().items() if offset >= ends.get(part, 0)]
            if len(reached) == len(self._starts):
                break
            messages += (some := self.read(10_000, 0.05))
            quiet = 0 if some else quiet + 0.05
            if len(messages) > 1_000_000:  # the other partitions must not fill the memory meanwhile
                self._consumer.pause([TopicPartition(self.name, part) for part in reached])
        self._consumer.resume([TopicPartition(self.name, part) for part in self._starts])
        return messages

    def position(self) -> Offsets:
        """The offset after the last message that was read."""
        places = self._consumer.position([TopicPartition(self.name, part) for part in self._starts])
        return {place.partition: max(place.offset, self._starts[place.partition]) for place in places}

    def close(self) -> None:
        self._consumer.close()
