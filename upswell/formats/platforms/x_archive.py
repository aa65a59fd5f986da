"""X's account archive: JSON arrays that are assigned to a JavaScript variable, one kind to a file.

Only its files of public tweets are read; likes, messages and the rest are not the account's posts. Tweets
don't name their author, and long ones are cut short, so those come from the files beside them.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from zlib import crc32

import msgspec

from upswell.formats.rows import Unreadable

ASSIGNMENT = re.compile(rb"\s*(?:var\s+)?([\w.]+)\s*=\s*(?=[\[{])")
OF_TWEETS = re.compile(rb"window\.YTD\.(?:deleted_|community_)?tweets?\.part\d+|Grailbird\.data\.tweets_\w+")


def without_assignment(head: bytes, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The JSON of a file whose first block is `head`."""
    opening = ASSIGNMENT.match(head)
    assert opening
    if not OF_TWEETS.fullmatch(opening[1]):
        raise Unreadable(
            f"a script that sets {opening[1].decode()[:60]}, and holds no public posts. "
            "Of X's archive, name tweets.js or the whole archive."
        )
    last = head[opening.end() :]
    for block in blocks:
        yield last
        last = block
    yield last.rstrip().removesuffix(b";")


class Archive:
    def __init__(self, head: bytes, beside: Callable[[str], bytes | None]) -> None:
        """`head` is how the file begins, and `beside` gives another file of the same folder."""
        accounts = _items(beside("account.js"), "account")
        # Without account.js, all that is known is that one account wrote them all.
        self._user = {"id_str": accounts[0].get("accountId") if accounts else f"archive-{crc32(head[:4096])}"}
        self._notes: dict[int, dict] = {}
        for note in _items(beside("note-tweet.js"), "noteTweet"):
            with suppress(KeyError, ValueError, TypeError):
                self._notes[int(datetime.fromisoformat(note["createdAt"]).timestamp())] = note["core"]

    def completed(self, item: dict) -> dict:
        tweet = item.get("tweet", item)
        note = self._note(tweet)
        whole = {"full_text": note["text"], "entities": None} if note else {}
        return {"user": self._user} | tweet | whole

    def _note(self, tweet: dict) -> dict | None:
        """A long text has no tweet's id, only nearly its time."""
        with suppress(KeyError, ValueError, TypeError):
            if self._notes and "…" in tweet["full_text"]:
                second = int(datetime.strptime(tweet["created_at"], "%a %b %d %H:%M:%S %z %Y").timestamp())
                near = (self._notes.get(second + gap, {}) for gap in (0, -1, 1, -2, 2))
                opening = re.sub(r"^(?:@\w+ )+", "", tweet["full_text"])[:8]
                return next((note for note in near if "text" in note and opening in note["text"]), None)
        return None


def _items(content: bytes | None, key: str) -> list[dict]:
    with suppress(ValueError, KeyError, TypeError):
        if content and (opening := ASSIGNMENT.match(content)):
            return [item[key] for item in msgspec.json.decode(content[opening.end() :].rstrip(b"; \r\n"))]
    return []
