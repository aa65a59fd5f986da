"""Kafka: the connection, the two topics, and sending."""

from upswell.storage.kafka.connection import TIMEOUT, client_config, spark_options
from upswell.storage.kafka.sender import Sender
from upswell.storage.kafka.topics import ensure_topics, offsets_at, watermarks

__all__ = ["TIMEOUT", "Sender", "client_config", "ensure_topics", "offsets_at", "spark_options", "watermarks"]
