"""How a platform is declared: the keys that mark its records, and their mapping to events.

Beside the fields of events and the usual rules, a mapping here may have:

| Name | Is |
|---|---|
| field `alias` | Another id, by which a later delete may name the post |
| field `original` | The id of a repost's original, where the record lacks its tags |
| field `version` | What orders the edits of a post: a time or a number |
| field `seen` | When the record was collected; a post can't be later |
| field `number` | The id that holds the post's time, where that is not `postId` |
| rule `tagged` | The platform lists the tags, so none is taken from the text |
| rule `erase` | The record is the deletion of the account in `userId` |
"""

from collections.abc import Callable
from dataclasses import dataclass

from upswell.formats.mapping.records import Mapping


@dataclass(frozen=True, eq=False)
class Shape:
    """One kind of JSON object."""

    marks: str
    """Keys that it has, such as `did kind=commit | account.acct content`: all of any one alternative."""


@dataclass(frozen=True, eq=False)
class Envelope(Shape):
    """An object that must be opened or split before its records can be mapped."""

    open: Callable[[dict], list]
    """Gives JSON values to search further, or pairs of a `Platform` and its record."""


@dataclass(frozen=True, eq=False)
class Platform(Shape):
    name: str
    mapping: Mapping
    id_time: Callable[[int], int] | None = None
    """Unix milliseconds from a post's id, for records that have no time."""


def passed_over(marks: str) -> Envelope:
    """Records that are known, and hold no post."""
    return Envelope(marks, lambda _: [])


def under(prefixes: str, paths: str) -> str:
    """Every path under every prefix, as alternatives. The prefix `.` is the record itself."""
    return " | ".join(
        path if prefix == "." else f"{prefix}.{path}" for prefix in prefixes.split() for path in paths.split()
    )
