"""Depth-first search of a JSON value for the records of known platforms.

Pages, wrappers and a scraper's own envelope need no declaration: the search passes through them. It never
goes into a record, so quoted posts and other context don't count.
"""

from collections.abc import Iterator
from typing import Any

from upswell.core.events.decoding import FIELDS
from upswell.formats.mapping.records import Mapping
from upswell.formats.platforms import bluesky, fediverse, nostr, scraped, x
from upswell.formats.platforms.platform import Envelope, Platform, Shape

EVENT = Platform("postId", "Upswell", Mapping({name: name for name in FIELDS}))
SHAPES = [*bluesky.SHAPES, *fediverse.SHAPES, *nostr.SHAPES, *scraped.SHAPES, *x.SHAPES]
# A platform and one of its records, or None and an object that is known to hold no post.
Record = tuple[Platform | None, dict]


def _conditions(marks: str) -> tuple[frozenset[str], list[tuple[str, str, str]]]:
    """The keys, and for some a `.` or `=` with the inner key or the value."""
    parts = [mark.partition("=" if "=" in mark else ".") for mark in marks.split()]
    return frozenset(key for key, _, _ in parts), [part for part in parts if part[1]]


_MARKS = [(*_conditions(marks), shape) for shape in (EVENT, *SHAPES) for marks in shape.marks.split("|")]
_MARKING = frozenset(key for keys, _, _ in _MARKS for key in keys)
_CANDIDATES: dict[frozenset[str], list] = {}


def records_in(value: Any) -> Iterator[Record]:
    """Raises KeyError, TypeError and the like for an envelope that is not as its platform writes it."""
    if isinstance(value, tuple):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from records_in(item)
    elif isinstance(value, dict):
        shape = shape_of(value)
        if isinstance(shape, Platform):
            yield shape, value
        elif isinstance(shape, Envelope):
            yield from records_in(shape.open(value) or (None, value))
        else:
            yield from records_in([inner for inner in value.values() if isinstance(inner, dict | list)])


def shape_of(record: dict) -> Shape | None:
    present = _MARKING.intersection(record)
    if (candidates := _CANDIDATES.get(present)) is None:
        candidates = [(details, shape) for keys, details, shape in _MARKS if keys <= present]
        if len(_CANDIDATES) < 10_000:
            _CANDIDATES[present] = candidates
    for details, shape in candidates:
        for key, sign, detail in details:
            value = record[key]
            if not (value == detail if sign == "=" else isinstance(value, dict) and detail in value):
                break
        else:
            return shape
    return x.PAGE if x.is_v2_page(record) else None
