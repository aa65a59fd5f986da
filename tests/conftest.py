"""Fixtures on real servers. A test that uses one is marked `servers`."""

import os
import uuid
from pathlib import Path

import pytest

from upswell.jvm.java import QUICK_COMPILER
from upswell.settings import Settings

NEED_SERVERS = {"servers", "spark", "platform", "make_secured"}

# A developer's own settings must not steer the tests to their installation.
for variable in {f"UPSWELL_{name.upper()}" for name in Settings.model_fields} - {"UPSWELL_CACHE"}:
    os.environ.pop(variable, None)
# Tests are too short for Java's optimising compiler to pay off.
os.environ.setdefault("SPARK_SUBMIT_OPTS", QUICK_COMPILER)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if NEED_SERVERS & set(item.fixturenames):
            item.add_marker(pytest.mark.servers)
    # The platform keeps a core busy once it runs, so its files go last; the first needs it empty.
    last = {item.path for item in items if "platform" in item.fixturenames}
    items.sort(key=lambda item: (item.path in last) * (1 if item.path.name == "test_end_to_end.py" else 2))


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """`.kafka` and `.cassandra` addresses: UPSWELL_TEST_KAFKA and UPSWELL_TEST_CASSANDRA, or new servers."""
    from tests.support.servers import given_servers, started_servers

    if given := given_servers():
        yield given
    else:
        with started_servers(tmp_path_factory.mktemp("servers"), Settings().cache) as started:
            yield started


@pytest.fixture(scope="session")
def make_settings(servers, tmp_path_factory):
    """Makes settings with a new home, and new names for the topics and the keyspace."""
    from tests.support.servers import given_servers, remove_data

    made = []

    def make(**changes):
        name = f"test_{uuid.uuid4().hex[:12]}"
        fresh = Settings(
            home=tmp_path_factory.mktemp("home"),
            kafka_servers=servers.kafka,
            kafka_topic=name,
            cassandra_hosts=servers.cassandra,
            cassandra_keyspace=name,
        )
        made.append(fresh)
        return Settings(**dict(fresh) | changes)

    yield make
    if made and given_servers():
        remove_data(made)


@pytest.fixture
def settings(make_settings):
    return make_settings()


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from upswell.jvm.spark import spark_session

    session = spark_session(Settings(home=tmp_path_factory.mktemp("spark"), spark_memory="2g"), "tests")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("UPSWELL_CORPUS"):
        pytest.skip("UPSWELL_CORPUS does not name a folder of public data")
    return Path(os.environ["UPSWELL_CORPUS"])


@pytest.fixture(scope="session")
def platform(make_settings):
    """A real `upswell up --detach`, on the shared Kafka and Cassandra."""
    from tests.support.platform import Platform

    settings = make_settings()
    names = "kafka_servers", "kafka_topic", "cassandra_hosts", "cassandra_keyspace"
    running = Platform(settings.home, **{name: getattr(settings, name) for name in names})
    try:
        running.run("up", "--detach")
        yield running
    finally:
        running.run("down")


@pytest.fixture(scope="session")
def make_secured(tmp_path_factory):
    """Makes settings for a Kafka and a Cassandra that take only TLS and logins, and no row over 1 MB."""
    from tests.support.secured import start_secured
    from tests.support.servers import Processes
    from upswell.local.services.ports import Ports

    cache = Settings().cache
    ports = Ports(cache)
    with Processes(tmp_path_factory.mktemp("secured")) as processes:
        reaching = start_secured(processes, cache, ports, nodes=1)
        yield lambda **changes: Settings(**reaching | changes, home=processes.home)
