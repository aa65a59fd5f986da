"""The Kafka and Cassandra that the tests share."""

import json
import os
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass

import psutil
from confluent_kafka.admin import AdminClient
from filelock import FileLock

from tests.support import wait_for
from upswell.jvm.jars import CASSANDRA, CONNECTORS, KAFKA, fetch
from upswell.jvm.logs import log_path
from upswell.local.services.cassandra import cassandra_service
from upswell.local.services.kafka import kafka_service
from upswell.local.services.ports import LOOPBACK, Ports
from upswell.local.supervision.processes import kill_group, spawn
from upswell.storage.cassandra.client import cassandra_client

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


class Processes:
    """Services by name. All that still run are killed at the end."""

    def __init__(self, home):
        self.home, self.services, self.running = home, {}, {}

    def start(self, *services):
        """Side by side. Returns when all are ready."""
        for service in services:
            self.services[service.name], self.running[service.name] = service, spawn(service, self.home)
        for service in services:
            process = self.running[service.name]
            wait_for(lambda s=service, p=process: p.poll() is not None or s.ready(), 600)
            assert process.poll() is None, log_path(self.home, service.name).read_text()[-4000:]

    def family(self, name):
        leader = psutil.Process(self.running[name].pid)
        return [leader, *leader.children(recursive=True)]

    def kill(self, name):
        """With all that it started, and with no chance to say goodbye."""
        if self.running[name].poll() is None:
            for process in self.family(name):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        kill_group(self.running[name].pid)
        self.running.pop(name).wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in reversed(list(self.running)):
            self.kill(name)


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
    with Processes(home) as processes:
        processes.start(*services)
        yield Servers(f"{LOOPBACK}:{kafka}", f"{LOOPBACK}:{cassandra}")


@contextmanager
def shared_servers(folder, cache):
    """For the workers of one run. The first to ask starts them, and stops them when all have finished."""
    gate, addresses = FileLock(folder / "servers.lock"), folder / "servers.json"
    with ExitStack() as stack:
        with gate:
            if not addresses.exists():
                servers = stack.enter_context(started_servers(folder / f"servers-{os.getpid()}", cache))
                addresses.write_text(json.dumps(asdict(servers)))
                stack.callback(_await_users, gate, addresses)
            stack.enter_context(FileLock(folder / f"user-{os.getpid()}.lock"))
            servers = Servers(**json.loads(addresses.read_text()))
        yield servers


def _await_users(gate, addresses):
    with gate:
        addresses.unlink()  # a latecomer starts its own
    for user in addresses.parent.glob("user-*.lock"):
        with FileLock(user):
            pass


def remove_data(made):
    """Drops the topics and keyspaces of these settings, for servers that outlive the tests."""
    admin = AdminClient({"bootstrap.servers": made[0].kafka_servers, "log_level": 0})
    topics = [topic for settings in made for topic in (settings.kafka_topic, settings.moderation_topic)]
    for deleted in admin.delete_topics(topics).values():
        deleted.exception()  # many were never created
    with cassandra_client(made[0], 120) as cluster:
        session = cluster.connect()
        for settings in made:
            session.execute(f"DROP KEYSPACE IF EXISTS {settings.cassandra_keyspace}")
