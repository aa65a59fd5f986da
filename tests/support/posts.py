"""Posts and decisions for tests that set the clock."""

import itertools

from upswell.core.moderation.decisions import Decision
from upswell.core.moderation.rules import Rules
from upswell.core.windows import DAY, HOUR

NOON = 20_000 * DAY + 12 * HOUR
_ids = itertools.count()


def post(tags, time, **fields):
    return {"postId": f"p{next(_ids)}", "hashtags": tags.split(), "timestamp": time, **fields}


def delete(event):
    return {"kind": "delete", "postId": event["postId"]}


def rules(*decisions):
    """Takes each as words, such as "alias a b"."""
    made = ([*words.split(), ""] for words in decisions)
    return Rules.from_decisions(
        Decision(at=at, action=action, subject=subject, target=target)
        for at, (action, subject, target, *_) in enumerate(made)
    )
