"""The batch scheduler of `upswell up`: hourly runs, debounced runs on change, and exponential backoff.

It does no I/O and reads no clock. Times are Unix milliseconds.
"""

import msgspec

from upswell.core.windows import HOUR, MINUTE, SECOND, floor

PAST_THE_HOUR = MINUTE
QUIET = 8 * SECOND  # after this, a load of history or a series of bans is taken to be over
LONGEST_WAIT = 10 * MINUTE  # for what never goes quiet, and between the runs that a trickle asks for
SHORTEST_REST = RETRY = 30 * SECOND


class Backlog(msgspec.Struct, frozen=True):
    """Changes whenever something happens that only a batch run can settle."""

    received: int = 0  # of the last old post or delete
    rules: int = 0  # a checksum of bans and aliases


class LastRun(msgspec.Struct):
    """Of the last run that succeeded, and the failures since."""

    started_at: int = 0
    finished_at: int = 0
    rules: int = 0
    rest: int = 0  # doubles while runs follow each other closely
    published: bool = False  # if so and there is no batch state now, Cassandra has lost its data
    failures: int = 0
    failed_at: int = 0


class Schedule:
    def __init__(self, last: LastRun, now: int, hourly: bool = True) -> None:
        self.last = last
        self._hourly = hourly
        self._seen = Backlog()
        self._outage = False
        self._created_at = self._changed_at = self._settled_at = now

    def due(self, now: int, backlog: Backlog, published: bool, empty: bool = False) -> str | None:
        """The reason for a run, if one should start now. Call it every second or so."""
        last = self.last
        last.published |= published  # also by a run of the user's or of Airflow's
        if backlog != self._seen:
            self._seen, self._changed_at = backlog, now
        late, moderated = backlog.received > last.started_at, backlog.rules != last.rules
        if not (late or moderated):
            self._settled_at = now
        calm = now - self._changed_at >= QUIET or now - self._settled_at >= LONGEST_WAIT

        if last.failures:
            pause = RETRY if self._outage else min(RETRY * 2 ** (last.failures - 1), HOUR)
            return "the last run failed" if now >= last.failed_at + pause else None
        if last.published and not published:
            return "its views are missing"
        if empty and not published:
            return None
        if moderated and calm:
            return "bans or aliases have changed"
        if late and calm and now >= last.finished_at + last.rest:
            return "old posts or deletes have arrived"
        if self._hourly and floor(now - PAST_THE_HOUR, HOUR) > (last.started_at or self._created_at):
            return "an hour has ended"
        return None

    def server_away(self) -> None:
        """That may be why runs have failed, so the next try need not wait long."""
        self._outage = True

    def started(self) -> None:
        self._outage = False

    def succeeded(self, started_at: int, now: int, backlog: Backlog, published: bool) -> None:
        last = self.last
        close = started_at - last.finished_at < 2 * last.rest + 2 * SHORTEST_REST
        rest = min(2 * last.rest or SHORTEST_REST, LONGEST_WAIT) if close else 0
        self.last = LastRun(started_at, now, backlog.rules, rest, published)
        self._settled_at = now

    def failed(self, now: int) -> None:
        self.last = msgspec.structs.replace(self.last, failures=self.last.failures + 1, failed_at=now)
