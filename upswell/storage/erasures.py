"""Requests to erase a user, the receipts of those that are done, and erasure from the decisions' copies."""

import secrets
from collections.abc import Iterable, Mapping

import msgspec
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource

from upswell import clock
from upswell.core.errors import Unavailable
from upswell.core.moderation.decisions import Decision, asked, standing
from upswell.core.moderation.erasure import pseudonym, salt_of, scrubbed
from upswell.core.windows import MINUTE
from upswell.settings import Settings
from upswell.storage import kafka
from upswell.storage.cassandra.store import KeyValueTable, Store
from upswell.storage.cassandra.views import HEARTBEAT
from upswell.storage.decisions import (
    DECISIONS,
    REVISIONS,
    decide,
    load_decisions,
    load_log,
    load_rules,
    parse_decisions,
    read_topic,
)


class Receipt(msgspec.Struct):
    asked_at: int
    finished_at: int
    messages: int  # over all erasures of this user, like the next
    posts: int


class Status(msgspec.Struct):
    name: str  # the pseudonym
    asked_at: int
    tables_done: bool
    stream_done: bool
    messages: int
    posts: int
    decisions: int
    kafka_expires_at: int | None  # None: never by age, or Kafka won't say


RECEIPTS = KeyValueTable("moderation", "erasures", Receipt)  # part: the pseudonym


def request(settings: Settings, store: Store, sender: kafka.Sender, user_ids: Iterable[str], by: str) -> None:
    """A repeat takes in what the user has posted since."""
    salt = next(iter(load_rules(store).erased.until), None) or secrets.token_hex(8)
    wanted = []
    for user in user_ids:
        asked("ban", user)  # refuses what can't be an id
        earlier = _erasure_of(store, user)
        wanted.append(Decision(action="erase", subject=earlier.subject if earlier else pseudonym(salt, user)))
    decide(settings, store, sender, wanted, by)


def status(settings: Settings, store: Store, user_id: str) -> Status | None:
    if (erasure := _erasure_of(store, user_id)) is None:
        return None
    receipt = store.get(RECEIPTS, part=erasure.subject) or Receipt(0, 0, 0, 0)
    heartbeat, kept = store.get(HEARTBEAT), _kafka_keeps(settings)
    return Status(
        name=erasure.subject,
        asked_at=erasure.at,
        tables_done=receipt.asked_at >= erasure.at,
        stream_done=heartbeat is None or heartbeat.erasure_epoch == load_rules(store).erased.epoch,
        messages=receipt.messages,
        posts=receipt.posts,
        decisions=sum(entry.decision.action != "erase" for entry in load_log(store, erasure.subject)),
        kafka_expires_at=kept and erasure.at + kept,
    )


def stream_is_at_work(store: Store) -> bool:
    """Whether a stream that runs has yet to replace its state."""
    heartbeat, erasures = store.get(HEARTBEAT), load_decisions(store, "erase")
    if heartbeat is None or heartbeat.erasure_epoch == load_rules(store).erased.epoch:
        return False
    return heartbeat.computed_at > erasures[0].at - MINUTE


def unfinished(store: Store, erasures: Iterable[Decision]) -> list[Decision]:
    receipts = store.parts(RECEIPTS)
    latest = standing(erasures).values()
    return [one for one in latest if one.subject not in receipts or receipts[one.subject].asked_at < one.at]


def finish(
    store: Store, erasures: Iterable[Decision], messages: Mapping[str, int], posts: Mapping[str, int]
) -> None:
    receipts, rows = store.parts(RECEIPTS), []
    for one in unfinished(store, erasures):
        before = receipts.get(one.subject) or Receipt(0, 0, 0, 0)
        totals = before.messages + messages.get(one.subject, 0), before.posts + posts.get(one.subject, 0)
        rows.append(("", one.subject, Receipt(one.at, clock.now(), *totals)))
    store.put_many(RECEIPTS, rows)


def scrub_copies(settings: Settings, store: Store, erasures: list[Decision], archived_until: int) -> None:
    """Takes the users' ids out of Cassandra's decisions, and out of Kafka's, which never expire.

    A topic can only lose its start, so the decisions up to the last such one are first sent again, scrubbed.
    """
    for bundle in store.parts(REVISIONS):
        for part, stored in store.parts(DECISIONS, bundle).items():
            if (clean := scrubbed(stored, erasures)) != stored:
                store.put(DECISIONS, clean, bundle, part)
                store.put(REVISIONS, secrets.token_hex(8), part=bundle)
    topic = settings.moderation_topic
    first, end = kafka.watermarks(settings, topic)[0]
    stored = parse_decisions(read_topic(settings, first, min(end, archived_until)))
    if (clean := scrubbed(stored, erasures)) != stored:
        with kafka.Sender(settings) as sender:
            sender.send([msgspec.json.encode(one) for one in dict.fromkeys(clean)], topic)
        admin, start = (
            AdminClient(kafka.client_config(settings)),
            TopicPartition(topic, 0, min(end, archived_until)),
        )
        try:
            for deleted in admin.delete_records([start], request_timeout=kafka.TIMEOUT).values():
                deleted.result()
        except KafkaException as error:
            raise Unavailable(
                f"Kafka did not delete the old decisions of {topic}: {error.args[0].str()}"
            ) from None


def _erasure_of(store: Store, user_id: str) -> Decision | None:
    erasures = {one.subject: one for one in load_decisions(store, "erase")}
    names = (pseudonym(salt, user_id) for salt in set(map(salt_of, erasures)))
    return next((erasures[name] for name in names if name in erasures), None)


def _kafka_keeps(settings: Settings) -> int | None:
    """The longest that an event stays: Kafka deletes a segment whole, once its last message is old enough."""
    admin, topic = AdminClient(kafka.client_config(settings)), ConfigResource("topic", settings.kafka_topic)
    try:
        found = admin.describe_configs([topic], request_timeout=kafka.TIMEOUT)[topic].result()
        retention, segment = (int(found[name].value) for name in ("retention.ms", "segment.ms"))
        return retention + segment if retention >= 0 and "delete" in found["cleanup.policy"].value else None
    except (KafkaException, KeyError):
        return None
