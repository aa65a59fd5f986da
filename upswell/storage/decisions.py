"""The append-only log of decisions in Kafka, and its replica in Cassandra, which is quick to poll.

The replica is a grow-only set: no writer can undo another's work, and no read meets a tombstone. A write
goes to one of a few bundles and then gives that bundle a new revision, so a reader fetches only what has
changed. Every reader replaces erased users' ids, so an old copy of a decision can't bring one back.
"""

import secrets
import threading
from collections.abc import Iterable
from contextlib import closing
from weakref import WeakKeyDictionary

import msgspec
from confluent_kafka import Consumer, TopicPartition

from upswell import clock
from upswell.core.errors import Unavailable, UpswellError
from upswell.core.events.tags import fold_tag, tag_key
from upswell.core.moderation.decisions import (
    DECISION_FORMAT,
    LIFTS,
    BadDecision,
    Decision,
    Standing,
    alias_ends,
    checked_note,
    standing,
)
from upswell.core.moderation.erasure import scrubbed
from upswell.core.moderation.log import LogEntry, audit_log
from upswell.core.moderation.rules import Rules
from upswell.settings import Settings
from upswell.storage import kafka
from upswell.storage.cassandra.store import KeyValueTable, Store
from upswell.storage.packing import require_format

BUNDLES = 32
ROW_DECISIONS = 200  # at their longest, under the 1 MB that Amazon Keyspaces allows a row
DECISIONS = KeyValueTable("moderation", "decisions", list[Decision])  # key: bundle; part: a random name
REVISIONS = KeyValueTable("moderation", "revisions", str)  # part: bundle
COPIED_UNTIL = KeyValueTable("moderation", "offset", int)  # the copy has all of the topic before this offset


class _Copy:
    """What this process has read. It forgets no decision, so the rules outlast a Cassandra that is wiped."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.revisions: dict[str, str] = {}
        self.bundles: dict[str, set[Decision]] = {}
        self.log: set[Decision] = set()
        self.erasures: list[Decision] = []
        self.latest: Standing = {}
        self.rules: Rules | None = None

    def refresh(self, store: Store) -> None:
        revisions = store.parts(REVISIONS)
        bundles = {name: self.bundles.get(name, set()) for name in revisions}
        new: set[Decision] = set()
        for name, revision in revisions.items():
            if revision != self.revisions.get(name):
                stored = {decision for row in store.parts(DECISIONS, name).values() for decision in row}
                new |= stored - bundles[name] - self.log
                bundles[name] = stored
        self.revisions, self.bundles = revisions, bundles
        if not new:
            return
        latest = self.latest
        if erasures := [one for one in new if one.action == "erase"]:
            self.erasures, new, self.log, latest = self.erasures + erasures, new | self.log, set(), {}
        clean = scrubbed(new, self.erasures)
        self.log = self.log.union(clean)
        later = {
            about: one for about, one in standing(clean).items() if about not in latest or latest[about] < one
        }
        if later:
            self.latest, self.rules = latest | later, None


_copies: WeakKeyDictionary[Store, _Copy] = WeakKeyDictionary()


def load_rules(store: Store) -> Rules:
    """One small read while nothing has changed, and then it returns the same object as before."""
    copy = _copies.setdefault(store, _Copy())
    with copy.lock:
        copy.refresh(store)
        if copy.rules is None:
            copy.rules = Rules.from_standing(copy.latest)
        return copy.rules


def load_decisions(store: Store, *actions: str, containing: str = "") -> list[Decision]:
    """Those of these actions that stand, newest first."""
    wanted = tag_key(containing)
    found = (one for one in load_standing(store).values() if one.action in actions and _has(one, wanted))
    return sorted(found, key=lambda one: (-one.at, one.subject))


def load_log(store: Store, containing: str = "", action: str = "", by: str = "") -> list[LogEntry]:
    wanted = tag_key(containing)
    return [
        entry
        for entry in audit_log(_fresh(store).log)
        if action in ("", entry.decision.action)
        and by.casefold() in ("", entry.decision.by.casefold())
        and _has(entry.decision, wanted)
    ]


def undos(store: Store, ids: Iterable[str], note: str = "") -> list[Decision]:
    """The decisions that undo these entries of the log."""
    ids = list(dict.fromkeys(ids))
    times = {one.partition("-")[0] for one in ids}
    entries = {entry.id: entry for entry in load_log(store) if f"{entry.decision.at:x}" in times}
    found = []
    for one in ids:
        if one not in entries:
            raise UpswellError(f"The log has no entry {one!r}.")
        if (undo := entries[one].undo) is None:
            raise UpswellError(
                f"The entry {one} can't be undone: it is an erasure, or a later decision replaced it."
            )
        found.append(msgspec.structs.replace(undo, note=checked_note(note) or undo.note))
    return found


def _has(decision: Decision, key: str) -> bool:
    return not key or key in fold_tag(f"{decision.subject}\n{decision.target}\n{decision.note}")


def decide(
    settings: Settings, store: Store, sender: kafka.Sender, asked: Iterable[Decision], by: str = ""
) -> list[Decision]:
    """Dates, signs and records decisions. Returns those that change something."""
    wanted = {decision.about: msgspec.structs.replace(decision, by=by) for decision in asked}
    made = _changes(wanted, load_standing(store))
    # What seems to change nothing may undo a decision that only Kafka has yet.
    if len(made) < len(wanted):
        catch_up(settings, store)
        made = _changes(wanted, load_standing(store))
    if made:
        sender.send([msgspec.json.encode(decision) for decision in made], settings.moderation_topic)
        restore(store, made)
    return made


def _changes(wanted: Standing, latest: Standing) -> list[Decision]:
    now = clock.now()
    made = []
    for about, decision in wanted.items():
        if decision.action == "alias":
            _refuse_circle(decision, latest)
        before = latest.get(about)
        if not (decision.repeats(before) if before else decision.action in LIFTS):
            # Later than the one it replaces, even if another host's clock dated that.
            made.append(msgspec.structs.replace(decision, at=max(now, before.at + 1 if before else 0)))
    return made


def restore(store: Store, decisions: Iterable[Decision]) -> int:
    """Adds those that the copy lacks, and returns their number."""
    copy, decisions = _fresh(store), list(decisions)
    erasures = copy.erasures + [one for one in decisions if one.action == "erase"]
    lacking = sorted(set(scrubbed(decisions, erasures)).difference(*copy.bundles.values()))
    rows = [
        (str(secrets.randbelow(BUNDLES)), secrets.token_hex(8), lacking[start : start + ROW_DECISIONS])
        for start in range(0, len(lacking), ROW_DECISIONS)
    ]
    if rows:
        store.put_many(DECISIONS, rows)
        store.put_many(
            REVISIONS, [("", *pair) for pair in {bundle: part for bundle, part, _ in rows}.items()]
        )
    return len(lacking)


def catch_up(settings: Settings, store: Store) -> int:
    """Copies what only Kafka has: after a crash between the two writes, or the loss of Cassandra's data."""
    first, end = kafka.watermarks(settings, settings.moderation_topic)[0]
    copied = store.get(COPIED_UNTIL) or 0
    if copied == end:
        return 0
    start = copied if first <= copied < end else first  # past the end: the topic was made anew
    restored = restore(store, parse_decisions(read_topic(settings, start, end)))
    store.put(COPIED_UNTIL, end)
    return restored


class _Versioned(msgspec.Struct):
    format: int = DECISION_FORMAT


def parse_decisions(values: Iterable[bytes | None]) -> list[Decision]:
    """Messages of the moderation topic. One that is no decision is skipped, so that it stops no job."""
    decisions = []
    for value in filter(None, values):
        try:
            found = msgspec.json.decode(value, type=_Versioned).format
            require_format("A moderation decision", found, DECISION_FORMAT)
            decisions.append(msgspec.json.decode(value, type=Decision))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue
    return decisions


def read_topic(settings: Settings, start: int, end: int) -> list[bytes | None]:
    own = {"group.id": "upswell-moderation", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
    values: list[bytes | None] = []
    with closing(Consumer(kafka.client_config(settings) | own)) as consumer:
        consumer.assign([TopicPartition(settings.moderation_topic, 0, start)])
        while start < end:
            message = consumer.poll(kafka.TIMEOUT)
            if message is None or message.error():
                cause = message.error() if message is not None else "it timed out"
                raise Unavailable(f"Reading {settings.moderation_topic} from Kafka failed: {cause}")
            values.append(message.value())
            start = (message.offset() or 0) + 1
    return values


def load_standing(store: Store) -> Standing:
    return _fresh(store).latest


def _fresh(store: Store) -> _Copy:
    copy = _copies.setdefault(store, _Copy())
    with copy.lock:
        copy.refresh(store)
    return copy


def _refuse_circle(alias: Decision, latest: Standing) -> None:
    key = tag_key(alias.subject)
    others = (one for about, one in latest.items() if one.action == "alias" and about != alias.about)
    if key == tag_key(alias.target):
        raise BadDecision("target", f"#{alias.subject} and #{alias.target} are one tag already.")
    if key == tag_key(alias_ends(others).get(tag_key(alias.target), "")):
        raise BadDecision("target", f"#{alias.target} counts as #{alias.subject}. Remove that alias first.")
