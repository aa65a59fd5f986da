"""The year in review as one CSV table."""

import calendar
import csv
import datetime as dt
import io
from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from upswell.core.scopes import scope_name
from upswell.core.year_report import Entry, YearReport

COLUMNS = ("section", "scope", "from", "to", "rank", "hashtag")
FIGURES = ("count", "authors", "previous", "expected", "score", "days")


def year_table(report: YearReport) -> str:
    """No cell starts with a user's text, so a spreadsheet finds no formula, number or date in one."""
    text = io.StringIO()
    text.write("\N{BYTE ORDER MARK}")  # or Excel reads another encoding
    plain, quoted = (
        csv.DictWriter(text, COLUMNS + FIGURES, extrasaction="ignore", quoting=quoting)
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    )
    plain.writeheader()
    for row in _rows(report):
        # Some spreadsheets also start a cell at a semicolon that is not in quotes.
        (quoted if ";" in row["scope"] + row.get("hashtag", "") else plain).writerow(row)
    return text.getvalue()


def _rows(report: YearReport) -> Iterator[dict]:
    whole = {"scope": scope_name(report.region, report.lang), "from": report.first_day, "to": report.last_day}

    def rows(section: str, entries: Sequence[Entry], within: dict) -> Iterator[dict]:
        for entry in entries:
            row = whole | within | asdict(entry) | {"section": section, "hashtag": f"#{entry.hashtag}"}
            row["from"] = row.get("date") or row.get("first_day") or row["from"]
            row["to"] = row.get("date") or row.get("last_day") or row["to"]
            yield row

    section = "part year" if report.partial else "year"
    yield whole | {"section": section, "count": report.posts, "authors": report.authors}
    yield from rows("top", report.top, {})
    for month in report.months:
        first = dt.date(report.year, month.month, 1)
        last = first.replace(day=calendar.monthrange(report.year, month.month)[1])
        days = {"from": max(first, report.first_day), "to": min(last, report.last_day)}
        yield from rows("months", month.top, days)
    for section in ("moments", "newcomers", "risers", "fallers", "streaks"):
        yield from rows(section, getattr(report, section), {})
    for region in report.regions:
        yield from rows("regions", region.top, {"scope": scope_name(region=region.name)})
    for language in report.languages:
        yield from rows("languages", language.top, {"scope": scope_name(lang=language.name)})
