from contextlib import closing

from confluent_kafka import Consumer, TopicPartition

from tests.support import wait_for
from upswell.storage.kafka import client_config, watermarks


def read_topic(settings):
    """Every message on the topic of events."""
    ends, values = watermarks(settings, settings.kafka_topic), []
    own = {"group.id": "tests", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
    with closing(Consumer(client_config(settings) | own)) as consumer:
        consumer.assign([TopicPartition(settings.kafka_topic, part, low) for part, (low, _) in ends.items()])

        def read_all():
            values.extend(message.value() for message in consumer.consume(100_000, 0.05))
            return len(values) >= sum(high - low for low, high in ends.values())

        wait_for(read_all, every=0)
    return values
