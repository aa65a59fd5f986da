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


def exact_counts(events, start=None, end=None, *, region=None, lang=None, kind="post", banned=()):
    """Folded tag → Row, for start <= time < end, most used first and ties by folded tag."""
    spellings, authors = defaultdict(Counter), defaultdict(set)
    for event in _standing(events):
        if event.get("kind", "post") != kind or event.get("userId") in banned:
            continue
        if (start is not None and time_of(event) < start) or (end is not None and time_of(event) >= end):
            continue
        if not _in_scope(event, region, lang):
            continue
        for key, spelling in _tags(event).items():
            spellings[key][spelling] += 1
            authors[key].add(str(event["userId"]) if "userId" in event else ("post", event["postId"]))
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


def _tags(event):
    """Folded tag → its first spelling in the post. Tags in a text must stand between spaces."""
    if event.get("kind") == "search":
        written = [event["text"].strip()]
    else:
        written = event.get("hashtags") or [word for word in event.get("text", "").split() if word[0] == "#"]
    return {fold(tag): tag.lstrip("#") for tag in reversed(written)}
