import json
import random

import pytest
from confluent_kafka import Message

from tests.sources.writers import FIELDS, WRITERS, envelope
from upswell.settings import Settings
from upswell.sources.translation import Translator

POST = {"postId": 7, "userId": "ann", "timestamp": 1_714_557_600_000, "hashtags": ["tea"]}


def message(value, key=None, partition=0, time=1):
    value = json.dumps(value).encode() if isinstance(value, dict) else value
    return Message(topic="t", partition=partition, offset=0, key=key, value=value, timestamp=(1, time))


def translated(messages, **settings):
    translator = Translator(Settings(source_topic="t", **settings))
    values, _ = translator.encoded(translator.events(messages), messages)
    return [{name: value for name, value in json.loads(one).items() if value} for one in values]


@pytest.mark.parametrize(
    ("key", "path"),
    [
        (b"7", ""),
        (b'"7"', ""),
        (b'{"id": 7}', ""),
        (b'{"schema": {}, "payload": {"id": 7}}', ""),
        (b'\0\0\0\0\1{"id": 7}', ""),
        (b'{"site": 1, "id": 7}', "id"),
    ],
)
def test_a_tombstone_deletes_its_keys_post(key, path):
    assert translated([message(None, key)], source_key=path) == [{"postId": "7", "kind": "delete"}]


@pytest.mark.parametrize("key", [None, b'{"site": 1, "id": 7}', bytes(7) + b"7", b"\xff\xfe"])
def test_a_tombstone_whose_key_is_unclear_is_set_aside(key):
    assert "source_key" in translated([message(None, key)])[0]["deadLetter"]


def test_edits_in_different_partitions_go_by_their_time():
    edits = [{"postId": 7, "kind": "edit", "hashtags": [tag]} for tag in ("new", "old")]
    messages = [message(edits[0], partition=0, time=9), message(edits[1], partition=1, time=5)]
    assert [event["hashtags"] for event in translated(messages)] == [["new"]]


def test_an_update_that_leaves_a_long_text_out_changes_no_tags():
    update = {"postId": 7, "kind": "u", "text": "__debezium_unavailable_value"}
    assert translated([message(update)]) == []


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("form", ["avro", "protobuf"])
def test_a_bad_record_spoils_no_other(registry, form, version):
    good = WRITERS[form](registry.client, "t").value(envelope(POST, version), version)
    values = [
        good,
        good[:-2],
        good.replace(b"tea", b"t\xffa"),
        b'{"a": 1}',
        b"",
        b"\0",
        b"\0\0\0\7\7\0\0",
        good,
    ]
    settings = {"source_format": form, "source_schema_registry": registry.url, "source_fields": FIELDS}
    first, *bad, last = translated([message(value) for value in values], **settings)
    assert first == last
    assert (first["postId"], first["hashtags"], first["userId"]) == ("7", ["tea"], "ann")
    causes = ["does not fit"] * 2 + ["wire format"] * 3 + ["has no schema 1799"]
    assert [cause in letter["deadLetter"] for cause, letter in zip(causes, bad, strict=True)] == [True] * 6
    for value in values[1:3]:  # each alone, or the other would keep it from the columnar decoder
        assert "does not fit" in translated([message(value)], **settings)[0]["deadLetter"]


def test_no_record_stops_the_reading_or_changes_a_neighbour():
    chance = random.Random(3)
    odd = [
        None,
        True,
        0,
        -1.5,
        "",
        "[",
        "[1",
        '{"',
        "\0",
        "\ud83d",
        "\\u12",
        "<p>#a</p",
        "u",
        "d",
        [],
        [[None]],
        {},
    ]
    names = ["id", "body", "text", "topics", "name", "created", "author", "visibility"]

    def value(depth):
        if not depth or chance.random() < 0.3:
            return chance.choice(odd)
        if chance.random() < 0.2:
            return [value(depth - 1), value(depth - 1)]
        return {name: value(depth - 1) for name in chance.sample(names, 5)}

    records = [{"op": chance.choice(["c", "u", "d", *odd]), "after": value(4)} for _ in range(300)]
    good = message(envelope(POST, 1))
    together = translated([*map(message, records), good], source_fields=FIELDS)
    assert together[-1:] == translated([good], source_fields=FIELDS)
    assert all(("postId" in event) != ("deadLetter" in event) for event in together)
