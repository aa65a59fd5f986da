import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sources.topics import create_topic, topic_config
from tests.support.services.topics import read_topic
from upswell.core.errors import Unavailable, UpswellError
from upswell.settings import Settings
from upswell.storage.kafka import Sender, client_config, ensure_topics, offsets_at, spark_options, watermarks

STAMPED = {"message.timestamp.type": "LogAppendTime"}
SECRET = 'pa"ss\\word'


@pytest.fixture
def refusing():
    """Settings for a port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield Settings(
            kafka_servers=f"127.0.0.1:{held.getsockname()[1]}",
            kafka_protocol="SASL_PLAINTEXT",
            kafka_user="me",
            kafka_password=SECRET,
        )


def test_spark_gets_the_same_login_with_its_password_escaped():
    settings = Settings(
        kafka_servers="a:1",
        kafka_protocol="SASL_SSL",
        kafka_user="me",
        kafka_password=SECRET,
        kafka_ca_file="ca.pem",
    )
    options = spark_options(settings)
    assert client_config(settings)["sasl.password"] == SECRET
    assert options["kafka.sasl.jaas.config"].endswith(r'required username="me" password="pa\"ss\\word";')
    assert options["kafka.security.protocol"] == "SASL_SSL"
    assert options["kafka.ssl.truststore.location"] == "ca.pem"


def test_no_servers_says_what_to_set():
    with pytest.raises(Unavailable, match="UPSWELL_KAFKA_SERVERS"):
        Sender(Settings())


def test_an_absent_broker_is_named_without_noise_or_secrets(refusing, capfd):
    with pytest.raises(Unavailable, match="Connection refused") as listing:
        ensure_topics(refusing, timeout=0.3)
    with Sender(refusing, timeout=0.1) as sender, pytest.raises(Unavailable) as sending:
        sender.send([b"{}"])
    for failure in (listing, sending):
        assert refusing.kafka_servers in str(failure.value)
        assert SECRET not in str(failure.value)
    assert capfd.readouterr() == ("", "")


def test_a_missing_certificate_file_is_named():
    with pytest.raises(UpswellError, match=r"ssl\.ca\.location"):
        Sender(Settings(kafka_servers="a:1", kafka_protocol="SSL", kafka_ca_file="/no/such.pem"))


def test_topics_are_stamped_on_receipt_and_decisions_are_kept(settings):
    with pytest.raises(Unavailable, match="has no topic"):
        watermarks(settings, settings.kafka_topic)
    ensure_topics(settings)
    ensure_topics(settings)
    assert watermarks(settings, settings.kafka_topic) == {0: (0, 0), 1: (0, 0)}
    assert watermarks(settings, settings.moderation_topic) == {0: (0, 0)}
    assert topic_config(settings, settings.kafka_topic)["message.timestamp.type"] == "LogAppendTime"
    assert topic_config(settings, settings.moderation_topic)["retention.ms"] == "-1"


@pytest.mark.parametrize(
    ("topic", "config", "told"),
    [
        ("kafka_topic", {}, "has message.timestamp.type=CreateTime.*set source_topic"),
        ("kafka_topic", STAMPED | {"cleanup.policy": "compact"}, "set cleanup.policy=delete yourself"),
        ("moderation_topic", STAMPED, "would delete moderators' decisions"),
    ],
)
def test_a_topic_that_would_miscount_is_refused_and_left_as_it_is(settings, topic, config, told):
    create_topic(settings, getattr(settings, topic), config=config)
    before = topic_config(settings, getattr(settings, topic))
    with pytest.raises(UpswellError, match=told):
        ensure_topics(settings)
    assert topic_config(settings, getattr(settings, topic)) == before


def test_a_short_retention_is_pointed_out_and_left_as_it_is(settings, caplog):
    create_topic(settings, settings.kafka_topic, config=STAMPED | {"retention.ms": "3600000"})
    ensure_topics(settings)
    assert "only 60 minutes" in caplog.text
    assert topic_config(settings, settings.kafka_topic)["retention.ms"] == "3600000"


def test_all_that_was_acknowledged_is_on_the_topic_once(settings):
    ensure_topics(settings)
    values = [b"%d" % number for number in range(20_000)]
    with Sender(settings) as sender, ThreadPoolExecutor(8) as threads:
        list(threads.map(sender.send, (values[start : start + 500] for start in range(0, 19_000, 500))))
        with pytest.raises(UpswellError, match="too large"):
            sender.send([b"x" * 2_000_000])
        time.sleep(0.01)
        between = time.time_ns() // 1_000_000
        sender.send(values[19_000:])
    assert sorted(read_topic(settings), key=int) == values
    assert sum(offsets_at(settings, settings.kafka_topic, between).values()) == 19_000
    assert sum(offsets_at(settings, settings.kafka_topic, 2 * between).values()) == 20_000
