"""Nostr's events, bare or in a relay's frames.

Only the kinds that are public posts count. Anyone can ask to delete any event, and only its author may, so
a post goes by its author's key together with its id.
"""

from contextlib import suppress

import msgspec

from upswell.formats.mapping.records import Mapping
from upswell.formats.platforms.platform import Envelope, Platform, Shape

# Notes, pictures, videos, polls, comments and articles.
POSTS = {1, 20, 21, 22, 1068, 1111, 30023}
DELETION, REPOSTS, VANISH = 5, {6, 16}, 62

NOSTR = Platform(
    "pubkey kind created_at tags",
    "Nostr",
    Mapping(
        {
            "postId": "{kind}:{pubkey}:{address} | {pubkey}:{id}",
            "original": "{tags[0=p].1}:{reposted}",
            "version": "created_at",
            "hashtags": "original.tags[0=t].1 | tags[0=t].1",
            "timestamp": "created_at",
            "lang": "tags[0=l].1",
            "userId": "pubkey",
            "client": "tags[0=client].1",
        },
        {"edit": "address", "erase": f"kind = {VANISH}", "repost": "kind = 6, 16"},
    ),
)
DELETE = Platform("", "Nostr", Mapping({"postId": "id", "kind": "'delete'"}))


def _open_event(event: dict) -> list:
    kind, author = event["kind"], event["pubkey"]
    if kind == DELETION:
        own = [address for address in _named(event, "a") if address.split(":")[1:2] == [author]]
        return [(DELETE, {"id": post}) for post in own + [f"{author}:{one}" for one in _named(event, "e")]]
    if kind in REPOSTS:
        event = event | {"reposted": next(iter(_named(event, "e")), None)}
        with suppress(ValueError, TypeError):
            event["original"] = msgspec.json.decode(event.get("content") or "")
    elif kind == 30023:  # an article is replaced by a later one with the same address
        event = event | {"address": next(iter(_named(event, "d")), None)}
    return [(NOSTR, event)] if kind in POSTS or kind in REPOSTS or kind == VANISH else []


def _named(event: dict, name: str) -> list[str]:
    return [tag[1] for tag in event["tags"] if len(tag) > 1 and tag[0] == name]


SHAPES: list[Shape] = [Envelope(NOSTR.marks, _open_event)]
