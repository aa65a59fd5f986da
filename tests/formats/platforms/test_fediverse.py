import json

import pytest

from tests.support.files import Top, write
from upswell.formats import files

TIME = "2024-03-16T21:30:00Z"
PUBLIC = "https://www.w3.org/ns/activitystreams#Public"


def status(number, tag, server="a", **more):
    own = {"id": str(number), "uri": f"https://{server}.example/s/{number}", "visibility": "public"}
    account = {"id": "1", "uri": f"https://{server}.example/ann"}
    return own | {"created_at": TIME, "account": account, "tags": [{"name": tag}] if tag else []} | more


def test_statuses_and_accounts_go_by_their_uri(tmp_path):
    seen_elsewhere = status(1, "tea") | {"id": "77"}
    statuses = [status(1, "tea"), status(1, "tea", "b"), seen_elsewhere]
    assert Top(write(tmp_path / "toots.jsonl", statuses)).rows == [("tea", 2, 2)]


def test_a_boost_has_its_originals_tags(tmp_path):
    boosts = [
        status(2, None, reblog=status(1, "tea", "b")),
        status(3, None, reblog=status(4, "secret", visibility="unlisted")),
    ]
    path = write(tmp_path / "toots.jsonl", [status(1, "tea", "b"), *boosts])
    assert (Top(path).rows, Top(path, "--no-reposts").rows) == ([("tea", 2, 2)], [("tea", 1, 1)])


@pytest.mark.parametrize("block_bytes", [300, files.BLOCK_BYTES])
@pytest.mark.parametrize("socket", [True, False])
def test_a_stream_with_edits_and_deletes(tmp_path, monkeypatch, socket, block_bytes):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    frames = [
        ("update", json.dumps(status(1, "tae"))),
        ("update", json.dumps(status(2, "gone"))),
        ("notification", json.dumps({"type": "favourite", "status": status(3, "liked")})),
        ("status.update", json.dumps(status(1, "tea", edited_at=TIME))),
        ("delete", "2"),
    ]
    sent = ":)\n" + "".join(f"event: {event}\ndata: {data}\n\n:thump\n" for event, data in frames)
    framed = [{"stream": ["public"], "event": event, "payload": data} for event, data in frames]
    top = Top(write(tmp_path / "stream", framed if socket else sent))
    assert top.rows == [("tea", 1, 1)]
    assert "bad row" not in top.warnings


def activity(kind, target, actor="ann", **more):
    own = {"type": kind, "actor": f"https://a.example/{actor}", "published": TIME, "to": [PUBLIC]}
    return own | {"id": f"https://a.example/{kind}/{actor}", "object": target} | more


def note(number, tag, **more):
    tags = [{"type": "Hashtag", "name": f"#{tag}"}, {"type": "Mention", "name": "@bob"}]
    own = {"id": f"https://a.example/{number}", "type": "Note", "to": PUBLIC, "tag": tags}
    return own | {"content": f"<p>#<span>{tag}</span></p>"} | more


def test_an_outbox_whatever_columns_are_named(tmp_path):
    items = [
        activity("Create", note(1, "tae")),
        activity("Update", note(1, "tea", updated=TIME)),
        activity("Create", note(2, "secret", to=["https://a.example/ann/followers"], cc=[PUBLIC])),
        activity("Create", note(3, "gone")),
        activity("Delete", {"type": "Tombstone", "id": "https://a.example/3"}),
        activity("Announce", "https://a.example/1", "bob"),
        activity("Announce", "https://b.example/unknown", "cy"),
        activity("Like", "https://a.example/1", "dee"),
        activity("Create", note(4, "left"), "eve"),
        activity("Delete", "https://a.example/eve", "eve"),
    ]
    write(tmp_path / "outbox.json", json.dumps({"type": "OrderedCollection", "orderedItems": items}))
    write(tmp_path / "actor.json", json.dumps(note(0, "profile", type="Person", inbox="i", outbox="o")))
    assert Top(tmp_path).rows == Top(tmp_path, "--column", "text=object.content").rows == [("tea", 2, 2)]


def test_misskey(tmp_path):
    def misskey(number, visibility="public", **more):
        own = {"id": number, "createdAt": TIME, "userId": f"u{number}", "user": {"isBot": False}}
        return own | {"visibility": visibility, "renoteId": None, "text": None, "fileIds": []} | more

    original = misskey(1, text="#Tea", tags=["tea"])
    notes = [
        original,
        misskey(2, renoteId=1, renote=original),
        misskey(3, renoteId=1, renote=original, text="#quote"),
        misskey(4, "home", text="#secret"),
    ]
    path = write(tmp_path / "notes.json", json.dumps(notes))
    assert Top(path).rows == [("tea", 2, 2), ("quote", 1, 1)]
    assert Top(path, "--no-reposts").rows == [("quote", 1, 1), ("tea", 1, 1)]
