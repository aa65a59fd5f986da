"""The exact reports of the batch layer. Blocks apply as they are read."""

import datetime as dt
import re
from contextlib import suppress
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Path, Query, Request, Response

from serving_layer.backend import Backed
from serving_layer.cache.poller import Published
from serving_layer.cache.responses import Document
from serving_layer.http import examples
from serving_layer.http.openapi import answers
from serving_layer.http.parameters import K, Where
from serving_layer.http.problems import Problem
from serving_layer.http.schemas import DailyEntry, DailyTop
from upswell.core.windows import SECOND, iso
from upswell.core.year_report import DEFAULT_TOP, for_readers
from upswell.reports.year_page import year_page
from upswell.reports.year_table import year_table

Day = Annotated[
    str,
    Path(
        description="A day of the reporting zone.",
        examples=["2024-12-15"],
        json_schema_extra={"format": "date"},
    ),
]
Year = Annotated[int, Path(ge=1970, le=9999, description="A year of the reporting zone.", examples=[2024])]
Format = Annotated[Literal["json", "html", "csv"], Query(description="`html` is a page that stands alone.")]
PAGE_HEADERS = {
    "content-type": "text/html; charset=utf-8",
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
}

router = APIRouter(prefix="/api/v1/reports", tags=["Reports"])


@router.get(
    "/daily/{date}", summary="A day's top tags", responses=answers(examples.DAILY, 304, 404, 422, 503)
)
async def get_daily_report(request: Request, backend: Backed, date: Day, where: Where, k: K = 10) -> Response:
    """Exact counts. A day or scope without posts has an empty `top`; a day not counted yet is a 404."""
    day, views = _day(date), backend.views

    def build(published: Published) -> DailyTop:
        report = views.day(published, day, where.scope())
        zone = report.zone if report else backend.settings.report_zone
        until = report.counted_until if report else views.reported_until(published) or 0
        last_day = dt.datetime.fromtimestamp(until / SECOND, ZoneInfo(zone)).date()
        if report is None and (not until or day > last_day):
            raise Problem(404, f"{day} has not been counted yet; `upswell batch` counts days", "date")
        top = report.top(k, published.rules.blocked) if report else []
        entries = [DailyEntry(rank, *row) for rank, row in enumerate(top, 1)]
        complete = report.complete if report else day < last_day
        return DailyTop(str(day), where.region, where.lang, zone, complete, iso(until), entries)

    return await backend.cache.answer(request, (day, where, k), build)


@router.get(
    "/year/{year}",
    summary="The year in review",
    responses=answers(examples.YEAR, 304, 404, 422, 503, also=("text/html", "text/csv")),
)
async def get_year_report(
    request: Request, backend: Backed, year: Year, where: Where, k: K = DEFAULT_TOP, format: Format = "json"
) -> Response:
    """The year's top tags, months, moments, newcomers, risers, fallers and streaks. `k` sizes `top`."""

    def build(published: Published) -> object:
        stored = backend.views.year(published, year, where.scope())
        if stored is None:
            name = where.lang or where.region
            advice = "`upswell batch` makes them, and `upswell report` that of a very small scope"
            raise Problem(404, f"{name} has no report for {year}; {advice}", "year")
        report = for_readers(stored, published.rules.blocked, k)
        if format == "html":
            return Document(year_page(report), PAGE_HEADERS)
        if format == "csv":
            file = f'attachment; filename="hashtags-{year}.csv"'
            return Document(
                year_table(report), {"content-type": "text/csv; charset=utf-8", "content-disposition": file}
            )
        return report

    return await backend.cache.answer(request, (year, where, k, format), build)


def _day(text: str) -> dt.date:
    # Pydantic would also take a number, as Unix time.
    with suppress(ValueError):
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return dt.date.fromisoformat(text)
    raise Problem(422, "must be a day such as 2024-12-15", "date")
