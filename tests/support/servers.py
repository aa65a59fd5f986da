"""The Kafka and Cassandra that the tests share."""

import os
from contextlib import contextmanager
from dataclasses import dataclass

from confluent_kafka.admin import AdminClient

from tests.support import wait_for
from upswell.jvm.jars import CASSANDRA, CONNECTORS, KAFKA, fetch
from upswell.jvm.logs import log_path
from upswell.local.cassandra import cassandra_service
from upswell.local.kafka import kafka_service
from upswell.local.ports import LOOPBACK, Ports
from upswell.local.processes import spawn, stop
from upswell.storage.cassandra import _cluster

# Tests create many keyspaces, and none has to outlast a crash.
QUICK_SCHEMA = [
    "-Dcassandra.test.flush_local_schema_changes=false",
    "-Dcassandra.unsafesystem=true",
    "-Xmx2g",
]


@dataclass(frozen=True)
class Servers:
    kafka: str
    cassandra: str


def given_servers():
    kafka, cassandra = os.environ.get("UPSWELL_TEST_KAFKA"), os.environ.get("UPSWELL_TEST_CASSANDRA")
    return Servers(kafka, cassandra) if kafka and cassandra else None


@contextmanager
def started_servers(home, cache):
    fetch(cache, KAFKA, CASSANDRA, CONNECTORS)
    ports = Ports(cache)
    kafka, cassandra = ports.choose(), ports.choose()
    services = [
        cassandra_service(home, cache, cassandra, ports.choose(), QUICK_SCHEMA),
        kafka_service(home, cache, kafka, ports.choose()),
    ]
    processes = [spawn(service, home) for service in services]
    try:
        for service, process in zip(services, processes, strict=True):
            wait_for(lambda s=service, p=process: p.poll() is not None or s.ready(), 300)
            assert process.poll() is None, log_path(home, service.name).read_text()
        yield Servers(f"{LOOPBACK}:{kafka}", f"{LOOPBACK}:{cassandra}")
    finally:
        stop([process.pid for process in processes], patience=0)
        for process in processes:
            process.wait()


def remove_data(made):
    """Drops the topics and keyspaces of these settings, for servers that outlive the tests."""
    admin = AdminClient({"bootstrap.servers": made[0].kafka_servers, "log_level": 0})
    topics = [topic for settings in made for topic in (settings.kafka_topic, settings.moderation_topic)]
    for deleted in admin.delete_topics(topics).values():
        deleted.exception()  # many were never created
    with _cluster(made[0], 120) as cluster:
        session = cluster.connect()
        for settings in made:
            session.execute(f"DROP KEYSPACE IF EXISTS {settings.cassandra_keyspace}")
