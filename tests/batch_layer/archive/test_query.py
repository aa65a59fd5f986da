"""The archive holds each message once, whatever happens to its checkpoint or to Kafka."""

import json
import shutil
from contextlib import closing

import polars as pl
import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from deltalake import write_deltalake

from batch_layer.archive import query as archive
from batch_layer.archive.positions import Archived, archive_only_until, resume, topic_ids
from batch_layer.tables import MESSAGES
from tests.batch_layer.harness import Installation, now, post
from tests.support import wait_for
from upswell.core.errors import UpswellError
from upswell.core.windows import DAY, HOUR
from upswell.storage import kafka
from upswell.storage.delta.catalog import DeltaCatalog


@pytest.fixture
def site(settings, spark, no_years, monkeypatch):
    """An installation whose real archive runs."""
    monkeypatch.setattr(archive, "POLL_SECONDS", 0.05)
    with closing(Installation(settings, spark)) as installation:
        installation.start_archive()
        yield installation


def posts(first, last):
    return [post(number, now() - 2 * HOUR, "a") for number in range(first, last)]


def archived_ids(site):
    values = site.table("messages").filter(topic=site.settings.kafka_topic)["value"]
    return sorted(int(json.loads(value)["postId"][1:]) for value in values)


def test_a_lost_checkpoint_doubles_nothing_and_dropped_messages_are_a_gap(site, monkeypatch):
    site.send(posts(0, 10))
    site.batch()
    monkeypatch.setattr(archive, "LEASE_SECONDS", -5)
    with pytest.raises(UpswellError, match="Another `upswell stream` is archiving"):
        archive.start_archive(site.spark, site.settings)

    site.stop_archive()
    shutil.rmtree(f"{site.settings.data}/checkpoints")
    site.send(posts(10, 20))
    site.start_archive()
    site.batch()
    assert (archived_ids(site), site.state.gaps) == (list(range(20)), [])

    site.stop_archive()
    lost_from = now()
    site.send(posts(20, 30))
    lost_until = now()
    topic, admin = site.settings.kafka_topic, AdminClient(kafka.client_config(site.settings))
    ends = [
        TopicPartition(topic, number, high)
        for number, (_, high) in kafka.watermarks(site.settings, topic).items()
    ]
    for answer in admin.delete_records(ends).values():
        answer.result()
    site.send(posts(30, 40))
    site.start_archive()
    site.batch()
    assert archived_ids(site) == [*range(20), *range(30, 40)]
    assert site.state.gaps
    assert all(start <= lost_from and end >= lost_until for start, end in site.state.gaps)
    assert site.state.messages["counted"] == 30


def test_a_new_topic_transactions_and_retention(site):
    site.send(posts(0, 10))
    site.decide("block", "b")
    site.batch()
    site.stop_archive()
    topic, config = site.settings.kafka_topic, kafka.client_config(site.settings)
    assert archive_only_until(site.settings) == 0
    admin, deleted_at = AdminClient(config), now()
    admin.delete_topics([topic])[topic].result()
    wait_for(lambda: topic not in admin.list_topics(timeout=10).topics)
    site.start_archive()

    # A transaction's marker takes the partition's last offset, and the archive never holds that.
    producer = Producer(config | {"transactional.id": topic})
    producer.init_transactions()
    for events, end in (
        (posts(10, 14), producer.commit_transaction),
        (posts(90, 92), producer.abort_transaction),
    ):
        producer.begin_transaction()
        for event in events:
            producer.produce(topic, json.dumps(event).encode(), partition=0)
        producer.flush()
        end()
    site.batch()
    assert (archived_ids(site), site.state.messages["counted"]) == (list(range(14)), 14)
    ((start, end),) = site.state.gaps
    assert start <= archive_only_until(site.settings) <= deleted_at <= end

    site.change(retention_days=1)
    archive.expire_messages(site.spark, site.settings, now())
    assert len(archived_ids(site)) == 14
    archive.expire_messages(site.spark, site.settings, now() + 2 * DAY)
    assert archived_ids(site)[-1] == 13 and len(archived_ids(site)) <= 3  # each partition's last stays
    assert site.table("messages").filter(topic=site.settings.moderation_topic).height == 1
    site.batch("rebuild")
    assert site.state.messages["counted"] == 14
    shutil.rmtree(f"{site.settings.data}/uses")
    with pytest.raises(UpswellError, match=r"uses is gone .* no longer holds every message"):
        site.batch()


def test_offsets_that_a_crashed_broker_reuses_start_a_new_log(site):
    site.send(posts(0, 10))
    site.batch()
    site.stop_archive()
    catalog, topic = DeltaCatalog(site.settings), site.settings.kafka_topic
    topic_id = topic_ids(site.settings)[topic]
    log, offsets = resume(site.settings, catalog, topic, topic_id)

    # The archive holds a message that the broker has forgotten.
    lost = site.table("messages").sort("offset").tail(1).with_columns(pl.col("offset") + 1)
    write_deltalake(catalog.open(MESSAGES), lost, mode="append")
    wait_for(lambda: now() > lost["received"].dt.epoch("ms")[0] + 1)
    producer = Producer(kafka.client_config(site.settings))
    for event in posts(10, 13):
        producer.produce(topic, json.dumps(event).encode(), partition=int(lost["partition"][0]))
    producer.flush()
    site.start_archive()
    site.batch()
    assert Archived(catalog).log(topic_id) != log
    assert (site.state.messages["counted"], sum(offsets.values())) == (13, 10)


def test_a_private_post_is_not_kept_and_an_idle_archive_commits_only_when_asked(site, monkeypatch):
    polls, request = [], archive.last_request
    monkeypatch.setattr(archive, "last_request", lambda catalog: polls.append(1) or request(catalog))
    wait_for(lambda: len(polls) > 2)
    site.send([post(0, now(), "secret", visibility="direct"), post(1, now(), "open", visibility="public")])
    polls.clear()
    wait_for(lambda: len(polls) > 2)
    assert site.table("messages").is_empty()
    site.batch()
    kept = b" ".join(site.table("messages")["value"])
    assert (archived_ids(site), b"secret" in kept, b"open" in kept) == ([0, 1], False, True)
