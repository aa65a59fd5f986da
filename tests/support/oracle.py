"""An exact count of events, to check the product against. It shares no code with the product.

Events are valid dicts in the order of their receipt. Times are Unix milliseconds.
"""

import unicodedata
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple


class Row(NamedTuple):
    hashtag: str
    count: int
    authors: int


class Use(NamedTuple):
    key: str
    spelling: str
    author: object
    time: int | None


def fold(tag):
    lower = unicodedata.normalize("NFKC", tag.lstrip("#")).casefold()
    while "i\u0307" in lower:
        lower = lower.replace("i\u0307", "i")
    return unicodedata.normalize("NFKC", lower)


def time_of(event):
    stamp = event["timestamp"]
    if isinstance(stamp, str):
        return round(datetime.fromisoformat(stamp).timestamp() * 1000)
    return round(stamp if stamp >= 1e11 else stamp * 1000)


def exact_uses(events, *, region=None, lang=None, kind="post", banned=(), aliases=None):
    """Every use that stands. `aliases` gives a folded tag the spelling of the tag that it counts as."""
    for event in _standing(events):
        if (
            event.get("kind", "post") == kind
            and event.get("userId") not in banned
            and _in_scope(event, region, lang)
        ):
            author = str(event["userId"]) if "userId" in event else ("post", event["postId"])
            time = time_of(event) if "timestamp" in event else None
            for key, spelling in _tags(event, aliases or {}).items():
                yield Use(key, spelling, author, time)


def exact_counts(events, start=None, end=None, **scope):
    """Folded tag → Row, for start <= time < end, most used first and ties by folded tag."""
    spellings, authors = defaultdict(Counter), defaultdict(set)
    for use in exact_uses(events, **scope):
        if (start is None or use.time >= start) and (end is None or use.time < end):
            spellings[use.key][use.spelling] += 1
            authors[use.key].add(use.author)
    return {
        key: Row(min(used, key=lambda spelling: (-used[spelling], spelling)), used.total(), len(authors[key]))
        for key, used in sorted(spellings.items(), key=lambda item: (-item[1].total(), item[0]))
    }


def exact_top(events, k=10, start=None, end=None, **scope):
    """The first k as (hashtag, count, authors)."""
    return list(exact_counts(events, start, end, **scope).values())[:k]


def _standing(events):
    first, edits, deleted = {}, {}, set()
    for event in events:
        if event.get("kind") == "delete":
            deleted.add(str(event["postId"]))
        elif event.get("kind") == "edit":
            edits[str(event["postId"])] = {"hashtags": event.get("hashtags"), "text": event.get("text", "")}
        else:
            first.setdefault(str(event["postId"]), event)
    return [
        event if event.get("kind") == "search" else event | edits.get(post, {})
        for post, event in first.items()
        if post not in deleted
    ]


def _in_scope(event, region, lang):
    if lang:
        return (event.get("lang") or "").split("-")[0].lower() == lang.lower()
    if region and region != "global":
        return f"{event.get('region') or ''}/".casefold().startswith(f"{region}/".casefold())
    return True


def _tags(event, aliases):
    """Folded tag → its first spelling in the post. Tags in a text must stand between spaces."""
    if event.get("kind") == "search":
        written = [event["text"].strip()]
    else:
        written = event.get("hashtags") or [word for word in event.get("text", "").split() if word[0] == "#"]
    written = [aliases.get(fold(tag), tag) for tag in written]
    return {fold(tag): tag.lstrip("#") for tag in reversed(written)}
