import bz2
import gzip
import io
import json
import lzma
import zipfile
from collections import Counter

import pytest
import zstandard

from tests.support.files import Top, write
from upswell.core.errors import UpswellError
from upswell.core.events.tags import tag_key

EVENTS = [
    {"postId": 1, "hashtags": ["Café", "tea"], "timestamp": "2024-03-15T09:00:00Z", "userId": "ann"},
    {"postId": 2, "hashtags": ["café"], "timestamp": "2024-03-15T10:00:00Z", "userId": "bob"},
    {"postId": 3, "hashtags": ["#Café"], "timestamp": "2024-03-16T21:30:00Z", "userId": "ann"},
]
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS).encode()
ROWS = [("Café", 3, 2), ("tea", 1, 1)]


def zipped():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/posts.jsonl", LINES)
        archive.writestr("__MACOSX/._posts.jsonl", b"\0" * 99)
    return content.getvalue()


SAVED = {
    "lines": LINES,
    "windows": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n").strip(),
    "utf-16": LINES.decode().encode("utf-16"),
    "array": json.dumps(EVENTS),
    "indented array": json.dumps(EVENTS, indent=2),
    "indented objects": "\n".join(json.dumps(event, indent=2) for event in EVENTS),
    "pages": f"{json.dumps(EVENTS[:2])}\n{json.dumps(EVENTS[2:])}\n",
    "wrapped": json.dumps({"count": 3, "posts": EVENTS}, indent=1),
    "wrapped twice": json.dumps({"result": {"posts": EVENTS}}),
    "other keys": LINES.replace(b"postId", b"ID")
    .replace(b"timestamp", b"created_at")
    .replace(b"hashtags", b"tags"),
    "other key for time": LINES.replace(b"timestamp", b"date"),
    "nested user": [
        event | {"userId": None, "user": {"id": event["userId"], "n": event["postId"]}} for event in EVENTS
    ],
    "tags as text": [event | {"hashtags": " ".join(event["hashtags"])} for event in EVENTS],
    "no ids": [event | {"postId": None} for event in EVENTS],
    "rounded ids": [event | {"postId": 5.70306e17} for event in EVENTS],
    "gzip": gzip.compress(LINES[:50]) + gzip.compress(LINES[50:]),
    "bzip2": bz2.compress(LINES),
    "xz": lzma.compress(LINES),
    "zstandard": zstandard.compress(LINES[:50]) + zstandard.compress(LINES[50:]),
    "zip": zipped(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_events_read_the_same_however_they_were_saved(tmp_path, content):
    top = Top(write(tmp_path / "posts", content))
    assert (top.rows, top.answer["computedAt"], top.warnings) == (ROWS, "2024-03-16T21:30:00Z", "")


@pytest.mark.parametrize("name", ["says", "result.posts.says"])
def test_a_named_key_inside_a_wrapper_is_of_each_post(tmp_path, name):
    posts = [{"says": "#tea"}, {"says": "more #tea"}, {"says": "#secret", "visibility": "direct"}]
    path = write(tmp_path / "posts.json", json.dumps({"result": {"posts": posts}}))
    assert Top(path, "--column", f"text={name}").rows == [("tea", 2, 2)]


def test_folders_and_globs(tmp_path):
    for number, event in enumerate(EVENTS):
        write(tmp_path / f"day={number}/part.json", [event])
    for other in ("README.txt", "_SUCCESS", "logo.png", "day=0/empty.json"):
        write(tmp_path / other, "")
    assert Top(tmp_path).rows == Top(tmp_path / "**/part.*").rows == ROWS
    assert "empty.json: the file is empty" in Top(tmp_path).warnings


def test_bad_lines_are_reported_and_spare_the_rest(tmp_path):
    top = Top(write(tmp_path / "posts.jsonl", b'ags":[]}\n\n' + LINES + b'{"postId":9,"lang":"?"}\n{"postId'))
    assert top.rows == ROWS
    for report in ("line 1: event: not one", "line 6: lang", "line 7: event: not one"):
        assert f"posts.jsonl, {report}" in top.warnings


def test_a_cut_archive_gives_what_it_holds_and_says_so(tmp_path):
    top = Top(write(tmp_path / "posts.jsonl.gz", gzip.compress(LINES)[:-6]))
    assert top.rows == ROWS
    assert "the rest of the file can't be read" in top.warnings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty. Looked for"),
        ("[]", "holds no row or record"),
        ("id,text\n", "holds no row or record"),
        ([{"name": "x", "size": 1}], "columns: name, size. Looked for"),
        ("Dear diary,\nnothing today\n", "Looked for"),
        ("Notes\n\nText\nabout #tea\n", "not JSON or a table with a header"),
        ("tags:\n  - tea\n  - rain\n", "not JSON or a table with a header"),
        ('x = {\n  "text": [],\n  "a": "#b"\n}', "holds no public posts"),
        ('export default [{\n  "hashtags": [],\n  "a": "#b"\n}]', "not JSON or a table with a header"),
        ("<!DOCTYPE html>\n<body>\n#tea\n</body>", "HTML or XML"),
        ("date,text\nsoon,#a\nlater,#b\n", "2 rows failed on timestamp: not a date"),
        ([{"text": "#a", "visibility": "home"}], "no public post among its 1 record"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "not a workbook"),
        ('[\n{"postId": 1},\n{"postId', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        (bytes(range(3)) * 99, "not text"),
        (b"PAR1 and no more", "Parquet file is damaged"),
        (b"\x1f\x8b and no more", "can't be read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_with_no_post_is_an_error(tmp_path, content, message):
    with pytest.raises(UpswellError, match=message):
        Top(write(tmp_path / "posts", content))


def tag_fields(record):
    """Post id → tags, straight from each platform's own fields."""
    if "did" in record:
        post = record.get("commit", {}).get("record", {})
        features = [feature for facet in post.get("facets", []) for feature in facet["features"]]
        return {
            id(record): [feature["tag"] for feature in features if "tag" in feature] + post.get("tags", [])
        }
    if "account" in record:
        return {record["id"]: [tag["name"] for tag in (record["reblog"] or record)["tags"]]}
    tweets = record.get("data", record)
    included = {one["id"]: one for one in record.get("includes", {}).get("tweets", [])}

    def tags(tweet):
        retweeted = [one for one in tweet.get("referenced_tweets", []) if one["type"] == "retweeted"]
        originals = [included.get(one["id"], one) for one in retweeted] + [tweet.get("retweeted_status", {})]
        whole = next(one for one in [*originals, tweet] if "entities" in one)
        return [tag.get("tag") or tag["text"] for tag in whole["entities"].get("hashtags", [])]

    return {tweet["id"]: tags(tweet) for tweet in (tweets if isinstance(tweets, list) else [tweets])}


def test_each_platform_sample_gives_the_counts_of_its_tag_fields(corpus):
    paths = sorted(corpus.glob("formats/*/*.jsonl"))
    assert len(paths) >= 4
    for path in paths:
        lines = path.read_bytes().splitlines()
        records = [json.loads(line) for line in lines if line.endswith(b"}")]
        posts = {post: tags for record in records for post, tags in tag_fields(record).items()}
        top = Top(path, "-k", 9999)
        counts = Counter(key for tags in posts.values() for key in set(map(tag_key, tags)))
        assert {tag_key(tag): count for tag, count, _ in top.rows} == counts, path
        assert top.warnings.count(", line ") == len(lines) - len(records)


def status(number, visibility, tag):
    times = {"created_at": "2024-03-15T09:00:00.000Z"}
    return {
        "id": str(number),
        "visibility": visibility,
        "account": {"id": "9"} | times,
        "tags": [{"name": tag}],
    } | times


def test_only_public_statuses_count(tmp_path):
    hidden = [
        status(n, visibility, "secret") for n, visibility in enumerate(["unlisted", "private", "direct"])
    ]
    statuses = [*hidden, status(5, "public", "open")]
    assert Top(write(tmp_path / "lines.json", statuses)).rows == [("open", 1, 1)]
    assert Top(write(tmp_path / "page.json", json.dumps(statuses))).rows == [("open", 1, 1)]
    assert Top(tmp_path / "lines.json", "--column", "client=id").rows == [("open", 1, 1)]


def test_jetstream_deletes_take_posts_back(tmp_path):
    def commit(key, operation, **more):
        change = {"collection": "app.bsky.feed.post", "rkey": key, "operation": operation}
        return {
            "did": "did:plc:a",
            "time_us": 1_710_624_600_000_000,
            "kind": "commit",
            "commit": change | more,
        }

    facet = {"features": [{"$type": "app.bsky.richtext.facet#tag", "tag": "sky"}]}
    record = {
        "text": "#sky #plain",
        "facets": [facet],
        "tags": ["extra"],
        "createdAt": "2999-01-01T00:00:00Z",
    }
    records = [
        commit("1", "delete"),
        *(commit(key, "create", record=record) for key in "123"),
        commit("2", "delete"),
    ]
    top = Top(write(tmp_path / "firehose.jsonl", records))
    assert (top.rows, top.answer["computedAt"]) == ([("extra", 1, 1), ("sky", 1, 1)], "2024-03-16T21:30:00Z")


def test_a_twitter_stream_with_notices_long_tweets_and_a_broken_one(tmp_path):
    def tweet(number, **more):
        entities = {"hashtags": [{"text": "cut"}]}
        return {
            "id_str": str(number),
            "created_at": "Sat Mar 16 21:30:00 +0000 2024",
            "user": {"id": 4},
            "entities": entities,
        } | more

    records = [
        {"limit": {"track": 5}},
        tweet(1),
        tweet(2, extended_tweet={"entities": {"hashtags": [{"text": "whole"}]}}),
        {"delete": {"status": {"id": 1}}},
        tweet(3, id_str=None),
    ]
    top = Top(write(tmp_path / "stream.jsonl", records))
    assert top.rows == [("whole", 1, 1)]
    assert "line 5: postId: nothing at" in top.warnings
