"""Fixtures on real servers. A test that uses one is marked `servers`."""

import os
import uuid
from collections import defaultdict
from pathlib import Path

import pytest

from upswell.jvm.java import QUICK_COMPILER
from upswell.settings import Settings

NEED_SERVERS = {"servers", "spark", "platform", "make_secured"}
SHARED = "platform", "make_secured", "api"  # fixtures that only one worker should start
SLOWEST = "platform", "own_servers", "make_secured", "spark", "api", "servers"  # fixtures and marks
GROUP, PLATFORM = pytest.StashKey(), pytest.StashKey()

# A developer's own settings must not steer the tests to their installation.
for variable in {f"UPSWELL_{name.upper()}" for name in Settings.model_fields} - {"UPSWELL_CACHE"}:
    os.environ.pop(variable, None)
# Tests are too short for Java's optimising compiler to pay off.
os.environ.setdefault("SPARK_SUBMIT_OPTS", QUICK_COMPILER)


def pytest_xdist_auto_num_workers(config):
    """The whole suite gets two workers, so that one computes while the other waits. Chosen files get none."""
    return 0 if config.args_source is pytest.Config.ArgsSource.ARGS else 2


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A worker takes a file at a time, or all files that share one of `SHARED`. The slowest start first."""
    needs = defaultdict(set)
    for item in items:
        if NEED_SERVERS & set(item.fixturenames):
            item.add_marker(pytest.mark.servers)
        needs[item.path] |= {*item.fixturenames, *(mark.name for mark in item.iter_markers())}
    for item in items:
        file = item.path.relative_to(config.rootpath).as_posix()
        item.stash[GROUP] = next((name for name in SHARED if name in needs[item.path]), file)
        item.add_marker(pytest.mark.xdist_group(item.stash[GROUP]))

    def place(item):
        speed = next((rank for rank, name in enumerate(SLOWEST) if name in needs[item.path]), len(SLOWEST))
        # The platform must be empty for `first_run`, and the drill leaves a gap in it.
        return speed, item.path.name == "test_drill.py", "first_run" not in needs[item.path]

    items.sort(key=place)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """The platform uses CPU for as long as it runs, so it stops after its last test."""
    try:
        return (yield)
    finally:
        if nextitem and nextitem.stash[GROUP] != "platform" and PLATFORM in item.config.stash:
            item.config.stash[PLATFORM].run("down")
            del item.config.stash[PLATFORM]


@pytest.fixture(scope="session")
def servers(tmp_path_factory, worker_id):
    """`.kafka` and `.cassandra` addresses: UPSWELL_TEST_KAFKA and UPSWELL_TEST_CASSANDRA, or new servers."""
    from tests.support.services.servers import given_servers, shared_servers

    if given := given_servers():
        yield given
    else:
        own = tmp_path_factory.getbasetemp()
        with shared_servers(own if worker_id == "master" else own.parent, Settings().cache) as started:
            yield started


@pytest.fixture(scope="session")
def make_settings(servers, tmp_path_factory):
    """Makes settings with a new home, and new names for the topics and the keyspace."""
    from tests.support.services.servers import given_servers, remove_data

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
def platform(make_settings, pytestconfig):
    """A real `upswell up --detach`, on the shared Kafka and Cassandra."""
    from tests.support.services.platform import Platform

    settings = make_settings()
    names = "kafka_servers", "kafka_topic", "cassandra_hosts", "cassandra_keyspace"
    running = Platform(settings.home, **{name: getattr(settings, name) for name in names})
    pytestconfig.stash[PLATFORM] = running
    try:
        running.run("up", "--detach")
        yield running
    finally:
        running.run("down")


@pytest.fixture(scope="session")
def make_secured(tmp_path_factory):
    """Makes settings for a Kafka and a Cassandra that take only TLS and logins, and no row over 1 MB."""
    from tests.support.services.secured import start_secured
    from tests.support.services.servers import Processes
    from upswell.local.services.ports import Ports

    cache = Settings().cache
    ports = Ports(cache)
    with Processes(tmp_path_factory.mktemp("secured")) as processes:
        reaching = start_secured(processes, cache, ports, nodes=1)
        yield lambda **changes: Settings(**reaching | changes, home=processes.home)
