"""The days that a year's report covers, and each scope's traffic on them. A day is days since 1970."""

import calendar
import datetime as dt
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from batch_layer.days import EPOCH, date_of
from upswell.core.scopes import GLOBAL


def day_number(year: int, month: int = 1, day: int = 1) -> int:
    return (dt.date(year, month, day) - EPOCH).days


@dataclass(frozen=True)
class Frame:
    """A year and the one before. From here on, a scope is its place in `scopes`."""

    year: int
    scopes: list[str]  # those with a post in the year
    uses: np.ndarray  # scopes × days from `origin`
    rows: np.ndarray  # per scope, of daily counts
    first_record: int  # the first day with a post, in either year
    last_day: int

    @classmethod
    def of(cls, year: int, totals: pl.DataFrame, goes_on: bool) -> "Frame | None":
        """Takes scope, day, uses and rows, and whether the next year has posts. None if this one has none."""
        origin, start, end = (day_number(year + step) for step in (-1, 0, 1))
        scopes = totals.filter(pl.col("day") >= start)["scope"].unique().sort().to_list()
        if GLOBAL not in scopes:
            return None
        kept = totals.filter(pl.col("scope").is_in(scopes))
        places = kept["scope"].cast(pl.Enum(scopes)).to_physical().to_numpy()
        days = kept["day"].to_numpy()
        uses = np.zeros((len(scopes), end - origin), np.int64)
        uses[places, days - origin] = kept["uses"].to_numpy()
        rows = np.bincount(places, kept["rows"].to_numpy()).astype(np.int64)
        return cls(year, scopes, uses, rows, int(days.min()), end - 1 if goes_on else int(days.max()))

    @property
    def origin(self) -> int:
        return day_number(self.year - 1)

    @property
    def start(self) -> int:
        return day_number(self.year)

    @property
    def first_day(self) -> int:
        return max(self.start, self.first_record)

    @cached_property
    def compared(self) -> tuple[int, int]:
        """The year before up to the same date or, if its records start later than that, to its end."""
        last = date_of(self.last_day)
        day = min(last.day, calendar.monthrange(self.year - 1, last.month)[1])
        same_date = day_number(self.year - 1, last.month, day)
        return self.first_record, same_date if self.first_record <= same_date else self.start - 1

    def by_day(self, first: int, last: int) -> np.ndarray:
        return self.uses[:, first - self.origin : last - self.origin + 1]

    @cached_property
    def total(self) -> np.ndarray:
        return self.by_day(self.first_day, self.last_day).sum(axis=1)

    @cached_property
    def total_compared(self) -> np.ndarray:
        return self.by_day(*self.compared).sum(axis=1)
