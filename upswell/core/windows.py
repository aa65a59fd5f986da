"""Sliding windows over tumbling buckets, and exponential decay. All times are Unix milliseconds."""

from dataclasses import dataclass
from datetime import UTC, datetime

SECOND = 1_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
HALF_LIFE = 15 * MINUTE


@dataclass(frozen=True)
class Window:
    """The open bucket and the `length` of whole buckets before it."""

    name: str
    length: int
    bucket: int

    def start(self, now: int) -> int:
        return floor(now, self.bucket) - self.length

    def previous(self, now: int) -> tuple[int, int]:
        """The stretch that `velocity` compares with; its end is not in it."""
        return self.start(now) - self.length, self.start(now)


FIVE_MINUTES = Window("5m", 5 * MINUTE, MINUTE)
ONE_HOUR = Window("1h", HOUR, MINUTE)
ONE_DAY = Window("24h", DAY, HOUR)
WINDOWS = {window.name: window for window in (FIVE_MINUTES, ONE_HOUR, ONE_DAY)}


def floor(time: int, step: int) -> int:
    return time - time % step


def decay(age: float) -> float:
    """What a post of this age weighs in `sort=decayed`. Takes arrays and Polars expressions too."""
    return 0.5 ** (age / HALF_LIFE)


def iso(time: int) -> str:
    return datetime.fromtimestamp(time // SECOND, UTC).isoformat().replace("+00:00", "Z")
