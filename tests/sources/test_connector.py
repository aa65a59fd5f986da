import json
import pickle
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import polars as pl
import pytest
from confluent_kafka.admin import AdminClient

from tests.sources.topics import produce, topic_config
from tests.sources.writers import FIELDS, WRITERS, envelope
from tests.support import wait_for
from tests.support.files import Top, write
from tests.support.oracle import exact_top
from tests.support.services.topics import read_topic
from upswell.core.errors import UpswellError
from upswell.core.events.parsing import parse_messages
from upswell.settings import Settings
from upswell.sources import connector
from upswell.sources.checkpoint import Checkpoint
from upswell.sources.process import keep_connected
from upswell.sources.topic import SourceTopic
from upswell.storage.kafka import client_config, ensure_topics

START = 1_714_557_600_000
# Dies as Kafka has its third batch, and before that is noted. Batches are small, so that there are many.
KILLED = """
import os, pickle, signal, sys, threading
from upswell.sources import connector
from upswell.storage.kafka import Sender
connector.BATCH_MESSAGES, submit, sent = 60, Sender.submit, []
def submit_and_die(sender, values, **options):
    (done := submit(sender, values, **options)).result()
    sent.extend([1] * bool(values))
    if len(sent) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return done
Sender.submit = submit_and_die
connector.copy_topic(pickle.load(sys.stdin.buffer), threading.Event())
"""


def changes(count):
    """Seeded posts, with edits, deletes and private posts among them. Each has its whole row."""
    chance, rows = random.Random(7), {}
    for number in range(count):
        tags = chance.sample(["rain", "Sun", "wind", "İzmir", "fog", "東京"], 2)
        content = chance.choice([{"hashtags": tags}, {"text": f"so #{tags[0]} and #{tags[1]}"}])
        what = chance.random()
        if what < 0.55 or not rows:
            rows[number] = {"postId": number, "userId": f"u{number % 23}", "timestamp": START + number}
            yield rows[number] | content
        elif what < 0.6:
            row = {"postId": number, "userId": "u0", "timestamp": START}
            yield row | {"visibility": "private", "hashtags": ["secret"]}
        elif what < 0.87:
            yield rows[chance.choice(list(rows)[-8:])] | content | {"kind": "edit"}
        elif what < 0.9:
            row = rows.pop(chance.choice(list(rows)))
            yield row | {"kind": "edit", "visibility": "private", "hashtags": ["secret"]}
        else:
            yield {"postId": rows.pop(chance.choice(list(rows)))["postId"], "kind": "delete"}


def records(writer, events, version):
    for number, event in enumerate(events):
        tombstone = event.get("kind") == "delete" and number % 2
        yield (
            writer.key(event["postId"]),
            None if tombstone else writer.value(envelope(event, version), version),
        )


@contextmanager
def running(settings, run=connector.copy_topic):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(run, settings, stop)
        try:
            yield job
        finally:
            stop.set()
        job.result()


def catch_up(settings, job):
    topic = SourceTopic(settings)
    ends = topic.extent().end
    topic.close()
    wait_for(lambda: job.done() or ((at := Checkpoint(settings).load()) and at.done == ends))


def counted(settings, tmp_path):
    return Top(write(tmp_path / "events.jsonl", b"\n".join(read_topic(settings))))


@pytest.mark.parametrize("form", WRITERS)
def test_counts_equal_the_oracle_across_a_kill_and_a_change_of_schema(connected, registry, tmp_path, form):
    settings = connected(source_format=form, source_fields=FIELDS)
    writer, events = WRITERS[form](registry.client, settings.source_topic), list(changes(600))
    before = topic_config(settings, settings.source_topic)
    produce(settings, records(writer, events[:400], 1))
    killed = subprocess.run([sys.executable, "-c", KILLED], input=pickle.dumps(settings), timeout=120)
    in_doubt = Checkpoint(settings).load()
    assert killed.returncode == -signal.SIGKILL
    assert 0 < sum(in_doubt.done.values()) < sum(in_doubt.sending.values()) < 400

    produce(settings, records(writer, events[400:], 2))
    with running(settings) as job:
        catch_up(settings, job)
    public = [{"postId": one["postId"], "kind": "delete"} if "visibility" in one else one for one in events]
    top = counted(settings, tmp_path)
    assert top.rows == exact_top(public)
    assert "bad row" not in top.warnings
    assert not any(b"secret" in message for message in read_topic(settings))
    assert topic_config(settings, settings.source_topic) == before
    admin = AdminClient(client_config(settings))
    assert "upswell-source" not in [group.group_id for group in admin.list_consumer_groups().result().valid]


def test_a_batch_in_doubt_is_sent_again_with_only_its_last_edit(connected, monkeypatch):
    settings = connected(source_fields={"kind": "op"})
    edits = [{"postId": 1, "op": "u", "hashtags": [f"v{number}"]} for number in range(9)]
    produce(settings, [(b"1", json.dumps(edit).encode()) for edit in edits])
    topic = SourceTopic(settings)
    extent = topic.extent()
    topic.close()
    Checkpoint(settings).save(connector.Position(extent.topic_id, extent.first, extent.end))
    monkeypatch.setattr(connector, "BATCH_MESSAGES", 2)
    with running(settings) as job:
        catch_up(settings, job)
    assert [json.loads(message)["hashtags"] for message in read_topic(settings)] == [["v8"]]


def test_a_registry_that_is_away_stalls_the_reading(connected, registry, tmp_path, monkeypatch, caplog):
    settings = connected(source_format="avro", source_fields=FIELDS)
    events = [one for one in changes(60) if "visibility" not in one]
    produce(settings, records(WRITERS["avro"](registry.client, settings.source_topic), events, 1))
    monkeypatch.setattr(connector, "RETRY_SECONDS", 0.01)
    ensure_topics(settings)
    registry.away = True
    with running(settings) as job:
        wait_for(lambda: job.done() or registry.turned_away >= 2)
        assert read_topic(settings) == []
        registry.away = False
        catch_up(settings, job)
    assert "The schema registry at 127.0.0.1" in caplog.text
    assert counted(settings, tmp_path).rows == exact_top(events)


def test_settings_alone_connect_it_and_bad_records_are_set_aside(connected):
    settings = connected(source_fields={"postId": "post.id", "text": "post.body.text"})
    good = {"post": {"id": 1, "body": {"text": "#tea"}}}
    values = [json.dumps(good).encode(), b'{"post": "secret', b'{"post": {}}']
    produce(settings, [{"key": b"k", "value": value, "timestamp": START} for value in values])
    with running(settings, keep_connected) as job:
        catch_up(settings, job)
    messages = read_topic(settings)
    parsed = parse_messages(pl.Series(messages), 2 * START)
    assert parsed.posts.filter(pl.col("reason").is_null())["time"].to_list() == [START]
    assert parsed.uses["spelling"].to_list() == ["tea"]
    letters = sorted(
        (one["offset"], one["deadLetter"]) for one in map(json.loads, messages) if "offset" in one
    )
    assert letters == [(1, "event: not one valid JSON object"), (2, "postId: nothing at post.id")]
    assert set(parsed.posts["reason"].drop_nulls()) == {reason for _, reason in letters}


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"source_fields": {"body": "text"}}, "source_fields.body: the names are postId"),
        ({"source_fields": {"text": "a..b"}}, "source_fields.text: 'a..b' is not a path"),
        ({"source_rules": {"delete": "= d"}}, "source_rules.delete"),
        ({"source_format": "avro"}, "avro needs the registry's URL"),
    ],
)
def test_a_setting_that_cannot_work_is_named_at_once(changes, told):
    with pytest.raises(UpswellError, match=told):
        keep_connected(Settings(source_topic="posts", **changes), threading.Event())


def test_the_source_cannot_be_the_topic_that_upswell_writes():
    with pytest.raises(ValueError, match="Give kafka_topic another name"):
        Settings(source_topic="posts", kafka_topic="posts")
