"""Daily reports: exact counts for each day of the reporting zone, in every scope."""

from collections.abc import Collection
from datetime import date

import msgspec
import numpy as np

from upswell.core.moderation.blocking import shows_blocked
from upswell.storage.cassandra.store import KeyValueTable, Store

# Blocks apply when a report is read, so it holds far more tags than the longest list.
REPORT_DEPTH = 1_000


class DailyReport(msgspec.Struct):
    """A day's leading tags, most used first and ties by key. Blocked tags are among them."""

    zone: str
    end: int  # when the day ends
    tags: np.ndarray  # uint64
    names: list[str]
    counts: np.ndarray
    authors: np.ndarray
    total: int  # uses of all tags, listed or not
    ceiling: int  # no tag that is left out has a higher count
    counted_until: int = 0  # it holds every message received before this time; at most `end`
    version: int = 0

    @property
    def complete(self) -> bool:
        """False for a day that had not ended when it was counted."""
        return self.counted_until >= self.end

    def top(self, k: int, blocked: Collection[int] = ()) -> list[tuple[str, int, int]]:
        """The first k as (hashtag, count, authors)."""
        rows = [row for row, hidden in enumerate(shows_blocked(self.names, blocked)) if not hidden][:k]
        return [(self.names[row], int(self.counts[row]), int(self.authors[row])) for row in rows]

    def of(self, tag: int) -> tuple[int, int]:
        """A tag's (count, authors); zeros if it isn't listed."""
        rows = np.flatnonzero(self.tags == np.uint64(tag))
        return (int(self.counts[rows[0]]), int(self.authors[rows[0]])) if len(rows) else (0, 0)


DAILY_REPORT = KeyValueTable("reports", "daily", DailyReport)  # key: ISO date; part: scope
# A ban or a delete can leave a scope with nothing on a day. Its report is then older than the day's version.
DAY_VERSION = KeyValueTable("reports", "daily_version", int)  # key: ISO date
REPORTED_UNTIL = KeyValueTable("state", "reported_until", int)  # `counted_until` of every report


def reported_until(store: Store) -> int | None:
    """The reports hold every message received before this time. None before the first run."""
    return store.get(REPORTED_UNTIL)


def daily_report(store: Store, day: date | str, scope: str) -> DailyReport | None:
    """None where the scope had no tagged post that day, or batch hasn't counted the day yet."""
    until = reported_until(store) or 0
    report = store.get(DAILY_REPORT, str(day), scope)
    if report is None or report.version < (store.get(DAY_VERSION, str(day)) or 0):
        return None
    return msgspec.structs.replace(report, counted_until=min(max(until, report.counted_until), report.end))
