"""Times as people and spreadsheets write them."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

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

    def are_ready(self, cells: pl.Series) -> bool:
        """Whether all are RFC 3339, and so need no reading here."""
        return not self._format and cells.str.contains(READY).all()

    def times(self, cells: pl.Series, places: np.ndarray, unit: str) -> pl.Series:
        """Unix milliseconds, or null for what is not a time."""
        if self._format:
            cells = self._by_format(cells)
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
        days = cells.str.replace(CLOCK, " ")
        readings = {day: _readings(day) for day in days.unique(maintain_order=True)}
        if not self._order:
            self._settle_order(readings, days, cells, places, unit)
        read = [found.get(self._order or "day-first") for found in readings.values()]
        hour, half = pl.col("hour").cast(pl.Int32), pl.col("half").str.to_uppercase()
        hour = pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * (half == "P"))
        iso = pl.concat_str(
            days.replace_strict(list(readings), pl.Series(read, dtype=pl.Date)).cast(pl.String),
            pl.format("T{}:{}", hour.cast(pl.String).str.zfill(2), "minute").fill_null("T00:00"),
            pl.col("seconds").fill_null(""),
            pl.col("zone").str.replace(r"(?i)(?:UTC|GMT)([+-])", "$1").fill_null(""),
        )
        return cells.str.extract_groups(CLOCK).struct.unnest().select(iso).to_series()

    def _settle_order(
        self,
        readings: dict[str, dict[str, date]],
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


def _readings(day: str) -> dict[str, date]:
    """The date under each order of day and month that makes it one."""
    words = re.findall(r"\d+|[^\W\d]+", FILLERS.sub(" ", day[:60].lower()))
    if len(words) != 3:
        return {}
    text = " ".join(word if word.isdigit() else word[:3] for word in words)
    found = {}
    for order, formats in ORDERS.items():
        for form in reversed(PLAIN_FORMATS + formats):
            with suppress(ValueError):
                found[order] = datetime.strptime(text, form).date()  # noqa: DTZ007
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
