"""Mastodon's statuses and streams, ActivityPub's outboxes, and Misskey's notes.

An `id` is local to one server, so posts and accounts go by their `uri`. Only `public` counts.
"""

from collections.abc import Iterator

import msgspec

from upswell.formats.mapping.records import Mapping
from upswell.formats.platforms.platform import Envelope, Platform, Shape, passed_over

EVERYONE = "https://www.w3.org/ns/activitystreams#Public, as:Public, Public"
FRAMES = "stream event | " + " | ".join(
    f"event={name} payload" for name in ("update", "status.update", "delete", "notification")
)
POSTS = "Note, Article, Page, Question, Video, Image, Audio, Event"

MASTODON = Platform(
    "account.id visibility | account.acct visibility | account.id content | account.acct content",
    "Mastodon",
    Mapping(
        {
            "postId": "uri | id",
            "alias": "id",
            "version": "edited_at",
            "hashtags": "reblog.tags | tags",
            "timestamp": "created_at",
            "lang": "reblog.language | language",
            "userId": "account.uri | account.url | account.id | account.acct",
            "userCreatedAt": "account.created_at",
            "client": "application.name",
        },
        {
            "edit": "edited_at",
            "public": "visibility = public & reblog.visibility != unlisted, private, direct",
            "bot": "account.bot",
            "repost": "reblog.id | reblog.uri",
        },
    ),
)
MASTODON_DELETE = Platform("", "Mastodon", Mapping({"postId": "id", "kind": "'delete'"}))
ACTIVITY = Platform(
    "type actor object",
    "ActivityPub",
    Mapping(
        {
            "postId": "object.id | object",
            "version": "object.updated | published",
            "hashtags": "object.tag[type=Hashtag].name",
            "timestamp": "object.published | published",
            "userId": "actor.id | actor",
        },
        {
            "skip": f"type != Create, Update, Delete, Undo | type = Create, Update & object.type != {POSTS}"
            " | type = Undo & object.type != Announce",
            "edit": "type = Update | object.updated",
            "delete": "type = Delete, Undo",
            "erase": "type = Delete & of_actor",
            # With everyone only in `cc`, a post is unlisted.
            "public": f"object.to = {EVERYONE} | !object.to & to = {EVERYONE}",
            "bot": "actor.type = Service, Application",
        },
    ),
)
ANNOUNCE = Platform(
    "",
    "ActivityPub",
    Mapping(
        {
            "postId": "id",
            "original": "object.id | object",
            "hashtags": "object.tag[type=Hashtag].name",
            "timestamp": "published",
            "userId": "actor.id | actor",
        },
        {
            "public": f"to = {EVERYONE} & !object.to | to = {EVERYONE} & object.to = {EVERYONE}",
            "repost": "type",
        },
    ),
)
MISSKEY = Platform(
    "createdAt visibility renoteId | createdAt visibility renote.id | createdAt visibility user.isBot",
    "Misskey",
    Mapping(
        {
            "postId": "uri | id",
            "version": "updatedAt",
            "hashtags": "tags",
            "text": "cw + text",
            "timestamp": "createdAt",
            "userId": "userId | user.id",
        },
        {
            "edit": "updatedAt",
            "public": "visibility = public & !isHidden",
            "bot": "user.isBot",
            "repost": "renoted | renoteId & !text & !fileIds",
        },
    ),
)


def _open_frame(frame: dict) -> list:
    """A streaming frame's payload is JSON inside a string. Notifications and the like are no new posts."""
    event, payload = frame["event"], frame.get("payload", "")
    if event == "delete":
        return [(MASTODON_DELETE, {"id": payload})]
    if event not in ("update", "status.update"):
        return []
    status = msgspec.json.decode(payload) if isinstance(payload, str) else payload
    return [status if event == "update" else status | {"edited_at": status.get("edited_at") or "0000"}]


def _open_activity(activity: dict) -> list:
    kind, actor, target = (activity[key] for key in ("type", "actor", "object"))
    if kind != "Announce":
        itself = _id_of(target) == _id_of(actor)
        return [(ACTIVITY, activity | {"of_actor": itself})]
    # A group, such as a Lemmy community, announces its members' own activities.
    if isinstance(target, dict) and "actor" in target and "object" in target:
        return [target]
    return [(ANNOUNCE, activity)]


def _open_object(post: dict) -> list:
    authors = post["attributedTo"]
    actor = authors[0] if isinstance(authors, list) and authors else authors
    return [(ACTIVITY, {"type": "Create", "actor": actor, "object": post})]


def _open_note(note: dict) -> list:
    """A renote with no words of its own is a repost; with them, it is a quote."""
    if isinstance(original := note.get("renote"), dict) and not (note.get("text") or note.get("fileIds")):
        shown = original.get("visibility", "public") == "public"
        note = note | {key: original.get(key) for key in ("tags", "text", "cw") if shown} | {"renoted": True}
    return [(MISSKEY, note)]


def _id_of(value: object) -> object:
    return value.get("id") if isinstance(value, dict) else value


def as_frames(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Whole lines of server-sent events as the WebSocket's frames, each on the line of its data."""
    event = ""
    for block in blocks:
        frames = []
        for line in block.decode(errors="replace").split("\n")[:-1]:
            name, _, value = (part.strip() for part in line.partition(":"))
            event = value if name == "event" else event
            frame = {"stream": [], "event": event or "update", "payload": value}
            frames.append(msgspec.json.encode(frame) if name == "data" else b"")
        yield b"\n".join(frames) + b"\n"


SHAPES: list[Shape] = [
    MASTODON,
    Envelope(MISSKEY.marks, _open_note),
    Envelope(FRAMES, _open_frame),
    Envelope(ACTIVITY.marks, _open_activity),
    Envelope("type attributedTo published", _open_object),
    passed_over("type inbox outbox"),
]
