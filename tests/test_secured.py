"""TLS and logins, against a real Kafka and a real Cassandra."""

import json
import os
import sys

import pytest
from pydantic import SecretStr

from tests.support import exposure, wait_for
from tests.support.services.secured import SECRET, certify
from tests.support.services.servers import Processes
from upswell.core.errors import Unavailable, UpswellError
from upswell.core.scopes import GLOBAL
from upswell.core.windows import ONE_HOUR
from upswell.jvm.jars import spark_home
from upswell.jvm.java import java_home
from upswell.jvm.spark import spark_jars
from upswell.local.services.ports import LOOPBACK, Ports
from upswell.local.supervision.processes import Service
from upswell.storage.cassandra.client import cassandra_client
from upswell.storage.cassandra.live import LiveScope
from upswell.storage.cassandra.store import KeyValueTable, Store
from upswell.storage.cassandra.views import HEARTBEAT
from upswell.storage.kafka import Sender, ensure_topics, spark_options, watermarks

NUMBERS = KeyValueTable("state", "numbers", int)
WRONG = f"{SECRET}-wrong"
BAIT = "left-in-the-open"
LOGINS = [
    {"kafka_mechanism": "SCRAM-SHA-512"},
    {"kafka_mechanism": "SCRAM-SHA-256"},
    {"kafka_mechanism": "PLAIN", "kafka_password": SECRET},
]


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    """An authority that has signed none of the servers' certificates."""
    return str(certify(tmp_path_factory.mktemp("stranger") / "tls"))


@pytest.mark.parametrize("login", LOGINS, ids=lambda login: login["kafka_mechanism"])
def test_spark_reads_what_python_sent(make_secured, spark, login):
    settings = make_secured(kafka_topic=login["kafka_mechanism"], **login)
    ensure_topics(settings, 60)
    with Sender(settings) as sender:
        sender.send([b"one", b"two"])
    reader = spark.read.format("kafka").options(**spark_options(settings), subscribe=settings.kafka_topic)
    assert sorted(row.value for row in reader.load().collect()) == [b"one", b"two"]


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"kafka_password": WRONG}, "Authentication failed"),
        ({"kafka_ca_file": "{stranger}"}, "certificate verify failed"),
        ({"kafka_ca_file": "/no/such.pem"}, "ssl.ca.location"),
        ({"kafka_protocol": "PLAINTEXT"}, "set kafka_protocol"),
    ],
)
def test_kafka_names_what_is_wrong(make_secured, stranger, wrong, cause):
    settings = make_secured(**{name: value.format(stranger=stranger) for name, value in wrong.items()})
    with pytest.raises(UpswellError, match=cause) as refusal:
        watermarks(settings, settings.kafka_topic, timeout=3)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"cassandra_password": WRONG}, "password are incorrect"),
        ({"cassandra_user": ""}, "requires authentication"),
        ({"cassandra_ca_file": "{stranger}"}, "certificate verify failed"),
        ({"cassandra_ca_file": "/no/such.pem"}, "cassandra_ca_file: /no/such.pem: No such file"),
        ({"cassandra_tls": "false"}, "cassandra_tls"),
        ({"cassandra_hosts": "127.0.0.1:port"}, "is not host:port"),
    ],
)
def test_cassandra_names_what_is_wrong(make_secured, stranger, wrong, cause):
    settings = make_secured(**{name: value.format(stranger=stranger) for name, value in wrong.items()})
    with pytest.raises(UpswellError, match=cause) as refusal:
        Store(settings, 30)
    assert SECRET not in str(refusal.value)


def test_a_certificate_for_another_name_is_refused(make_secured):
    kafka, cassandra = (
        address.replace(LOOPBACK, "localhost")
        for address in (make_secured().kafka_servers, make_secured().cassandra_hosts)
    )
    with pytest.raises(Unavailable, match="Hostname mismatch"):
        Store(make_secured(cassandra_hosts=cassandra), 30)
    with pytest.raises(Unavailable, match="certificate verify failed"):
        watermarks(make_secured(kafka_servers=kafka), "any", timeout=3)


def test_the_consistency_level_is_what_cassandra_is_asked_for(make_secured):
    """The keyspace is given two copies and has one node, so only one copy can ever answer."""
    settings = make_secured(cassandra_keyspace="two_copies")
    with Store(settings, 60) as store, cassandra_client(settings, 60) as cluster:
        store.put(NUMBERS, 7)
        cluster.connect().execute(
            "ALTER KEYSPACE two_copies WITH replication = "
            "{'class': 'NetworkTopologyStrategy', 'datacenter1': 2}"
        )
    with Store(make_secured(cassandra_keyspace="two_copies", cassandra_consistency="LOCAL_ONE"), 60) as store:
        assert store.get(NUMBERS) == 7
    for level in ("LOCAL_QUORUM", "QUORUM", "ALL"):
        with pytest.raises(Unavailable, match=f"consistency level {level}"):
            Store(make_secured(cassandra_keyspace="two_copies", cassandra_consistency=level), 60)


def test_a_submitted_stream_counts_and_shows_no_secret(make_secured, tmp_path):
    settings = make_secured(data_url=str(tmp_path / "data"))
    ports = Ports(settings.cache)
    ui_port = ports.choose()
    ensure_topics(settings, 60)
    with Sender(settings) as sender:
        sender.send([json.dumps({"postId": str(post), "hashtags": ["safe"]}).encode() for post in range(3)])
    with Store(settings, 60) as store, Processes(tmp_path) as processes:
        processes.start(_submitted_stream(settings, tmp_path, ui_port))
        beat = wait_for(lambda: (beat := store.get(HEARTBEAT)) and beat.messages == 3 and beat, 400)
        listed = LiveScope.read(store, beat, GLOBAL).counts().candidates(ONE_HOUR)
        assert (listed.names, listed.low.tolist()) == (["safe"], [3])
        wait_for(lambda: list(tmp_path.glob("data/checkpoints/archive/*/commits/0")), 400)
        pages = dict(exposure.spark_ui(f"http://{LOOPBACK}:{ui_port}"))
        commands = list(exposure.command_lines(processes.family("stream")))
    written = dict(exposure.files(tmp_path.rglob("*")))
    assert exposure.showing([SECRET], [*pages.items(), *commands, *written.items()]) == []
    # The search finds what is there, and it did look where Kafka's options are shown.
    assert all(exposure.showing([BAIT], places) for places in (pages.items(), commands, written.items()))
    assert exposure.showing([settings.kafka_topic], pages.items())
    assert "sasl.jaas.config = [hidden]" in written[str(tmp_path / "logs" / "stream.log")]


def _submitted_stream(settings, folder, ui_port):
    """With Spark's UI, its event log, and its own log level, which is INFO."""
    (folder / "main.py").write_text("from upswell.cli import main\n\nmain()\n")
    options = {
        "bait": BAIT,
        "ui.enabled": "true",
        "ui.port": ui_port,
        "eventLog.enabled": "true",
        "eventLog.compress": "false",
        "eventLog.dir": folder,
        "driver.extraClassPath": os.pathsep.join(spark_jars(settings)),
    }
    command = [str(spark_home() / "bin" / "spark-submit"), "--master", "local[2]"]
    command += [word for name, value in options.items() for word in ("--conf", f"spark.{name}={value}")]
    env = {
        f"UPSWELL_{name.upper()}": value.get_secret_value() if isinstance(value, SecretStr) else str(value)
        for name, value in settings
    }
    env |= {
        "JAVA_HOME": str(java_home(settings.cache)),
        "SPARK_HOME": str(spark_home()),
        "SPARK_LOCAL_IP": LOOPBACK,
        "PYSPARK_PYTHON": sys.executable,
    }
    return Service("stream", [*command, "main.py", "stream"], env=env, folder=folder)
