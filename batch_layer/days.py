"""Days of the reporting zone, numbered from 1970-01-01. One may last 25 hours, or begin at 18:30 UTC."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from upswell.core.windows import DAY, HOUR, SECOND, floor

EPOCH = date(1970, 1, 1)
# The oldest 24h window that a cutoff can end, and the one before it.
RECENT_HOURS_LENGTH = 49 * HOUR


def date_of(day: int) -> date:
    return EPOCH + timedelta(day)


@lru_cache(maxsize=1 << 16)
def day_start(day: int, zone: str) -> int:
    return int(datetime.combine(date_of(day), datetime.min.time(), ZoneInfo(zone)).timestamp()) * SECOND


def day_of(time: int, zone: str) -> int:
    day = time // DAY + 1
    while day_start(day, zone) > time:
        day -= 1
    return day


def days_of(hours: Iterable[int], zone: str) -> set[int]:
    """The days that these hours touch."""
    return {day_of(edge, zone) for hour in hours for edge in (hour, hour + HOUR - 1)}


def hours_of(day: int, zone: str) -> range:
    """The hours that this day touches."""
    return range(floor(day_start(day, zone), HOUR), day_start(day + 1, zone), HOUR)
