"""A team's own topic: its producer in each format, and a schema registry."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError

from tests.support import wait_for
from upswell.storage.kafka import client_config


def create_topic(settings, name, partitions=1, config=None):
    admin = AdminClient(client_config(settings))
    admin.create_topics([NewTopic(name, partitions, config=config or {})])[name].result()
    wait_for(lambda: not admin.list_topics(name, timeout=10).topics[name].error)


def delete_topic(settings, name):
    admin = AdminClient(client_config(settings))
    admin.delete_topics([name])[name].result()


def topic_config(settings, name):
    admin = AdminClient(client_config(settings))
    (described,) = admin.describe_configs([ConfigResource("topic", name)]).values()
    return {key: entry.value for key, entry in described.result().items()}


def produce(settings, records):
    """Takes pairs of a key and a value, or dicts of `Producer.produce`'s arguments."""
    producer = Producer(client_config(settings) | {"enable.idempotence": True, "compression.type": "lz4"})
    for number, record in enumerate(records, 1):
        arguments = record if isinstance(record, dict) else {"key": record[0], "value": record[1]}
        producer.produce(settings.source_topic, **arguments)
        if number % 50_000 == 0:
            producer.flush(60)
    assert producer.flush(60) == 0


class MockRegistry(ThreadingHTTPServer):
    """confluent-kafka's own mock of a registry, behind the two HTTP calls that a consumer makes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.client = SchemaRegistryClient.new_client({"url": "mock://"})
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.away, self.turned_away = False, 0


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        steps, status = unquote(urlsplit(self.path).path).split("/")[1:], 200
        try:
            if self.server.away:
                self.server.turned_away += 1
                raise SchemaRegistryError(503, 50003, "away")
            if steps[0] == "schemas":
                answer = self.server.client.get_schema(int(steps[2])).to_dict()
            else:
                answer = self.server.client.get_version("/".join(steps[1:-2]), int(steps[-1])).to_dict()
        except SchemaRegistryError as error:
            status = error.http_status_code
            answer = {"error_code": error.error_code, "message": error.error_message}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextmanager
def mock_registry():
    with MockRegistry() as registry:
        threading.Thread(target=registry.serve_forever, args=[0.02], daemon=True).start()
        yield registry
        registry.shutdown()
