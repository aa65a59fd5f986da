import json
import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from upswell.core.events import limits
from upswell.core.events.parsing import parse_messages
from upswell.core.events.tags import tag_hash, tag_key
from upswell.core.hashing import hash_text

NOW = 1_800_000_000_000
GOOD = b'{"postId":"good","hashtags":["Fine"],"timestamp":"2024-12-15T14:30:00Z","region":"us-east"}'


def parse(*messages, received=NOW):
    values = [json.dumps(one).encode() if isinstance(one, dict) else one for one in messages]
    return parse_messages(pl.Series(values, dtype=pl.Binary), received)


def spellings(**fields):
    return parse({"postId": 1} | fields).uses["spelling"].to_list()


def test_every_field_is_read():
    event = {
        "postId": "post_12345",
        "hashtags": ["WorldCup", "#Football", "worldcup"],
        "timestamp": "2024-12-15T15:30:00.250+01:00",
        "region": "IN/KA/Bengaluru",
        "lang": "en-GB",
        "userId": 77,
        "userWeight": 0.25,
        "userCreatedAt": 1_600_000_000,
        "client": "ios",
        "unknown": {"postId": [True]},
    }
    messages = parse(event)
    assert messages.posts.row(0, named=True) == {
        "reason": None,
        "kind": "post",
        "post": hash_text("post_12345"),
        "author": hash_text("77"),
        "has_author": True,
        "time": 1_734_273_000_250,
        "region": "in/ka/bengaluru",
        "lang": "en",
        "weight": 0.25,
        "account_created": 1_600_000_000_000,
        "client": "ios",
        "tags": 2,
    }
    assert messages.uses.rows() == [
        (0, tag_hash("worldcup"), "WorldCup"),
        (0, tag_hash("football"), "Football"),
    ]


def test_a_post_with_no_user_is_its_own_author():
    posts = parse({"postId": "a"}, {"postId": "b", "userId": ""}, {"postId": "c", "userId": "a"}).posts
    assert posts["author"].n_unique() == 3
    assert posts["has_author"].to_list() == [False, False, True]


def test_time_is_capped_at_each_receipt():
    stamped = {"postId": 1, "timestamp": NOW}
    posts = parse(stamped, stamped, {"postId": 1}, received=pl.Series([NOW - 5, NOW + 5, NOW + 9])).posts
    assert posts["time"].to_list() == [NOW - 5, NOW, NOW + 9]


@pytest.mark.parametrize(
    "stamp",
    [
        1_734_273_000.25,
        1_734_273_000_250,
        1_734_273_000_250_000,
        1_734_273_000_250_000_000,
        "1734273000250",
        "2024-12-15t14:30:00.250z",
        "2024-12-15 14:30:00.250",
        "2024-12-15T20:00:00.250000999+0530",
        "2024-12-15 14:30:00.25 UTC",
    ],
)
def test_forms_of_one_time(stamp):
    assert parse({"postId": 1, "timestamp": stamp}).posts["time"][0] == 1_734_273_000_250


def test_text_is_used_only_without_a_list_of_tags():
    assert spellings(text="#a #b", hashtags=["c"]) == ["c"]
    assert spellings(text="#a #b #A", hashtags=[]) == ["a", "b"]
    assert spellings(text="nothing here") == []


def test_a_search_is_its_query_and_a_delete_has_no_tags():
    assert spellings(kind="search", text="  World \n Cup ", hashtags=["x"]) == ["World Cup"]
    assert spellings(kind="delete", hashtags=["x"], text="#y") == []


REFUSED = [
    (None, "event: empty"),
    (b"", "event: empty"),
    (b" \n", "event: not one"),
    (b"null", "event: not one"),
    (b"[]", "event: not one"),
    (b'"postId"', "event: not one"),
    (GOOD[:-9], "event: not one"),
    (GOOD + GOOD, "event: not one"),
    (GOOD + b"\n" + GOOD, "event: not one"),
    (b'{"postId":"\\ud800"}', "event: not one"),
    (b'{"postId":"\xff"}', "event: not valid UTF-8"),
    (b'{"postId":1,"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "event: nested deeper"),
    ({"postId": 1, "x": "a" * limits.MAX_EVENT_BYTES}, "event: larger"),
    ({"hashtags": ["a"]}, "postId: required"),
    ({"postId": ""}, "postId: required"),
    ({"postId": True}, "postId: must be"),
    ({"postId": {"a": 1}}, "postId: must be"),
    ({"postId": 1, "userId": float("nan")}, "userId: must be"),
    ({"postId": 1, "hashtags": "a"}, "hashtags: must be"),
    ({"postId": 1, "hashtags": ["a", ["b"]]}, "hashtags: must be"),
    ({"postId": 1, "hashtags": ["a\x1b[2J"]}, "hashtags: holds a control"),
    ({"postId": 1, "hashtags": ["é" * (limits.MAX_TAG_LENGTH + 1)]}, "hashtags: a tag"),
    ({"postId": 1, "text": " #a" * (limits.MAX_TAGS + 1)}, "text: more than"),
    ({"postId": 1, "text": ["#a"]}, "text: must be"),
    ({"postId": 1, "kind": "search", "text": " "}, "text: a search"),
    ({"postId": 1, "kind": "like"}, "kind: must be"),
    ({"postId": 1, "timestamp": "2023-02-29T00:00:00Z"}, "timestamp: must be"),
    ({"postId": 1, "timestamp": -5}, "timestamp: must be"),
    ({"postId": 1, "timestamp": "1969-01-01T00:00:00Z"}, "timestamp: before"),
    ({"postId": 1, "userCreatedAt": "May"}, "userCreatedAt: must be"),
    ({"postId": 1, "userWeight": 1.5}, "userWeight: must be"),
    ({"postId": 1, "region": "a/" * (limits.MAX_REGION_DEPTH + 1)}, "region: deeper"),
    ({"postId": 1, "region": "a" * (limits.MAX_REGION_LENGTH + 1)}, "region: longer"),
    ({"postId": 1, "lang": "12"}, "lang: must be"),
    ({"postId": 1, "client": False}, "client: must be"),
]


@pytest.mark.parametrize(("bad", "reason"), REFUSED, ids=[reason for _, reason in REFUSED])
def test_a_bad_message_names_its_field_and_spares_its_neighbours(bad, reason):
    messages = parse(GOOD, bad, GOOD)
    before, found, after = messages.posts["reason"]
    assert (before, found[: len(reason)], after) == (None, reason, None)
    assert messages.uses.select("row", "spelling").rows() == [(0, "Fine"), (2, "Fine")]


def test_messages_at_the_limits_are_taken():
    nested = b'{"postId":1,"x":' + b"[" * (limits.MAX_NESTING - 1) + b"]" * (limits.MAX_NESTING - 1) + b"}"
    messages = parse(
        nested,
        {"postId": 2, "hashtags": [f"t{n}" for n in range(limits.MAX_TAGS)], "text": "[{" * 1000},
        {"postId": "true", "hashtags": ["é" * limits.MAX_TAG_LENGTH, "false"], "text": "[a]"},
        json.dumps({"postId": 4}, indent=2).encode("utf-8-sig"),
    )
    assert messages.posts["reason"].to_list() == [None] * 4
    assert len(messages.uses) == limits.MAX_TAGS + 2


def test_no_messages_give_the_same_columns():
    empty, full = parse(), parse(GOOD)
    assert (empty.posts.schema, empty.uses.schema) == (full.posts.schema, full.uses.schema)


def expected(message):
    """(post id, time, keys) by the json module, or None for a message to refuse."""
    try:
        event = json.loads(message.decode(), object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    except ValueError:
        return None
    if not isinstance(event, dict) or event.get("postId") in (None, ""):
        return None
    tags, stamp = event.get("hashtags"), event.get("timestamp")
    if not isinstance(tags, list | None):
        return None
    if any(isinstance(value, dict | list | bool) for value in [event["postId"], stamp, *(tags or [])]):
        return None
    keys = [tag_key(str(tag)) for tag in tags or [] if tag is not None]
    if any(ord(letter) < 32 for key in keys for letter in key):
        return None
    if isinstance(stamp, str) and stamp:
        try:
            moment = datetime.strptime(stamp.upper(), "%Y-%m-%dT%H:%M:%S%z")
        except ValueError:
            return None
        stamp = (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(seconds=1)
    time = NOW if stamp in (None, "") else min(stamp * 1000, NOW)
    return hash_text(str(event["postId"])), time, [key for key in dict.fromkeys(keys) if key]


def random_message(rng):
    wrong = [None, True, [], {}, [[1]], {"postId": 1}]
    tags = ["a", "A", "#b", " c ", "", "ß", "SS", "ﬁ", "true", "[1]", 'q"\\', "😀", "x\ny", 7]
    day = (
        f"{rng.choice([2000, 2023, 2024, 2100])}-{rng.choice(['02', '04', '12', '13'])}-{rng.randint(28, 32)}"
    )
    event = {
        "postId": rng.choice([f"p{rng.random()}", rng.getrandbits(70), "{}", "false"] * 9 + wrong),
        "hashtags": rng.choice([rng.choices(tags * 5 + wrong, k=rng.randint(0, 5))] * 30 + wrong + ["a"]),
        "timestamp": rng.choice(
            [f"{day}T10:00:00Z", "2024-05-05T10:00:00-03:00", rng.randrange(4 * 10**8, 2**31)] * 9 + wrong
        ),
    }
    message = json.dumps(event, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1])).encode()
    cut = rng.randrange(len(message))
    damaged = [
        message[:cut],
        message[cut:],
        message * 2,
        message[:cut] + b"\xc0" + message[cut:],
        message + b"\0",
    ]
    return rng.choice([message] * 25 + damaged)


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_the_json_module_in_any_company(seed):
    rng = random.Random(seed)
    values = [random_message(rng) for _ in range(600)]
    truths = list(map(expected, values))
    assert 100 < sum(truth is None for truth in truths) < 500
    valid = [n for n, truth in enumerate(truths) if truth]
    for chosen in (range(len(values)), valid, *([n] for n in range(10))):
        messages = parse(*(values[n] for n in chosen))
        found = [[] for _ in chosen]
        for row, tag, spelling in messages.uses.rows():
            found[row].append((tag, tag_key(spelling)))
        for n, uses, (reason, post, time) in zip(
            chosen, found, messages.posts["reason", "post", "time"].rows(), strict=True
        ):
            assert (None if reason else (post, time, [key for _, key in uses])) == truths[n], values[n]
        assert all(tag == hash_text(key) for tag, key in {use for uses in found for use in uses})


def test_a_time_reads_the_same_beside_good_and_bad_ones():
    rng = random.Random(1)
    forms = ["2024-02-29T23:59:59.123456+05:30", "2000-02-29 10:00Z", "2024-12-31T10-0800", "1734273000"]
    stamps = set()
    for _ in range(60):
        form = rng.choice(forms)
        place = rng.randrange(len(form))
        stamps.add(form[:place] + rng.choice([*"0369:+-.TZ ", ""]) + form[place + rng.randint(0, 2) :])
    events = [{"postId": 1, "timestamp": stamp} for stamp in sorted(stamps)]
    together = parse({"postId": 1, "timestamp": "bad"}, *events).posts[1:]
    assert together.equals(pl.concat(parse(event).posts for event in events))
