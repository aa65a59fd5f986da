"""After an erasure nothing that batch keeps names the user, and all counts are as if they had not posted."""

import pytest
from confluent_kafka import Producer

from batch_layer.erasure import step
from batch_layer.runtime.job_state import load_job_state
from tests.batch_layer.harness import delete, edit, now, post, random_posts
from tests.support.remains import remains
from upswell.core.hashing import hash_text
from upswell.core.moderation.decisions import asked
from upswell.core.windows import DAY, HOUR
from upswell.storage import erasures
from upswell.storage.decisions import decide, load_decisions, read_topic
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.kafka import client_config, watermarks

USER = "secret-user"
SECRETS = [b"secret", hash_text(USER).to_bytes(8, "little")]


def theirs(at):
    own = {"userId": USER, "client": "secret-client"}
    return [
        post("a", at - 3 * DAY, "News", "SecretOld", region="secret-town", **own),
        post("b", at - 2 * HOUR, "News", text="a secret word", **own),
        post("c", at - 2 * HOUR, **own),
        post("d", at - HOUR, kind="search", text="secret search", **own),
        post("e", at - 2 * DAY, "SecretDeleted", **own),
    ]


@pytest.fixture
def filled(site):
    """The site knows only the others' events, which are what must remain."""
    at = now()
    site.send(random_posts(1, 200, at - 3 * DAY, at))
    others, own = list(site.events), theirs(at)
    site.send([*own, others[1] | {"userId": USER}, edit(own[2], "SecretEdit"), delete(own[4])])
    producer = Producer(client_config(site.settings))
    producer.produce(site.settings.kafka_topic, b'{"userId": "secret-user", "text": "secret and cut', USER)
    producer.flush(60)
    decisions = [asked("ban", USER), asked("block", "t9", note=f"Posted by @{USER}.")]
    decide(site.settings, site.store, site.sender, decisions)
    decide(site.settings, site.store, site.sender, [asked("unban", USER)])
    site.batch()
    site.send([post("f", at - HOUR, "SecretUncounted", userId=USER)])
    site.events, site.own = others, own
    return site


def erase(site, user=USER):
    erasures.request(site.settings, site.store, site.sender, [user], "admin")
    return site.batch()


def test_nothing_of_the_user_is_left_and_nothing_brings_it_back(filled):
    site = filled
    assert {"messages", "uses", "daily_counts", "batch", "reports", "moderation"} <= set(
        remains(site.settings, SECRETS)
    )
    erase(site)
    assert remains(site.settings, SECRETS) == {}
    site.check()
    status = erasures.status(site.settings, site.store, USER)
    assert (status.tables_done, status.messages, status.posts, status.decisions) == (True, 10, 6, 2)
    assert 7 * DAY <= status.kafka_expires_at - status.asked_at <= 14 * DAY
    first, end = watermarks(site.settings, site.settings.moderation_topic)[0]
    assert b"secret" not in b"".join(read_topic(site.settings, first, end))
    assert [one.note for one in load_decisions(site.store, "block")] == ["Posted by @[erased]."]

    assert "Erasing" not in site.batch()
    others = list(site.events)
    site.send([*site.own, edit(site.own[0], "SecretAgain")])
    site.events = others
    site.batch()
    assert remains(site.settings, SECRETS) == {}
    site.batch("rebuild", from_archive=True)
    assert remains(site.settings, SECRETS) == {}
    site.check()

    site.send([post("later", now() + 1, "News", userId=USER)])
    site.batch()
    site.check_tables()


@pytest.mark.parametrize("cut", ["_blank_archive", "_republish"])
def test_an_erasure_that_is_cut_short_is_finished_by_the_next_run(filled, monkeypatch, cut):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(step, cut, lambda *_: 1 / 0)
        erase(filled)
    assert not erasures.status(filled.settings, filled.store, USER).tables_done
    filled.batch()
    assert remains(filled.settings, SECRETS) == {}
    filled.check()


def test_a_banned_user_stays_banned_without_their_id(site):
    site.send([post(1, now() - HOUR, "News"), post(2, now() - HOUR, "News", userId=USER)])
    site.decide("ban", USER)
    site.batch()
    erase(site)
    site.send([post(3, now(), "Secret", userId=USER)])
    site.batch()
    assert remains(site.settings, SECRETS) == {}
    assert not load_job_state(DeltaCatalog(site.settings)).banned
    site.check_tables()
