"""The year in review as one HTML page that loads nothing and runs no script."""

import calendar
import datetime as dt
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import babel
import jinja2
import regex

from upswell.core.scopes import GLOBAL
from upswell.core.wording import counted
from upswell.core.year_report import Audience, Moment, YearReport

MONTHS = babel.Locale("en").months["format"]
PIN_WIDTH = 7  # percent of a phone's chart that a moment's number takes


@dataclass(frozen=True)
class Calendar:
    """Places days on a year's axis, in percent."""

    year: int

    @property
    def length(self) -> int:
        return 365 + calendar.isleap(self.year)

    def index(self, day: dt.date) -> int:
        return (day - dt.date(self.year, 1, 1)).days

    def at(self, day: dt.date) -> float:
        return round(100 * (self.index(day) + 0.5) / self.length, 2)

    def span(self, days: int) -> float:
        return round(100 * days / self.length, 2)


def year_page(report: YearReport) -> str:
    axis = Calendar(report.year)
    return _template().render(
        report=report,
        audience=_language(report.lang) if report.lang else _place(report.region) * (report.region != GLOBAL),
        axis=axis,
        scale=_round_up(max(report.days, default=0)),
        busiest=report.first_day + dt.timedelta(report.days.index(max(report.days))) if report.days else None,
        pins=_pins(report.moments, axis),
        month_names=[MONTHS["wide"][month] for month in range(1, 13)],
    )


def _pins(moments: list[Moment], axis: Calendar) -> list[tuple[Moment, int]]:
    """Each moment with the lowest row in which its number touches no other."""
    ends: dict[int, float] = {}
    pins = []
    for moment in sorted(moments, key=lambda moment: moment.date):
        at = axis.at(moment.date)
        row = next(row for row in range(len(moments)) if ends.get(row, -1) <= at)
        ends[row] = at + PIN_WIDTH
        pins.append((moment, row))
    return pins


def _worth_showing(groups: list[Audience], uses: int) -> list[Audience]:
    """Without the strays, such as languages that a detector guessed for a post or two."""
    return [group for group in groups if group.top and (group.top[0].count >= 5 or group.uses * 1000 >= uses)]


def _round_up(value: int) -> int:
    """An even, round number for the top of a chart, so that its middle is whole too."""
    step = 2 * 10 ** max(len(str(value)) - 2, 0)
    return max(math.ceil(value / step), 1) * step


def _place(region: str) -> str:
    """Regions are stored in lower case. A word of two letters is taken for a code: US-East, IN / KA."""
    words = regex.sub(
        r"\w+", lambda word: word[0].upper() if len(word[0]) < 3 else word[0].capitalize(), region
    )
    return words.replace("/", " / ")


def _language(code: str) -> str:
    return babel.Locale("en").languages.get(babel.core.get_global("language_aliases").get(code, code), code)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "counted": counted,
        "percent_of": lambda part, whole: round(100 * part / max(whole, 1), 2),
        "day": lambda day, width="wide": f"{day.day}\N{NO-BREAK SPACE}{MONTHS[width][day.month]}",
        "worth_showing": _worth_showing,
        "place": _place,
        "language": _language,
    }
    return environment.get_template("year_page.html")
