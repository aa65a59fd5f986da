import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import msgspec
import pytest

from upswell.core.errors import UpswellError
from upswell.core.events.tags import tag_hash
from upswell.core.hashing import hash_text
from upswell.core.moderation.decisions import BadDecision, Decision, asked
from upswell.storage import decisions as moderation
from upswell.storage.cassandra.store import Store
from upswell.storage.decisions import catch_up, decide, load_decisions, load_rules, parse_decisions, restore
from upswell.storage.kafka import Sender, ensure_topics, watermarks


@pytest.fixture(scope="module")
def site(make_settings):
    """Two connections, as two API workers have."""
    settings = make_settings()
    ensure_topics(settings)
    with Store(settings, 60) as store, Store(settings, 60) as other, Sender(settings) as sender:
        yield SimpleNamespace(
            settings=settings,
            store=store,
            other=other,
            decide=lambda *decisions, by=store: decide(settings, by, sender, decisions),
            only_to_kafka=lambda *values: sender.send(values, settings.moderation_topic),
            sent=lambda: watermarks(settings, settings.moderation_topic)[0][1],
        )


def now():
    return int(time.time() * 1000)


def test_a_decision_reaches_kafka_and_other_readers_once(site):
    before, sent = load_rules(site.other), site.sent()
    assert load_rules(site.other) is before
    assert site.decide(asked("block", "Once", note="why"))
    assert not site.decide(asked("block", "#ONCE"), asked("unblock", "never_blocked"))
    assert load_rules(site.other).blocked - before.blocked == {tag_hash("once")}
    assert site.sent() == sent + 1
    assert [one.note for one in load_decisions(site.other, "block", containing="#ONC")] == ["why"]


def test_workers_that_decide_at_once_lose_nothing(site):
    def ban(number):
        site.decide(asked("ban", f"crowd_{number}"), by=(site.store, site.other)[number % 2])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ban, range(60)))
    assert {hash_text(f"crowd_{number}") for number in range(60)} <= set(load_rules(site.store).banned)
    assert load_rules(site.other) == load_rules(site.store)


def test_a_block_from_a_fast_clock_can_be_lifted(site):
    restore(site.other, [Decision(at=now() + 3_600_000, action="block", subject="early")])
    assert tag_hash("early") in load_rules(site.other).blocked
    site.decide(asked("unblock", "early"))
    assert tag_hash("early") not in load_rules(site.other).blocked


def test_a_circle_of_aliases_is_refused(site):
    site.decide(asked("alias", "a", "b"), asked("alias", "b", "c"))
    for subject, target in ("cA", "ba", "dD"):
        with pytest.raises(BadDecision, match="target"):
            site.decide(asked("alias", subject, target))
    site.decide(asked("alias", "a", "e"))
    assert load_rules(site.other).aliases == {tag_hash("a"): tag_hash("e"), tag_hash("b"): tag_hash("c")}


def test_a_crash_between_kafka_and_cassandra_is_made_good(site):
    site.only_to_kafka(b"junk", msgspec.json.encode(Decision(at=now(), action="block", subject="halfway")))
    assert tag_hash("halfway") not in load_rules(site.store).blocked
    assert catch_up(site.settings, site.other) == 1
    assert tag_hash("halfway") in load_rules(site.store).blocked
    assert catch_up(site.settings, site.store) == 0


def test_a_decision_that_only_kafka_has_can_be_lifted(site):
    site.only_to_kafka(msgspec.json.encode(Decision(at=now(), action="block", subject="uncopied")))
    assert site.decide(asked("unblock", "uncopied"))
    assert tag_hash("uncopied") not in load_rules(site.other).blocked


def test_a_poll_reads_only_what_changed_of_many_bans(site, monkeypatch):
    site.decide(*(asked("ban", f"bot_{number}") for number in range(20_000)))
    assert len(load_rules(site.other).banned) >= 20_000
    tables, parts = [], site.other.parts
    monkeypatch.setattr(site.other, "parts", lambda table, key="": tables.append(table) or parts(table, key))
    load_rules(site.other)
    site.decide(asked("unban", "bot_7"))
    assert hash_text("bot_7") not in load_rules(site.other).banned
    assert tables == [moderation.REVISIONS, moderation.REVISIONS, moderation.DECISIONS]


def test_blocks_outlast_a_wiped_cassandra(site):
    site.decide(asked("block", "kept"), asked("block", "lifted"))
    site.decide(asked("unblock", "lifted"))
    catch_up(site.settings, site.store)
    before = load_rules(site.store)
    site.store._session.execute(f"TRUNCATE {site.settings.cassandra_keyspace}.moderation", timeout=120)
    assert load_rules(site.store) == before
    with Store(site.settings, 60) as restarted:
        assert not load_rules(restarted).blocked
        assert catch_up(site.settings, site.store)
        assert load_rules(restarted) == before
    assert tag_hash("kept") in before.blocked


def test_unreadable_messages_are_skipped_and_newer_ones_refused():
    block = b'{"at": 1, "action": "block", "subject": "a"}'
    junk = [
        None,
        b"",
        b"\xff",
        b"[]",
        b'{"action": "shout", "subject": "a"}',
        b'{"action":"ban","subject":"\xff"}',
    ]
    assert parse_decisions([*junk, block]) == [Decision(at=1, action="block", subject="a")]
    with pytest.raises(UpswellError, match="Upgrade"):
        parse_decisions([b'{"format": 2, "action": "mute"}'])
