import json

import pytest

from tests.support.files import Top, write
from upswell.formats import files

TIME, SECONDS = "2024-03-16T21:30:00Z", 1_710_624_600
POST, REPOST = "app.bsky.feed.post", "app.bsky.feed.repost"


def skeet(tag):
    features = [{"$type": "app.bsky.richtext.facet#tag", "tag": tag}]
    return {"$type": POST, "createdAt": TIME, "facets": [{"features": features}], "langs": ["en"]}


@pytest.mark.parametrize("block_bytes", [300, files.BLOCK_BYTES])
@pytest.mark.parametrize("current", [True, False])
def test_jetstream(tmp_path, monkeypatch, current, block_bytes):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)

    def event(did, kind, body):
        if not current:
            return {"did": did, "time_us": SECONDS * 10**6, "kind": kind, kind: body}
        own = {"$type": f"network.bsky.jetstream.subscribeEvents#{kind}", "did": did, "seq": 1, "time": TIME}
        return {"$type": "message", "payload": own | (body if kind == "commit" else {kind: body})}

    def commit(did, operation, record=None, collection=POST):
        body = {"rev": "3m", "operation": operation, "collection": collection, "rkey": "r", "record": record}
        return event(did, "commit", body)

    events = [
        commit("ann", "create", skeet("tae")),
        commit("ann", "update", skeet("tea")),
        commit("bob", "create", {"subject": {"uri": f"at://ann/{POST}/r"}}, REPOST),
        commit("bob", "create", {"subject": {"uri": f"at://ann/{POST}/r"}}, "app.bsky.feed.like"),
        commit("cy", "create", skeet("gone")),
        commit("cy", "delete"),
        commit("dee", "create", skeet("spam")),
        event("dee", "account", {"active": False, "did": "dee", "status": "takendown"}),
        event("ann", "account", {"active": True, "did": "ann"}),
        event("ann", "identity", {"did": "ann"}),
    ]
    top = Top(write(tmp_path / "firehose.jsonl", events))
    assert (top.rows, top.answer["computedAt"]) == ([("tea", 2, 2)], TIME)
    assert "bad row" not in top.warnings


def test_a_bluesky_feed_counts_reposts_and_no_context(tmp_path):
    def view(did, tag):
        return {
            "uri": f"at://{did}/{POST}/r",
            "author": {"did": did},
            "record": skeet(tag),
            "indexedAt": TIME,
        }

    feed = [
        {"post": view("ann", "tea"), "reply": {"parent": view("cy", "context")}},
        {"post": view("ann", "tea"), "reason": {"by": {"did": "bob"}, "indexedAt": TIME}},
    ]
    path = write(tmp_path / "feed.json", json.dumps({"feed": feed}))
    assert (Top(path).rows, Top(path, "--no-reposts").rows) == ([("tea", 2, 2)], [("tea", 1, 1)])
    assert Top(write(tmp_path / "search.json", [{"posts": [view("ann", "tea")]}])).rows == [("tea", 1, 1)]


@pytest.mark.parametrize("framed", [True, False])
def test_nostr(tmp_path, framed):
    def event(number, key, kind, *tags, content="", later=0):
        own = {"id": f"e{number}", "pubkey": key, "created_at": SECONDS + later, "kind": kind}
        return own | {"tags": list(tags), "content": content}

    first = event(1, "ann", 1, ["p", "bob"], ["t", "tea"])
    events = [
        first,
        event(2, "bob", 6, ["e", "e1"], ["p", "ann"], content=json.dumps(first)),
        event(3, "cy", 6, ["e", "e1"], ["p", "ann"]),
        event(4, "bob", 1, ["t", "gone"]),
        event(5, "bob", 5, ["e", "e4"], ["e", "e1"]),
        event(6, "ann", 14, ["t", "secret"]),
        event(7, "ann", 30023, ["d", "essay"], ["t", "new"], later=5),
        event(8, "ann", 30023, ["d", "essay"], ["t", "old"]),
    ]
    frames = [*(["EVENT", "all", one] for one in events), ["EOSE", "all"]]
    top = Top(write(tmp_path / "events.jsonl", frames if framed else events))
    assert top.rows == [("tea", 3, 3), ("new", 1, 1)]
    assert "bad row" not in top.warnings


CAPTION = {"edges": [{"node": {"text": "so #tea"}}]}
SCRAPED = {
    "tiktok site": {
        "itemList": [
            {
                "id": "1",
                "desc": "",
                "createTime": SECONDS,
                "textExtra": [{"hashtagName": "tea"}, {"hashtagName": ""}],
                "author": "ann",
            }
        ]
    },
    "tiktok app": {"aweme_id": "1", "desc": "#tea", "create_time": SECONDS, "author": {"uid": "9"}},
    "tiktok apify": {
        "id": "1",
        "createTimeISO": TIME,
        "authorMeta": {"id": "9"},
        "hashtags": [{"name": "tea"}],
    },
    "tiktok research": {"data": {"videos": [{"id": 1, "create_time": SECONDS, "hashtag_names": ["tea"]}]}},
    "instagram site": {
        "data": {"code": "a", "taken_at": SECONDS, "caption": {"text": "#tea"}, "user": {"pk": 9}}
    },
    "instagram grid": {
        "code": "a",
        "pk": str(SECONDS * 1000 - 1_314_220_021_721 << 23),
        "caption": {"text": "#tea"},
    },
    "instaloader": {
        "node": {"shortcode": "a", "taken_at_timestamp": SECONDS, "edge_media_to_caption": CAPTION}
    },
    "instagram apify": {
        "shortCode": "a",
        "timestamp": TIME,
        "caption": "#tea",
        "latestComments": [{"text": "#no"}],
    },
}


@pytest.mark.parametrize("record", SCRAPED.values(), ids=SCRAPED)
def test_scraped_posts(tmp_path, record):
    private = [
        {"id": "2", "desc": "#secret", "createTime": SECONDS, "privateItem": True},
        {"code": "b", "taken_at": SECONDS, "caption": {"text": "#secret"}, "user": {"is_private": True}},
    ]
    top = Top(write(tmp_path / "posts.jsonl", [record, *private]))
    assert (top.rows, top.answer["from"]) == ([("tea", 1, 1)], TIME)
    assert top.warnings == "Left out 2 records other than public posts.\n"
