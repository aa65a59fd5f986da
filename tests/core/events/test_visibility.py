import json

import polars as pl
import pytest

from upswell.core.events.parsing import parse_messages
from upswell.core.events.visibility import redacted

NOW = 1_800_000_000_000
POST = {"postId": "p", "userId": "secret-user", "text": "secret #word", "region": "secret-town"}


def messages(*events):
    return pl.Series([json.dumps(event).encode() for event in events])


@pytest.mark.parametrize(
    "fields",
    [
        {"visibility": "unlisted"},
        {"visibility": "direct", "kind": "edit"},
        {"visibility": "followers", "kind": "search", "hashtags": ["secret"]},
        {"visibility": False},
        {"visibility": "private", "timestamp": "secret", "hashtags": {"secret": 1}},
    ],
)
def test_a_message_that_is_not_public_is_a_delete_and_keeps_only_its_id(fields):
    sent = messages(POST | fields, POST | {"hashtags": ["open"]})
    stored = redacted(sent)
    assert b"secret" not in stored[0] and stored[1] == sent[1]
    parsed = parse_messages(sent, NOW)
    assert parsed.posts.select("reason", "kind").rows() == [(None, "delete"), (None, "post")]
    assert parsed.uses["spelling"].to_list() == ["open"]
    assert parse_messages(stored, NOW).posts.equals(parsed.posts)
    assert redacted(stored).equals(stored)


def test_public_messages_count_and_stay_as_they_are():
    sent = messages(*(POST | {"visibility": value} for value in ("public", " Public", "", None)))
    assert len(parse_messages(sent, NOW).uses) == 4
    assert redacted(sent).equals(sent)


def test_a_broken_private_message_is_not_kept_as_a_dead_letter():
    cut = [b'{"visibility":"%b","text":"secret' % value for value in (b"direct", b"public")]
    stored = redacted(pl.Series([*cut, None, b"\xff"]))
    assert b"secret" not in stored[0] and stored[1:].to_list() == [cut[1], None, b"\xff"]


@pytest.mark.parametrize(
    ("timestamp", "cause"),
    [
        (0, "missing time"),
        ("1970-01-01T01:00:00", "missing time"),
        (20270104, "write a date as"),
        ("202701041230", "write a date as"),
        (2027, "write a date as"),
    ],
)
def test_a_time_that_cannot_be_meant_is_refused(timestamp, cause):
    sent = messages(POST | {"timestamp": timestamp}, POST | {"timestamp": "1975-05-01"})
    refused, fine = parse_messages(sent, NOW).posts["reason"]
    assert cause in refused and fine is None
