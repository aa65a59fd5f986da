"""The live query on real Kafka, Spark and Cassandra."""

import itertools
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from serving_layer.query.merge import Sources, merge_views
from speed_layer.driver import keep_live
from speed_layer.job import Job
from speed_layer.state.checkpoint import Checkpoint
from tests.support import wait_for
from upswell.clock import now
from upswell.core.windows import ONE_HOUR
from upswell.storage import kafka
from upswell.storage.cassandra.live import VIEWS, LiveScope, view_address
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import HEARTBEAT, LIVE_SCOPES

ids = itertools.count()


class Live:
    def __init__(self, spark, settings, store):
        self.spark, self.settings, self.store = spark, settings, store
        self.checkpoint, self.job = Checkpoint(settings), None

    @contextmanager
    def running(self, missing_until=0):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            self.job = pool.submit(
                keep_live, self.spark, lambda: self.settings, stop, lambda _: missing_until
            )
            try:
                yield
            finally:
                stop.set()
                self.job.result()

    def send(self, tag, count, extra=()):
        posts = [{"postId": next(ids), "hashtags": [tag], "region": "x"} for _ in range(count)]
        with kafka.Sender(self.settings) as sender:
            sender.send([json.dumps(post).encode() for post in posts + posts[:1]] + list(extra))
        return posts

    @property
    def beat(self):
        assert not self.job.done(), self.job.result()
        return self.store.get(HEARTBEAT)

    def merged(self):
        if beat := self.beat:
            return merge_views(ONE_HOUR, Sources(beat, LiveScope.read(self.store, beat, "region:x")))

    def shows(self, **counts):
        def found():
            tags = (merged := self.merged()) and merged.candidates
            return (
                tags and {name: low for name, low in zip(tags.names, tags.low, strict=True) if low} == counts
            )

        wait_for(found, 300)

    def folder(self, generation):
        return Path(self.settings.data, "stream", generation)


@pytest.fixture
def live(spark, make_settings, monkeypatch):
    monkeypatch.setattr("upswell.jvm.restarts.RETRY_SECONDS", 0)
    settings = make_settings(refresh_seconds=0.3)
    kafka.ensure_topics(settings)
    with Store(settings) as store:
        yield Live(spark, settings, store)


def test_counts_follow_posts_and_deletes_across_a_restart(live):
    posts = live.send("a", 5, [b"{broken"])
    with live.running():
        live.shows(a=5)
        beat = wait_for(lambda: (beat := live.beat).messages == 7 and beat)
        assert (beat.uses, beat.repeats, beat.set_aside, beat.gaps) == (5, 1, 1, [])
    live.send("b", 2, [json.dumps(posts[0] | {"kind": "delete"}).encode()])
    with live.running():
        live.shows(a=4, b=2)
        assert live.beat.generation == beat.generation


def test_the_clock_moves_with_no_input_also_past_a_transactions_marker(live):
    producer = Producer(kafka.client_config(live.settings) | {"transactional.id": live.settings.kafka_topic})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(live.settings.kafka_topic, json.dumps({"postId": 1, "hashtags": ["a"], "region": "x"}))
    producer.commit_transaction()
    with live.running():
        live.shows(a=1)
        idle_since = now()
        wait_for(lambda: live.beat.read_until > idle_since and live.beat.lag == 0)


def test_views_that_cassandra_lost_come_back_and_a_rebuild_removes_the_old_ones(live):
    live.send("a", 3)
    with live.running():
        live.shows(a=3)
        first = live.beat
        live.store.delete(VIEWS, [(view_address(first, "region:x"), "")])
        rolled_back = replace(first, sequence=0)  # written until the stream has seen it
        wait_for(lambda: live.merged().candidates.names or live.store.put(HEARTBEAT, rolled_back), every=1)
        live.checkpoint.start_generation()
        wait_for(lambda: not live.folder(first.generation).exists())
        live.shows(a=3)
        assert not live.store.parts(LIVE_SCOPES, first.generation)
        assert live.store.get(VIEWS, view_address(first, "region:x")) is None


def test_damaged_state_is_rebuilt_unasked_and_marked_meanwhile(live, monkeypatch):
    live.send("a", 3)
    with live.running():
        live.shows(a=3)
        first = live.beat.generation
    shutil.rmtree(live.folder(first) / "shard-0")
    marked, start = [], Checkpoint.start_generation
    monkeypatch.setattr(
        Checkpoint, "start_generation", lambda self: marked.append(live.beat.rebuilding) or start(self)
    )
    live.send("b", 1)
    with live.running():
        live.shows(a=3, b=1)
        wait_for(lambda: live.beat.generation != first)
        assert (marked, live.beat.rebuilding, live.merged().missing) == ([True], False, False)


def test_a_micro_batch_that_keeps_failing_leads_to_a_rebuild(live, monkeypatch):
    poisoned, run = live.checkpoint.start_generation(), Job.run

    def failing(job, messages, micro_batch):
        assert micro_batch.generation != poisoned
        return run(job, messages, micro_batch)

    monkeypatch.setattr(Job, "run", failing)
    live.send("a", 2)
    with live.running():
        live.shows(a=2)


def test_messages_that_kafka_dropped_unread_are_a_gap(live):
    live.send("a", 1)
    with live.running():
        live.shows(a=1)
    live.send("lost", 3)
    admin, topic = AdminClient(kafka.client_config(live.settings)), live.settings.kafka_topic
    ends = [TopicPartition(topic, n, high) for n, (_, high) in kafka.watermarks(live.settings, topic).items()]
    for deleted in admin.delete_records(ends).values():
        deleted.result()
    live.send("c", 1)
    with live.running():
        live.shows(a=1, c=1)
        wait_for(lambda: live.merged().missing)


def test_after_kafka_was_replaced_the_first_lists_are_marked_as_lacking_posts(live):
    with live.running(missing_until=now()):
        assert wait_for(live.merged, 300).missing
