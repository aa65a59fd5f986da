"""Bluesky: Jetstream in its legacy and current forms, the API's feeds, and a repository's records.

A post goes by its `at://` URI. Its author's client sets `createdAt`, and may set it to anything.
"""

from upswell.formats.mapping.records import Mapping
from upswell.formats.platforms.platform import Envelope, Platform, Shape, passed_over

POST, REPOST = "app.bsky.feed.post", "app.bsky.feed.repost"
GONE = ("deleted", "takendown")


def _of_record(at: str) -> dict[str, str]:
    return {
        "hashtags": f"{at}.facets.features.tag + {at}.tags",
        "timestamp": f"{at}.createdAt",
        "lang": f"{at}.langs",
    }


def _jetstream(at: str, seen: str) -> Platform:
    """`at` is where the commit's own keys stand."""
    fields = {
        "postId": f"at://{{did}}/{{{at}collection}}/{{{at}rkey}} | account.did | did",
        "original": f"{at}record.subject.uri",
        "version": f"{at}rev",
        "seen": seen,
        "userId": "did",
        "kind": f"{at}operation",
    }
    rules = {"erase": "account.status", "repost": f"{at}collection = {REPOST}"}
    return Platform("", "Bluesky's Jetstream", Mapping(fields | _of_record(f"{at}record"), rules))


LEGACY, CURRENT = _jetstream("commit.", "time_us"), _jetstream("", "time")
POST_VIEW = Platform(
    "uri author.did record",
    "Bluesky's feeds",
    Mapping(
        {"postId": "uri", "seen": "indexedAt | indexed_at", "userId": "author.did"}
        | {"userCreatedAt": "author.createdAt | author.created_at"}
        | _of_record("record")
        | {"timestamp": "record.createdAt | record.created_at"},  # Python's client renames it
        {"bot": "author.labels.val = bot"},
    ),
)
FEED_REPOST = Platform(
    "post.uri reason.by",
    "Bluesky's feeds",
    Mapping(
        _of_record("post.record")
        | {
            "postId": "reason.uri | {post.uri}#{reason.by.did}",
            "timestamp": "reason.indexedAt | reason.indexed_at",
            "userId": "reason.by.did",
            "userCreatedAt": "reason.by.createdAt",
        },
        {"bot": "reason.by.labels.val = bot", "repost": "reason.by.did"},
    ),
)
RECORD = Platform("", "Bluesky's records", Mapping({"postId": "uri", "userId": "did"} | _of_record("value")))


def _open_event(event: dict) -> list:
    """Nearly all of the stream is likes and follows, which are dropped before any mapping."""
    commit = event.get("commit") or event
    if commit.get("collection") in (POST, REPOST) or event.get("account", {}).get("status") in GONE:
        return [(LEGACY if "time_us" in event else CURRENT, event)]
    return []


def _open_record(record: dict) -> list:
    did, collection = record["uri"].split("/")[2:4]
    return [(RECORD, record | {"did": did})] if collection == POST else []


SHAPES: list[Shape] = [
    Envelope("did time_us | did seq time", _open_event),
    Envelope("$type=message payload", lambda frame: _open_event(frame["payload"])),
    FEED_REPOST,
    # An item's `reply` is the context of its post, but a thread's `parent` and `replies` are posts.
    Envelope("post.uri post.record reply", lambda item: [item["post"]]),
    POST_VIEW,
    Envelope("uri value.$type", _open_record),
    passed_over("$type=error"),
]
