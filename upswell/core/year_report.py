"""The year in review of one scope. Its JSON is the API's answer.

A stored report holds more entries than are shown, blocked ones among them, so that a block or its
lifting shows at once and the lists still fill. Only `for_readers` makes it fit to be seen.
"""

import datetime as dt
from collections.abc import Container
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from upswell.core.moderation.blocking import shows_blocked

DEFAULT_TOP, MOST_TOP = 25, 100
SHOWN = 10  # moments, newcomers, risers, fallers and streaks
SHOWN_LEADERS = 5  # of a month, a region or a language
SPARE = 20  # further entries of each list, for blocks that are newer than the report


class Entry(msgspec.Struct, rename="camel", kw_only=True):
    rank: int = 0
    hashtag: str
    count: int  # posts


class Leader(Entry, kw_only=True):
    authors: int


class Top(Leader, kw_only=True):
    months: list[int]  # posts in each of the twelve


class Moment(Leader, kw_only=True):
    """A tag's most surprising day. `count` and `authors` are of that day."""

    date: dt.date
    expected: float  # authors
    score: float


class Newcomer(Top, kw_only=True):
    first_day: dt.date


class Change(Entry, kw_only=True):
    previous: int  # posts in `YearReport.compared_with`


class Streak(Entry, kw_only=True):
    """The longest run of days on which the tag was used. `count` is of those days."""

    days: int
    first_day: dt.date
    last_day: dt.date


class Month(msgspec.Struct):
    month: int
    uses: int
    top: list[Leader]


class Audience(msgspec.Struct):
    """A region or a language."""

    name: str
    uses: int
    top: list[Leader]


class Period(msgspec.Struct, rename="camel"):
    first_day: dt.date
    last_day: dt.date
    uses: int


class YearReport(msgspec.Struct, rename="camel", kw_only=True):
    year: int
    region: str = "global"
    lang: str | None = None
    zone: str
    first_day: dt.date  # with `last_day`: the part of the year that the records cover
    last_day: dt.date
    partial: bool
    posts: int = 0  # with at least one tag
    authors: int = 0
    hashtags: int = 0  # distinct
    uses: int = 0
    days: list[int] = []  # uses on each day from `first_day` to `last_day`
    top: list[Top] = []
    months: list[Month] = []
    moments: list[Moment] = []
    compared_with: Period | None = None  # the year before, up to the same date; None without records
    newcomers: list[Newcomer] = []
    risers: list[Change] = []
    fallers: list[Change] = []
    streaks: list[Streak] = []
    regions: list[Audience] = []
    languages: list[Audience] = []


E = TypeVar("E", bound=Entry)


def for_readers(report: YearReport, blocked: Container[int], k: int = DEFAULT_TOP) -> YearReport:
    """Drops the blocked tags, cuts each list to its length, and numbers the ranks."""

    def shown(entries: list[E], length: int) -> list[E]:
        hidden = shows_blocked([entry.hashtag for entry in entries], blocked)
        allowed = [entry for entry, is_hidden in zip(entries, hidden, strict=True) if not is_hidden]
        return [replace(entry, rank=rank) for rank, entry in enumerate(allowed[:length], 1)]

    lists = ("moments", "newcomers", "risers", "fallers", "streaks")
    groups = ("months", "regions", "languages")
    return replace(
        report,
        top=shown(report.top, k),
        **{name: shown(getattr(report, name), SHOWN) for name in lists},
        **{
            name: [replace(group, top=shown(group.top, SHOWN_LEADERS)) for group in getattr(report, name)]
            for name in groups
        },
    )
