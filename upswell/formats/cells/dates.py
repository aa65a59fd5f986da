"""Parsing of times as people and spreadsheets write them, in any locale.

The time of day is split off in columns, and each distinct day is read once. Nothing is guessed: a date that
could be day-first or month-first, or a zone's name with several meanings, needs an option.
"""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from upswell.core.errors import UpswellError
from upswell.core.events.strings import as_arrow
from upswell.core.events.times import READY, parse_times
from upswell.formats.rows import ReadOptions

ORDERS = {"day-first": ("%d %m %Y", "%d %m %y"), "month-first": ("%m %d %Y", "%m %d %y")}
PLAIN_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
CLOCK = (
    r"(?i)(?:^|T|\s|,)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?<seconds>:[0-9]{2}(?:[.,][0-9]+)?)?"
    r"\s*(?:(?<half>[AP])\.?M\.?)?\s*(?<zone>(?:UTC|GMT)?[+-][0-9]{2}(?::?[0-9]{2})?|Z|UTC|GMT)?"
)
# Other locales' times of day, in the form that CLOCK takes: 11.35, 11h35, 午後3時05分, 오후 3:05, 3:05 p. m.
CLOCK_FORMS = {
    r"\s*\([^()]*\)$": "",
    r"(?i)(\d\D*\s)([0-2]?\d)\.(\d\d)\.(\d\d)((?:\s+[^\d\s]\S*)*)$": "$1$2:$3:$4$5",
    r"(?i)(\d\D*\s)([0-2]?\d)(?:\.|\s?h\s?)(\d\d)(\s*[ap]\.?m\.?|(?:\s+[^\d\s]\S*)*)$": "$1$2:$3$4",
    r"(\d{1,2})[時时点시]\s*(\d)[分분]": "${1}時0${2}分",
    r"(\d{1,2})[時时点시]\s*(\d\d)[分분]\s*(\d\d)[秒초]": " $1:$2:$3",
    r"(\d{1,2})[時时点시]\s*(\d\d)[分분]": " $1:$2",
    r"(?:午前|上午|오전)\s*([\d:]+)": " $1 AM",
    r"(?:午後|下午|오후)\s*([\d:]+)": " $1 PM",
    r"(?i)(:\d\d)\s*(?:a\.\sm\.|π\.?μ\.?|ص|SA\b|ÖÖ)": "$1 AM",
    r"(?i)(:\d\d)\s*(?:p\.\sm\.|μ\.?μ\.?|م|CH\b|ÖS)": "$1 PM",
    r"([日일])(\d)": "$1 $2",
    r"(UTC|GMT)([+-])(\d)(:\d\d)?$": "$1${2}0$3$4",
}
# Each of these is the name of several zones.
UNCLEAR_ZONE = re.compile(r"\b(?:AST|BST|CST|GST|IST|SST|(?:[A-Z][\w.]* )+(?:Standard |Daylight )?Time)\b")
TWITTER = r"^[A-Z][a-z]{2} [A-Z][a-z]{2} [0-9]{2} [0-9:]{8} [+-][0-9]{4} [0-9]{4}$"
# The library takes long to refuse a text, so it isn't asked about more than this many that it can't read.
MAX_UNREAD_DAYS = 20
FILLERS = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|\bat\b|\bof\b|(?<=\d)(?:st|nd|rd|th)\b")
FIXED = r"(?i)^[0-9.]+(?:e\+?[0-9]+)?$|:[0-9.,]+ ?(?:Z|UTC|GMT|[+-][0-9:]+)$"
# Numbers that are not Unix times: 20240131, 20240131235959, and a spreadsheet's days since 1899.
DIGITS = r"^((?:19|20)[0-9]{2})([01][0-9])([0-3][0-9])(?:T?([0-2][0-9])([0-5][0-9])([0-5][0-9])(Z?))?$"
SERIAL = r"^[3-6][0-9]{4}(?:[.,][0-9]+)?$"
ROUNDED = r"^[0-9](?:[.,][0-9]{0,7})?[eE]\+?[0-9]+$"
SERIAL_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001


class Dates:
    """Reads the times of one file, which writes day and month in one order throughout."""

    def __init__(self, source: str, options: ReadOptions) -> None:
        self._source, self._zone = source, options.timezone
        self._order = options.date_format if options.date_format in ORDERS else ""
        self._format = "" if self._order else options.date_format
        self._unread = 0

    def are_ready(self, cells: pl.Series) -> bool:
        """Whether all are RFC 3339, and so need no reading here."""
        return not self._format and cells.str.contains(READY).all()

    def times(self, cells: pl.Series, places: np.ndarray, unit: str) -> pl.Series:
        """Unix milliseconds, or null for what is not a time."""
        if self._format:
            cells = self._by_format(cells)
        cells = from_twitter(cells)
        if len(rows := cells.str.contains(f"{DIGITS}|{SERIAL}|{ROUNDED}").arg_true()):
            cells = cells.clone().scatter(rows, _spelled_out(cells.gather(rows)))
        times = parse_times(as_arrow(cells))
        if len(rows := (times.is_null() & cells.is_not_null()).arg_true()):
            rewritten = self._as_iso(cells.gather(rows), places[rows], unit)
            times.scatter(rows, parse_times(as_arrow(rewritten)))
            cells = cells.clone().scatter(rows, rewritten)
        if self._zone == "UTC":
            return times
        return times.zip_with(cells.str.contains(FIXED), self._from_local(times))

    def _from_local(self, times: pl.Series) -> pl.Series:
        def zoned(local: pl.Series) -> pl.Series:
            clock = local.cast(pl.Datetime("ms"))
            return clock.dt.replace_time_zone(self._zone, ambiguous="earliest", non_existent="null").dt.epoch(
                "ms"
            )

        # A time in the hour that summer time skips is read by the clock of the hour before.
        hour = timedelta(hours=1) // timedelta(milliseconds=1)
        return zoned(times).fill_null(zoned(times - hour) + hour)

    def _by_format(self, cells: pl.Series) -> pl.Series:
        """Cells that don't fit stay as they are, as a second column of times may be in another form."""
        try:
            parsed = cells.str.to_datetime(self._format.replace(".%f", "%.f"), time_unit="ms", strict=False)
        except pl.exceptions.PolarsError as error:
            raise UpswellError(
                f"--date-format {self._format} can't be used: {error}".splitlines()[0]
            ) from None
        zone = "Z" if "%z" in self._format or "%s" in self._format else ""
        return parsed.dt.to_string(f"%Y-%m-%dT%H:%M:%S%.3f{zone}").fill_null(cells)

    def _as_iso(self, cells: pl.Series, places: np.ndarray, unit: str) -> pl.Series:
        # A file has few distinct days, so they are read one by one, and the times of day all at once.
        written = cells
        if not cells.str.contains(r"^[0-9/.-]+(?:[ T][0-9]+:[0-9:]+(?: [AP]M)?)?$").all():
            for pattern, replacement in CLOCK_FORMS.items():
                cells = cells.str.replace(pattern, replacement)
        days = cells.str.replace(CLOCK, " ")
        readings = {day: self._readings(day) for day in days.unique(maintain_order=True)}
        if not self._order:
            self._settle_order(readings, days, written, places, unit)
        read = [found.get(self._order or "day-first") for found in readings.values()]

        def by_day(texts: list) -> pl.Series:
            return days.replace_strict(list(readings), pl.Series(texts, dtype=pl.String))

        named_zones = by_day([day.strftime("%z") if day else "" for day in read])
        hour, half = pl.col("hour").cast(pl.Int32), pl.col("half").str.to_uppercase()
        hour = pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * (half == "P"))
        iso = pl.concat_str(
            by_day([day and day.date().isoformat() for day in read]),
            pl.format("T{}:{}", hour.cast(pl.String).str.zfill(2), "minute").fill_null("T00:00"),
            pl.col("seconds").fill_null(""),
            pl.col("zone").str.replace(r"(?i)(?:UTC|GMT)([+-])", "$1").fill_null(named_zones),
        )
        return cells.str.extract_groups(CLOCK).struct.unnest().select(iso).to_series()

    def _readings(self, day: str) -> dict[str, datetime]:
        """The date under each order of day and month that makes it one, with any zone that it names."""
        if self._zone != "UTC":
            day = UNCLEAR_ZONE.sub(" ", day)
        if (found := _english_readings(day)) or self._unread >= MAX_UNREAD_DAYS or UNCLEAR_ZONE.search(day):
            return found
        # More numbers than a date has are a time of day in an unknown form, which must not be dropped.
        if len(day) < 60 and 2 <= len(re.findall(r"\d+", day)) <= 3 and re.search(r"[^\W\d]", day):
            has_order = re.search(r"(?<![\d./-])\d\d?[./-] ?\d\d?[./-]", day)
            read = {order: _parser(order if has_order else "").get_date_data(day) for order in ORDERS}
            found = {order: one.date_obj for order, one in read.items() if one.date_obj}
            self._unread += not found
        return found

    def _settle_order(
        self,
        readings: dict[str, dict[str, datetime]],
        days: pl.Series,
        cells: pl.Series,
        places: np.ndarray,
        unit: str,
    ) -> None:
        proven = {order for found in readings.values() if len(found) == 1 for order in found}
        doubtful = [day for day, found in readings.items() if len(set(found.values())) > 1]
        if len(proven) == 1:
            self._order = proven.pop()
        elif doubtful or proven:
            row = days.index_of(
                doubtful[0] if doubtful else next(d for d, found in readings.items() if len(found) == 1)
            )
            assert row is not None
            problem = (
                "could be day-first or month-first" if doubtful else "is in another order than other dates"
            )
            raise UpswellError(
                f'{self._source}, {unit} {places[row]}: "{cells[row]}" {problem}. '
                "Add --date-format day-first or --date-format month-first."
            )


def from_twitter(cells: pl.Series) -> pl.Series:
    """Turns `Wed May 01 10:00:00 +0000 2024` into RFC 3339, and leaves other cells as they are."""
    if not len(rows := cells.str.contains(TWITTER).arg_true()):
        return cells
    written = cells.gather(rows)
    times = written.str.slice(4).str.to_datetime("%b %d %H:%M:%S %z %Y", time_unit="ms", strict=False)
    return cells.clone().scatter(rows, times.dt.to_string("%Y-%m-%dT%H:%M:%SZ").fill_null(written))


@cache
def _parser(order: str) -> Any:
    from dateparser.date import DateDataParser  # slow to import

    ordered = {"day-first": {"DATE_ORDER": "DMY"}, "month-first": {"DATE_ORDER": "MDY"}}.get(order, {})
    settings: Any = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"], **ordered}
    return DateDataParser(settings=settings)


def _english_readings(day: str) -> dict[str, datetime]:
    words = re.findall(r"\d+|[^\W\d]+", FILLERS.sub(" ", day[:60].lower()))
    if len(words) != 3:
        return {}
    text = " ".join(word if word.isdigit() else word[:3] for word in words)
    found = {}
    for order, formats in ORDERS.items():
        for form in reversed(PLAIN_FORMATS + formats):
            with suppress(ValueError):
                found[order] = datetime.strptime(text, form)  # noqa: DTZ007
    return found


def _spelled_out(numbers: pl.Series) -> pl.Series:
    """Null for a Unix time that a spreadsheet has rounded."""
    cell = pl.first()
    days = cell.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    serial = pl.lit(SERIAL_EPOCH) + pl.duration(seconds=(days.clip(0, 1e5) * 86_400).round().cast(pl.Int64))
    digits = cell.str.replace(DIGITS, "$1-$2-${3}T$4:$5:$6$7").str.strip_suffix("T::")
    spelled = (
        pl.when(cell.str.contains(SERIAL))
        .then(serial.cast(pl.String))
        .when(cell.str.contains(DIGITS))
        .then(digits)
    )
    return numbers.to_frame().select(spelled).to_series()
