"""Puts each scope's lists together as its report."""

import calendar
from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from batch_layer.days import date_of
from batch_layer.year.frame import Frame, day_number
from upswell.core.scopes import GLOBAL, LANGUAGE, REGION
from upswell.core.year_report import (
    SHOWN_LEADERS,
    SPARE,
    Audience,
    Change,
    Leader,
    Moment,
    Month,
    Newcomer,
    Period,
    Streak,
    Top,
    YearReport,
)

MOST_AUDIENCES = 250  # regions in one report, and languages; each still has a report of its own


def assemble(
    frame: Frame, zone: str, ended: bool, totals: pl.DataFrame, entries: pl.DataFrame, blocked: frozenset[int]
) -> Iterator[tuple[str, YearReport]]:
    """Yields the smallest scopes first, since a report takes its regions' leaders from theirs."""
    first, last = date_of(frame.first_day), date_of(frame.last_day)
    partial = not ended or frame.last_day - frame.first_day < 364 + calendar.isleap(frame.year)
    by_scope = entries.partition_by("scope", as_dict=True)
    sums = totals.rows_by_key("scope", named=True, unique=True)
    audiences: dict[str, Audience] = {}
    for number, scope in sorted(enumerate(frame.scopes), key=lambda pair: _depth(pair[1]), reverse=True):
        lists = defaultdict(list, by_scope.pop((number,), entries.clear()).rows_by_key("list", named=True))
        uses, before = int(frame.total[number]), int(frame.total_compared[number])
        name = scope.removeprefix(REGION) if scope.startswith(REGION) else scope.removeprefix(LANGUAGE)
        report = YearReport(
            year=frame.year,
            region=name if scope.startswith(REGION) else GLOBAL,
            lang=name if scope.startswith(LANGUAGE) else None,
            zone=zone,
            first_day=first,
            last_day=last,
            partial=partial,
            **sums[number],
            uses=uses,
            days=frame.by_day(frame.first_day, frame.last_day)[number].tolist(),
            top=[Top(**_leader(row), months=row["months"]) for row in lists["top"]],
            months=[
                _month(frame, number, month, lists["months"]) for month in range(first.month, last.month + 1)
            ],
            moments=[_moment(row) for row in lists["moments"]],
            compared_with=Period(date_of(frame.compared[0]), date_of(frame.compared[1]), before)
            if before
            else None,
            newcomers=[
                Newcomer(**_leader(row), months=row["months"], first_day=date_of(row["day"]))
                for row in lists["newcomers"]
            ],
            risers=[Change(**_entry(row), previous=row["previous"]) for row in lists["risers"]],
            fallers=[Change(**_entry(row), previous=row["previous"]) for row in lists["fallers"]],
            streaks=[_streak(row) for row in lists["streaks"]],
            regions=_largest(audiences, REGION if scope == GLOBAL else f"{scope}/"),
            languages=_largest(audiences, LANGUAGE) if scope == GLOBAL else [],
        )
        audiences[scope] = Audience(name, uses, _leaders(lists["top"], blocked))
        yield scope, report


def _depth(scope: str) -> int:
    return -1 if scope == GLOBAL else scope.count("/")


def _largest(audiences: dict[str, Audience], prefix: str) -> list[Audience]:
    within = (audience for scope, audience in audiences.items() if scope.startswith(prefix))
    return sorted(within, key=lambda audience: (-audience.uses, audience.name))[:MOST_AUDIENCES]


def _leaders(top: list[dict], blocked: frozenset[int]) -> list[Leader]:
    allowed = [place for place, row in enumerate(top, 1) if row["tag"] not in blocked]
    end = allowed[SHOWN_LEADERS + SPARE - 1] if len(allowed) >= SHOWN_LEADERS + SPARE else len(top)
    return [Leader(**_leader(row)) for row in top[:end]]


def _month(frame: Frame, scope: int, month: int, rows: list[dict]) -> Month:
    start = day_number(frame.year, month)
    uses = frame.by_day(start, start + calendar.monthrange(frame.year, month)[1] - 1)[scope].sum()
    top = [
        Leader(**_entry(row), authors=row["month_authors"][month - 1])
        for row in rows
        if row["month"] == month
    ]
    return Month(month, int(uses), top)


def _moment(row: dict) -> Moment:
    figures = {"expected": round(row["expected"], 1), "score": round(row["order"], 1)}
    return Moment(**_entry(row), authors=row["day_authors"], date=date_of(row["day"]), **figures)


def _streak(row: dict) -> Streak:
    days = int(row["order"])
    return Streak(
        **_entry(row), days=days, first_day=date_of(row["day"]), last_day=date_of(row["day"] + days - 1)
    )


def _entry(row: dict) -> dict:
    return {"hashtag": row["spelling"] or row["hashtag"], "count": row["count"]}


def _leader(row: dict) -> dict:
    return _entry(row) | {"authors": row["authors"]}
