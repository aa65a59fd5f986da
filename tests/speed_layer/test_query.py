"""The live query on real Kafka, Spark and Cassandra."""

import itertools
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from serving_layer.query.merge import merge_views
from speed_layer.driver import check_state, keep_live
from speed_layer.state.checkpoint import STATE_FORMAT, Checkpoint
from tests.support import wait_for
from upswell.core.errors import UpswellError
from upswell.core.windows import ONE_HOUR
from upswell.settings import Settings
from upswell.storage import kafka
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import HEARTBEAT, LIVE_SCOPES, LIVE_VIEW, view_key

ids = itertools.count()


class Live:
    def __init__(self, spark, settings, store):
        self.spark, self.settings, self.store = spark, settings, store
        self.checkpoint = Checkpoint(settings)

    @contextmanager
    def running(self, missing_until=0):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(keep_live, self.spark, lambda: self.settings, stop, lambda _: missing_until)
            try:
                yield
            finally:
                stop.set()
                job.result()

    def send(self, tag, count, extra=()):
        posts = [{"postId": next(ids), "hashtags": [tag], "region": "x"} for _ in range(count)]
        with kafka.Sender(self.settings) as sender:
            sender.send([json.dumps(post).encode() for post in posts + posts[:1]] + list(extra))

    def merged(self):
        if beat := self.store.get(HEARTBEAT):
            view = self.store.get(LIVE_VIEW, view_key(beat.generation, "region:x"))
            return merge_views(ONE_HOUR, beat, view, None, None)

    def shows(self, **counts):
        def found():
            merged = self.merged()
            return merged and dict(zip(merged.candidates.names, merged.candidates.low, strict=True)) == counts

        wait_for(found, 180)

    def rebuilt(self, old):
        wait_for(lambda: self.store.get(HEARTBEAT).generation != old, 120)
        return self.store.get(HEARTBEAT).generation

    def folder(self, generation):
        return Path(self.settings.data, "stream", generation)


@pytest.fixture(scope="module")
def live(spark, make_settings):
    settings = make_settings(refresh_seconds=0.3)
    kafka.ensure_topics(settings)
    with Store(settings) as store:
        yield Live(spark, settings, store)


def test_counts_outlast_restarts_rebuilds_and_lost_data(live):
    with live.running():
        wait_for(live.merged, 180)
        live.send("a", 5, [b"{broken"])
        live.shows(a=5)
        wait_for(lambda: live.store.get(HEARTBEAT).messages == 7, 30)
        beat = live.store.get(HEARTBEAT)
        assert (beat.uses, beat.repeats, beat.set_aside, beat.gaps) == (5, 1, 1, [])
        # The clock moves with no input.
        idle_since = time.time() * 1000
        wait_for(lambda: live.store.get(HEARTBEAT).read_until > idle_since, 30)

    # Spark runs its last micro-batch again when its commit is missing.
    commits = live.folder(beat.generation) / "spark" / "commits"
    last = max(int(path.name) for path in commits.glob("[0-9]*") if path.name.isdigit())
    for path in commits.glob(f"*{last}*"):
        path.unlink()
    live.send("a", 2)
    with live.running():
        live.shows(a=7)

        live.store.delete(LIVE_VIEW, [(view_key(beat.generation, "region:x"), "")])
        wait_for(
            lambda: (
                live.store.delete(HEARTBEAT, [("", "")]) or time.sleep(2) or live.merged().candidates.names
            ),
            60,
        )
        live.shows(a=7)

        live.checkpoint.start_generation()
        second = live.rebuilt(beat.generation)
        assert live.merged().candidates.low.tolist() == [7]
        wait_for(lambda: not live.store.parts(LIVE_SCOPES, beat.generation), 30)
        assert not live.folder(beat.generation).exists()

        shutil.rmtree(live.folder(second) / "shard-0")
        live.send("b", 1)
        live.rebuilt(second)
        live.shows(a=7, b=1)
        assert not live.merged().missing

    live.send("lost", 3)
    admin, topic = AdminClient(kafka.client_config(live.settings)), live.settings.kafka_topic
    ends = [TopicPartition(topic, n, high) for n, (_, high) in kafka.watermarks(live.settings, topic).items()]
    for deleted in admin.delete_records(ends).values():
        deleted.result()
    live.send("c", 1)
    with live.running():
        live.shows(a=7, b=1, c=1)
        wait_for(lambda: live.merged().missing, 30)


def test_after_kafka_was_replaced_the_first_lists_are_marked_as_lacking_posts(spark, make_settings):
    settings = make_settings(refresh_seconds=0.3)
    kafka.ensure_topics(settings)
    with Store(settings) as store, (live := Live(spark, settings, store)).running(int(time.time() * 1000)):
        assert wait_for(live.merged, 180).missing


def test_state_that_settings_cannot_follow_names_the_rebuild(tmp_path):
    checkpoint = Checkpoint(Settings(home=tmp_path))
    generation, progress = checkpoint.start_generation(), checkpoint.new_progress(0)
    checkpoint.commit(generation, progress)
    check_state(Settings(home=tmp_path, summary_size=10))
    with pytest.raises(UpswellError, match=r"shards = 2.*shards = 3.*upswell stream --rebuild"):
        check_state(Settings(home=tmp_path, shards=3))

    progress.format = STATE_FORMAT + 1
    checkpoint.commit(generation, progress)
    with pytest.raises(UpswellError, match="Upgrade Upswell"):
        check_state(Settings(home=tmp_path))
