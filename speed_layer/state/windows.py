"""Sliding windows over Misra-Gries summaries, in two tiers.

The *base* is made once a minute. Uses lie in buckets: `fresh` for the minutes of the 5m window, then rings of
minutes and of hours. Each time range that a view needs has a total, so it is read from a few summaries.
Between two bases, a micro-batch only adds to `changes`, at a cost that follows its own uses.

Every bucket and total is a stack of segments with size-tiered compaction, so a large one is seldom rewritten.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from speed_layer.state.segments import Segment, SegmentStore, new_segment
from upswell.core.live_pages import BEFORE_CUTOFF, CORRECTIONS, PARTS, SINCE_CUTOFF
from upswell.core.sketches.misra_gries import Size, merge
from upswell.core.sketches.summary import Summary
from upswell.core.sketches.uses import Places, Uses, by_bucket
from upswell.core.windows import FIVE_MINUTES, HOUR, MINUTE, ONE_DAY, ONE_HOUR, WINDOWS, floor

FOR_EVER = 2**62
BEFORE, SINCE, CORRECTED = PARTS[BEFORE_CUTOFF], PARTS[SINCE_CUTOFF], PARTS[CORRECTIONS]
GROWTH = 3  # a segment is at least this many times the size of those above it
# Within a few minutes, a small scope's 50th tag looks like a one-off. So the minutes of the 5m window get
# this many times the room, and shrink only when those after them can tell which tags recur.
ROOM = 4
TINY = 32 * 1024
# A few late posts on top of a full minute are not worth merging it again.
SLACK, FEW_SEGMENTS = 1.5, 3

Stack = list[Segment]
Buckets = dict[int, Stack]  # by the start of each


class TimeRange(NamedTuple):
    start: int
    end: int
    bucket: int
    counts_only: bool = False

    def holds(self, time: int) -> bool:
        return self.start <= time < self.end


def previous(window: str) -> str:
    return f"before {window}"


def ranges_at(now: int, cutoff: int | None) -> dict[str, TimeRange]:
    """The 24h window has no range of its own, as it is the two sides of the cutoff."""
    ranges = {}
    for name, window in WINDOWS.items():
        ranges[name] = TimeRange(window.start(now), FOR_EVER, window.bucket)
        ranges[previous(name)] = TimeRange(*window.previous(now), window.bucket, counts_only=True)
    start = ranges.pop(ONE_DAY.name).start
    split = max(start, min(cutoff or start, floor(now, HOUR)))
    return ranges | {BEFORE: TimeRange(start, split, HOUR), SINCE: TimeRange(split, FOR_EVER, HOUR)}


class WindowState(msgspec.Struct):
    fresh: Buckets = {}  # for a moment also late uses, by the hour where no minute is kept
    minutes: Buckets = {}
    hours: Buckets = {}
    corrections: Buckets = {}  # by hour: signed changes to what batch has counted
    # The rest is derived, and no part of a snapshot.
    ranges: dict[str, TimeRange] = {}
    totals: dict[str, Stack] = {}  # by range, without `fresh`
    recent: Buckets = {}  # `fresh`, added up on each side of the cutoff
    changes: Buckets = {}  # between each two edges of the ranges
    changed_corrections: Stack = []

    def lasting(self) -> list[Segment]:
        return list(_segments(self.fresh, self.minutes, self.hours, self.corrections))

    def derived(self) -> list[Segment]:
        return [*_segments(self.totals, self.recent, self.changes), *self.changed_corrections]

    def restored(self) -> "WindowState":
        return WindowState(self.fresh, self.minutes, self.hours, self.corrections)


class Layers(NamedTuple):
    """Summaries, with the changes first, and which of them add up to each time range."""

    summaries: list[Summary]
    which: dict[str, list[int]]
    changes: int


class Windows:
    def __init__(self, state: WindowState, segments: SegmentStore, size: Size, scopes: np.ndarray) -> None:
        """`scopes` are the ids of those that are admitted. Compaction drops all others."""
        self.state, self._segments, self._size, self._scopes = state, segments, size, scopes

    def add_changes(
        self, uses: Uses, places: Places, now: int, corrections: bool, guide: Summary
    ) -> np.ndarray:
        """Adds uses on top of the base. Returns the ids of their scopes. `guide` has the tags to keep."""
        ranges = self.state.ranges
        edges = np.unique([edge for one in ranges.values() for edge in (one.start, one.end)])
        if corrections:
            edges = np.array(ranges[BEFORE][:2])
        zones = (edges.searchsorted(uses.times, "right") - 1).astype(np.int16)
        zones[zones == len(edges) - 1] = -1
        touched = []
        for zone, summary in by_bucket(uses, places, zones, now):
            stack = (
                self.state.changed_corrections
                if corrections
                else self.state.changes.setdefault(int(edges[zone]), [])
            )
            self._push(stack, [_singles(summary)], guides=[guide])
            touched.append(summary)
        return _scope_ids(touched)

    def add(self, uses: Uses, places: Places, now: int, corrections: bool) -> np.ndarray:
        """Adds uses to their buckets, for the next `rebase`. Returns the ids of their scopes."""
        oldest = ONE_DAY.previous(now)[0]
        by_minute = FOR_EVER if corrections else ONE_HOUR.previous(now)[0]
        starts = np.arange(oldest, now + 1, MINUTE)
        starts, bucket_of_minute = np.unique(
            np.where(starts < by_minute, starts - starts % HOUR, starts), return_inverse=True
        )
        buckets = bucket_of_minute.astype(np.int16).take((uses.times - oldest) // MINUTE, mode="clip")
        buckets[uses.times < oldest] = -1
        touched = []
        for bucket, summary in by_bucket(uses, places, buckets, now):
            start = int(starts[bucket])
            if corrections:
                self._push(self.state.corrections.setdefault(start, []), [_singles(summary)])
            else:
                roomy = start >= FIVE_MINUTES.start(now)
                stack = self.state.fresh.setdefault(start, [])
                self._push(stack, [_singles(summary)], whole=roomy, roomy=roomy)
            touched.append(replace(summary, entries=summary.entries[:0]))
        self._segments.drop_spilled([*self.state.lasting(), *self.state.derived()])
        return _scope_ids(touched)

    def rebase(self, now: int, cutoff: int | None) -> np.ndarray:
        """Moves the windows, and makes the base. Returns the ids of scopes with uses that left a range."""
        state, ranges = self.state, ranges_at(now, cutoff)
        state.changes, state.changed_corrections = {}, []
        settling = self._settle(now)
        crossed: Stack = []
        for name, new in ranges.items():
            ring, old = self._ring(new.bucket), state.ranges.get(name, new._replace(start=0, end=0))
            stack = state.totals[name] if new == old else []
            added = _within(settling if new == old else ring, new)
            self._push(stack, added, whole=True, counts_only=new.counts_only)
            state.totals[name] = stack
            crossed += (segment for at in ring if new.holds(at) != old.holds(at) for segment in ring[at])
        state.ranges, state.recent = ranges, {}
        for side in (ranges[BEFORE], ranges[SINCE]):
            if minutes := [minute for minute in state.fresh if side.holds(minute)]:
                guides = self._summaries(state.totals[ONE_HOUR.name])
                state.recent[min(minutes)] = self._merge(
                    _within(state.fresh, side), whole=True, guides=guides
                )
        moved = _scope_ids(self._summaries(crossed))
        self._age(now)
        self._segments.drop_spilled([*state.lasting(), *state.derived()])
        return moved

    def layers(self) -> Layers:
        state = self.state
        stacks = {
            name: state.totals[name] + _within(state.recent, own) + _within(state.changes, own)
            for name, own in state.ranges.items()
        }
        stacks[ONE_DAY.name] = stacks[BEFORE] + stacks[SINCE]
        stacks[CORRECTED] = _within(state.corrections, state.ranges[BEFORE]) + state.changed_corrections
        changes = [*_segments(state.changes), *state.changed_corrections]
        segments = {id(one): one for one in (*changes, *_segments(stacks))}
        index = {key: number for number, key in enumerate(segments)}
        which = {name: [index[id(one)] for one in stack] for name, stack in stacks.items()}
        return Layers(self._summaries(list(segments.values())), which, len(changes))

    def buckets(self, now: int) -> list[tuple[Summary, list[int]]]:
        """The summaries of the base, each with the columns of a curve that it counts in."""
        ranges = [
            TimeRange(start, start + window.bucket, window.bucket)
            for window in (ONE_HOUR, ONE_DAY)
            for start in range(window.start(now), now + 1, window.bucket)
        ]
        found: dict[int, tuple[Summary, list[int]]] = {}
        for number, own in enumerate(ranges):
            for segment in self._ring(own.bucket).get(own.start, []) + _within(self.state.fresh, own):
                found.setdefault(id(segment), (self._segments.summary(segment), []))[1].append(number)
        return list(found.values())

    def _settle(self, now: int) -> Buckets:
        """Moves the buckets that are not in the 5m window from `fresh` to the rings, and returns them."""
        state, recent = self.state, FIVE_MINUTES.start(now)
        limit = SLACK * self._size.entries
        settling = {}
        for start in [start for start in state.fresh if start < recent]:
            stack = state.fresh[start]
            if sum(len(one.entries) for one in self._summaries(stack)) > limit:
                stack = self._merge(stack)
            settling[start] = stack
        for start, stack in settling.items():
            del state.fresh[start]
            if start >= ONE_HOUR.previous(now)[0]:
                self._add_to(state.minutes.setdefault(start, []), stack)
        for hour in {floor(start, HOUR) for start in settling}:
            self._add_to(
                state.hours.setdefault(hour, []), _within(settling, TimeRange(hour, hour + HOUR, HOUR))
            )
        return settling

    def _add_to(self, stack: Stack, new: Stack) -> None:
        if not stack and len(new) <= FEW_SEGMENTS:
            stack += new
        else:
            self._push(stack, new, whole=True)

    def _age(self, now: int) -> None:
        """A bucket keeps only counts once it has left its window, and goes after the window before."""
        for window in (ONE_HOUR, ONE_DAY):
            ring, (oldest, start) = self._ring(window.bucket), window.previous(now)
            for bucket, stack in list(ring.items()):
                if bucket < oldest or not stack:
                    del ring[bucket]
                elif bucket < start and not self._segments.summary(stack[0]).counts_only:
                    ring[bucket] = self._merge(stack, whole=True, counts_only=True)
        corrections = self.state.corrections.items()
        self.state.corrections = {hour: stack for hour, stack in corrections if hour >= ONE_DAY.start(now)}

    def _push(
        self,
        stack: Stack,
        new: Stack,
        *,
        whole: bool = False,
        counts_only: bool = False,
        roomy: bool = False,
        guides: list[Summary] | None = None,
    ) -> None:
        """`whole` says that the stack holds every post that its retractions refer to."""
        if new:
            new = list(new)
            while stack and stack[-1].size < max(TINY, GROWTH * sum(segment.size for segment in new)):
                new.insert(0, stack.pop())
            stack += self._merge(
                new, whole=whole and not stack, counts_only=counts_only, roomy=roomy, guides=guides
            )

    def _merge(
        self,
        stack: Stack,
        *,
        whole: bool = False,
        counts_only: bool = False,
        roomy: bool = False,
        guides: list[Summary] | None = None,
    ) -> Stack:
        """One segment, or none if all has cancelled out."""
        summaries = self._summaries(stack)
        size = replace(self._size, entries=ROOM * self._size.entries) if roomy else self._size
        if roomy or sum(len(summary.entries) for summary in summaries) <= size.entries:
            guides = []
        elif guides is None:
            guides = self._guides()
        counts_only = counts_only or any(summary.counts_only for summary in summaries)
        merged = merge(
            summaries, size, whole=whole, counts_only=counts_only, guides=guides, scopes=self._scopes
        )
        for summary in (*summaries, *guides):
            summary.release()
        return [self._segments.spill(merged)] if len(merged.scopes) else []

    def _guides(self) -> list[Summary]:
        """The last hour, and the 5m window."""
        state = self.state
        latest = state.recent or {start: state.fresh[start] for start in sorted(state.fresh)[-2:]}
        return self._summaries([*state.totals.get(ONE_HOUR.name, []), *_segments(latest)])

    def _ring(self, bucket: int) -> Buckets:
        return self.state.minutes if bucket == MINUTE else self.state.hours

    def _summaries(self, stack: Stack) -> list[Summary]:
        return [self._segments.summary(segment) for segment in stack]


def _singles(summary: Summary) -> Segment:
    """Single uses are sized by their entries, because all buckets share their records."""
    segment = new_segment(summary)
    segment.size = 2 * summary.entries.nbytes
    return segment


def _segments(*tables: dict) -> Iterator[Segment]:
    return (segment for table in tables for stack in table.values() for segment in stack)


def _within(buckets: Buckets, times: TimeRange) -> Stack:
    return [segment for start in sorted(buckets) if times.holds(start) for segment in buckets[start]]


def _scope_ids(summaries: list[Summary]) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.uint64), *(one.scopes["id"] for one in summaries)]))
