"""Erasure by suppression list: of an erased user only a salted hash is kept, with the time of the erasure.

Whatever is read again later, from Kafka or a backup, is filtered by that list. What the user posts after
that time counts as usual, unless they were banned.
"""

import zlib
from collections.abc import Iterable
from string import punctuation

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from upswell.core.hashing import hash_texts, hashed
from upswell.core.moderation.decisions import MATTERS, Decision, Standing

PREFIX = "erased:"
ERASED_REASON = "erased"
ERASED = b'{"deadLetter":"erased"}'  # what is left of a stored message
FOR_GOOD = 2**62


def pseudonym(salt: str, user_id: str) -> str:
    """What stands for an erased user's id in the decisions."""
    authors = pl.Series(hash_texts([user_id]), dtype=pl.UInt64)
    return f"{PREFIX}{salt}:{_salted(salt, authors)[0]:016x}"


def salt_of(name: str) -> str:
    return name.split(":")[1]


class Erased(msgspec.Struct, frozen=True):
    until: dict[str, dict[int, int]] = {}  # salt → salted hash → the time up to which messages are erased
    epoch: int = 0  # changes with each erasure
    last_at: int = 0

    @classmethod
    def from_standing(cls, latest: Standing) -> "Erased":
        erasures = sorted(one for one in latest.values() if one.action == "erase")
        until: dict[str, dict[int, int]] = {}
        for one in erasures:
            ban = latest.get(("ban", one.subject))
            time = FOR_GOOD if ban and ban.action == "ban" else one.at
            until.setdefault(salt_of(one.subject), {})[int(one.subject[-16:], 16)] = time
        checksum = zlib.crc32(msgspec.json.encode([(one.at, one.subject) for one in erasures]))
        return cls(until, checksum + 1, erasures[-1].at) if erasures else cls()

    def __bool__(self) -> bool:
        return bool(self.until)

    def names(self, authors: pl.Series, times: pl.Series) -> pl.Series:
        """The pseudonym of each author that is erased at the time beside it, and null for the rest."""
        names = pl.Series([None], dtype=pl.String).new_from_index(0, len(authors))
        for salt, until in self.until.items():
            salted = _salted(salt, authors)
            rows = salted.is_in(pl.Series(list(until), dtype=pl.UInt64).implode()).arg_true()
            found = zip(rows, salted.gather(rows), times.gather(rows), strict=True)
            erased = {row: f"{PREFIX}{salt}:{key:016x}" for row, key, time in found if time <= until[key]}
            if erased:
                names.scatter(list(erased), list(erased.values()))
        return names

    def covers(self, posts: pl.DataFrame) -> np.ndarray:
        """Marks the erased rows of `Messages.posts`."""
        return self.names(posts["author"], posts["time"]).is_not_null().to_numpy()


def scrubbed(decisions: Iterable[Decision], erasures: Iterable[Decision]) -> list[Decision]:
    """In the same order, with the pseudonym for an erased user's id in bans and among the words of notes."""
    decisions = list(decisions)
    erased = Erased.from_standing({one.about: one for one in sorted(erasures)})
    if not erased:
        return decisions
    mentions = [
        (row, word)
        for row, one in enumerate(decisions)
        for word in {one.subject, *_words(one.note)}
        if word != one.subject or MATTERS[one.action] == "ban" or word in one.note
    ]
    authors = pl.Series(hash_texts([word for _, word in mentions]), dtype=pl.UInt64)
    names = erased.names(authors, pl.Series([decisions[row].at for row, _ in mentions], dtype=pl.Int64))
    for place in names.is_not_null().arg_true():
        row, word = mentions[place]
        one = decisions[row]
        banned = MATTERS[one.action] == "ban" and one.subject == word
        subject, note = names[place] if banned else one.subject, one.note.replace(word, "[erased]")
        decisions[row] = replace(one, subject=subject, note=note)
    return decisions


def _words(note: str) -> set[str]:
    return {form for word in note.split() for form in (word, word.strip(punctuation)) if form}


def _salted(salt: str, authors: pl.Series) -> pl.Series:
    return authors.to_frame("author").select(hashed(salt + pl.col("author").cast(pl.String))).to_series()
