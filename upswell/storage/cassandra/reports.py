"""Daily reports: exact counts for each day of the reporting zone, in every scope."""

from collections.abc import Collection
from datetime import date

import msgspec
import numpy as np

from upswell.core.hashing import hash_text
from upswell.core.moderation.blocking import shows_blocked
from upswell.storage.cassandra.store import KeyValueTable, Store

# Blocks apply when a report is read, so it holds far more tags than the longest list.
REPORT_DEPTH = 1_000
BUNDLES = 64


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
    gains: dict[int, int] = {}  # posts that tags which are left out have gained since the day was counted

    @property
    def complete(self) -> bool:
        """False for a day that had not ended when it was counted."""
        return self.counted_until >= self.end

    def top(self, k: int, blocked: Collection[int] = ()) -> list[tuple[str, int, int]]:
        """The first k as (hashtag, count, authors)."""
        names = self.names[: min(max(k, REPORT_DEPTH), int(np.count_nonzero(self.counts)))]
        rows = [row for row, hidden in enumerate(shows_blocked(names, blocked)) if not hidden][:k]
        return [(self.names[row], int(self.counts[row]), int(self.authors[row])) for row in rows]

    def of(self, tag: int) -> tuple[int, int]:
        """A tag's (count, authors); zeros if it isn't listed."""
        rows = np.flatnonzero(self.tags == np.uint64(tag))
        return (int(self.counts[rows[0]]), int(self.authors[rows[0]])) if len(rows) else (0, 0)


class SmallReports(msgspec.Struct):
    """The whole reports of many small scopes in one value, so that a flood of regions costs few writes."""

    scopes: list[str]
    ends: np.ndarray  # of each scope's rows in `joined`
    joined: DailyReport

    def of(self, scope: str) -> DailyReport | None:
        if scope not in self.scopes:
            return None
        number = self.scopes.index(scope)
        rows = slice(self.ends[number - 1] if number else 0, self.ends[number])
        own = {name: getattr(self.joined, name)[rows] for name in ("tags", "names", "counts", "authors")}
        return msgspec.structs.replace(self.joined, **own, total=int(own["counts"].sum()))


DAILY_REPORT = KeyValueTable("reports", "daily", DailyReport)  # key: ISO date; part: scope
SMALL_REPORTS = KeyValueTable("reports", "daily_small", SmallReports)  # key: ISO date; part: scope's bundle
# A large day that is not over is not counted by every run. Its reports hold the messages before this time.
DAY_BEHIND = KeyValueTable("reports", "daily_behind", int)  # part: ISO date
# A ban or a delete can leave a scope with nothing on a day. Its report is then older than the day's version.
DAY_VERSION = KeyValueTable("reports", "daily_version", int)  # key: ISO date
REPORTED_UNTIL = KeyValueTable("state", "reported_until", int)  # `counted_until` of every report


class BatchRun(msgspec.Struct):
    """The batch run that is under way, if it has taken a while."""

    command: str
    started_at: int
    doing: str = ""


BATCH_RUN = KeyValueTable("state", "batch_run", BatchRun, 120)


def reported_until(store: Store) -> int | None:
    """The reports hold every message received before this time. None before the first run."""
    return store.get(REPORTED_UNTIL)


def daily_report(store: Store, day: date | str, scope: str) -> DailyReport | None:
    """None where the scope had no tagged post that day, or batch hasn't counted the day yet."""
    until = reported_until(store) or 0
    report = stored_report(store, day, scope)
    if report is None or not report.total:
        return None
    if (behind := store.get(DAY_BEHIND, part=str(day))) is not None:
        until = behind
    return msgspec.structs.replace(report, counted_until=min(max(until, report.counted_until), report.end))


def stored_report(store: Store, day: date | str, scope: str) -> DailyReport | None:
    version = store.get(DAY_VERSION, str(day)) or 0
    report = store.get(DAILY_REPORT, str(day), scope)
    if report is None or report.version < version:
        small = store.get(SMALL_REPORTS, str(day), str(hash_text(scope) % BUNDLES))
        report = small.of(scope) if small else None
    return report if report and report.version >= version else None
