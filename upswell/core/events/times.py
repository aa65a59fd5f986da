"""Timestamp parsing: RFC 3339, or Unix time in any unit from seconds to nanoseconds.

A bad value becomes null, and never fails its column.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.events.strings import as_arrow, nulls

# Arrow's parser is fast but fails a whole column on one bad value. READY is exactly what it takes.
DATE = (
    r"(?:[0-9]{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    r"|(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)-02-29)"
)
HOUR, SIXTY = "(?:[01][0-9]|2[0-3])", "[0-5][0-9]"
READY = rf"^{DATE}[T ]{HOUR}(?::{SIXTY}(?::{SIXTY}(?:\.[0-9]{{1,6}})?)?)?(?:Z|[+-]{HOUR}(?::?{SIXTY})?)$"
MICROSECONDS = pa.timestamp("us", "UTC")
EARLIEST_MILLISECONDS = 10**11
YEAR_1980 = 315_532_800_000
ZERO_DAYS = 2 * 86_400_000  # a time of 0, written out in any zone, is under this
NUMBER = r"^\+?[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?$"
# These make other forms ready: a date alone, a leap second, nanoseconds, a zone's name or none.
REPAIRS = {
    r"^(.{10})$": "${1}T00:00",
    r"^(.{16}):60": "${1}:59",
    r"[.,]([0-9]{1,6})[0-9]*": ".${1}",
    r"^(.{16}[0-9:.]*) ?(?:UTC|GMT)?$": "${1}Z",
    r" ([+-])": "${1}",
}


def parse_times(column: pa.Array) -> pl.Series:
    """Unix milliseconds, or null for what is not a time. A time without a zone is in UTC."""
    with suppress(pa.ArrowInvalid):
        # Arrow is slow to refuse, so the first value says which parser to try.
        if len(column) and str(column[0].as_py()).isdigit():
            if (numbers := pl.Series(column).cast(pl.UInt64, strict=False)).null_count() == column.null_count:
                return _parse_unix(numbers.cast(pl.Float64))
        else:
            column[:16].cast(MICROSECONDS)
            return _parse_ready(column)
    texts = pl.Series(column)
    ready = texts.str.contains(READY)
    times = nulls(len(texts), pl.Int64)
    times.scatter(ready.arg_true(), _parse_ready(as_arrow(texts.filter(ready))))
    rows = (~ready).arg_true()
    texts = texts.gather(rows).str.strip_chars()
    numeric = texts.str.contains(NUMBER)
    times.scatter(rows.filter(numeric), _parse_unix(texts.filter(numeric).cast(pl.Float64)))
    if not numeric.all():
        rows, texts = rows.filter(~numeric), texts.filter(~numeric).str.to_uppercase()
        for pattern, replacement in REPAIRS.items():
            texts = texts.str.replace(pattern, replacement)
        ready = texts.str.contains(READY)
        times.scatter(rows.filter(ready), _parse_ready(as_arrow(texts.filter(ready))))
    return times


def implausible(column: pa.Array, times: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """The rows whose time can't be meant as a post's, by reason. Takes what `parse_times` made of them."""
    early = np.flatnonzero(times < YEAR_1980)
    if len(early):
        numbers = pl.Series(column).gather(early).str.strip_chars().str.contains(NUMBER).to_numpy()
        yield early[times[early] < 0], "before 1970"
        yield early[times[early] == 0], "is 0, which stands for a missing time; leave it out instead"
        yield early[numbers], "as a Unix time this number is before 1980; write a date as 2027-01-04"
        yield (
            early[times[early] < ZERO_DAYS],
            "the start of 1970 stands for a missing time; leave it out instead",
        )


def _parse_ready(texts: pa.Array) -> pl.Series:
    times = pl.Series(texts.cast(MICROSECONDS).view(pa.int64()))
    return times // 1000 if times.has_nulls() else pl.Series(times.to_numpy() // 1000)


def _parse_unix(numbers: pl.Series) -> pl.Series:
    # The units don't overlap from 1973 to the year 5138.
    number = pl.first()
    milliseconds = (
        pl.when(number < EARLIEST_MILLISECONDS)
        .then((number * 1e6).round() / 1e3)
        .when(number < 1e14)
        .then(number)
        .when(number < 1e17)
        .then(number / 1e3)
        .when(number < 1e20)
        .then(number / 1e6)
    )
    # Division by a constant is done as a multiplication, which can land just under a whole number.
    return numbers.to_frame().select((milliseconds + 0.0004).cast(pl.Int64)).to_series()
