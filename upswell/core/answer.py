"""A list of trends, as the API and `upswell top --json` give it."""

from dataclasses import dataclass
from typing import Literal, get_args

import msgspec

from upswell.core.scopes import GLOBAL
from upswell.core.windows import Window, iso

Sort = Literal["trending", "count", "authors", "zscore", "velocity", "decayed"]
SORTS: tuple[str, ...] = get_args(Sort)
WHOLE_INPUT = "all"


@dataclass(frozen=True)
class Span:
    """The stretch of time that was counted, which is up to a bucket longer than its window."""

    window: Window | None  # None: the whole of a file
    start: int
    end: int
    exact_until: int | None = None


class Entry(msgspec.Struct, rename="camel"):
    rank: int
    hashtag: str
    count: int
    count_bounds: tuple[int, int]
    authors: int
    expected: float | None
    score: float


class Answer(msgspec.Struct, rename="camel"):
    trending: list[Entry]
    window: str
    region: str
    lang: str | None
    kind: str
    sort: str
    start: str = msgspec.field(name="from")
    computed_at: str
    exact_until: str | None
    stale: bool


def answer(
    entries: list[Entry],
    span: Span,
    *,
    sort: str,
    region: str | None = None,
    lang: str | None = None,
    kind: str = "post",
    stale: bool = False,
) -> Answer:
    return Answer(
        trending=entries,
        window=span.window.name if span.window else WHOLE_INPUT,
        region=region or GLOBAL,
        lang=lang,
        kind=kind,
        sort=sort,
        start=iso(span.start),
        computed_at=iso(span.end),
        exact_until=None if span.exact_until is None else iso(span.exact_until),
        stale=stale,
    )
