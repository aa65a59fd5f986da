"""A shard's counts over time.

New uses go to `fresh`. As a minute leaves the 5m window it settles into the rings of minutes and hours, and
the spans that have moved are added up again. So a window is its span's total plus the fresh buckets in it.
Each of these is a stack of pieces that shrink towards the top, so that a large piece is seldom rewritten.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from speed_layer.state.segments import Segment, SegmentStore
from upswell.core.sketches.misra_gries import Size, merge
from upswell.core.sketches.summary import ENTRY, Summary
from upswell.core.sketches.uses import Places, Uses, by_bucket
from upswell.core.windows import FIVE_MINUTES, HOUR, MINUTE, ONE_DAY, ONE_HOUR, WINDOWS, floor

FOR_EVER = 2**62
# The 24h window is two spans: this one up to batch's cutoff, and the one of its own name from there on.
SETTLED = "settled"
GROWTH = 3  # a piece is at least this many times the size of those above it
# Within a few minutes, a small scope's 50th tag looks like a one-off. So the minutes of the 5m window get
# this many times the room, and shrink only when those after them can tell which tags recur.
ROOM = 4
FRESH_GUIDES = 6
TINY = 32 * 1024
FRESH_SUMMARIES = 48  # full ones' worth of bytes, after which a backlog settles before the minute is over

Stack = list[Segment]


class BucketRange(NamedTuple):
    start: int
    end: int
    bucket: int
    counts_only: bool = False

    def holds(self, bucket: int) -> bool:
        return self.start <= bucket < self.end


def previous(window: str) -> str:
    return f"before {window}"


def spans_at(now: int, cutoff: int | None) -> dict[str, BucketRange]:
    spans = {}
    for name, window in WINDOWS.items():
        spans[name] = BucketRange(window.start(now), FOR_EVER, window.bucket)
        spans[previous(name)] = BucketRange(*window.previous(now), window.bucket, counts_only=True)
    start = ONE_DAY.start(now)
    split = max(start, min(cutoff or start, floor(now, HOUR)))
    return spans | {
        SETTLED: BucketRange(start, split, HOUR),
        ONE_DAY.name: BucketRange(split, FOR_EVER, HOUR),
    }


class WindowState(msgspec.Struct):
    spans: dict[str, BucketRange] = {}
    totals: dict[str, Stack] = {}  # by span
    fresh: dict[int, Stack] = {}  # by the start of a minute, or of an hour if no minute is kept for it
    minutes: dict[int, Stack] = {}
    hours: dict[int, Stack] = {}

    def segments(self) -> Iterator[Segment]:
        for stacks in (self.totals, self.fresh, self.minutes, self.hours):
            for stack in stacks.values():
                yield from stack


class Windows:
    def __init__(self, state: WindowState, segments: SegmentStore, size: Size) -> None:
        self.state, self._pieces, self._size = state, segments, size

    def advance(self, now: int, cutoff: int | None) -> np.ndarray:
        """Moves the windows. Returns the ids of the scopes with uses that entered or left one."""
        state, spans = self.state, spans_at(now, cutoff)
        recent = FIVE_MINUTES.start(now)
        waiting = sum(segment.size for segment in _within(state.fresh, BucketRange(0, recent, MINUTE)))
        if spans == state.spans and waiting < FRESH_SUMMARIES * self._size.entries * ENTRY.itemsize:
            return np.empty(0, np.uint64)
        for bucket, stack in state.fresh.items():
            # One that was fresh in the 5m window may have more than its room.
            if len(stack) > 1 or self._recent_since() <= bucket < recent:
                stack[:] = [self._merge(stack, roomy=bucket >= recent)]
        fresh = {bucket: state.fresh.pop(bucket) for bucket in list(state.fresh) if bucket < recent}
        for bucket, stack in fresh.items():
            if bucket >= ONE_HOUR.previous(now)[0]:
                if minute := state.minutes.setdefault(bucket, []):
                    self._push(minute, stack)
                else:
                    minute += stack
        for hour in {floor(bucket, HOUR) for bucket in fresh}:
            self._push(state.hours.setdefault(hour, []), _within(fresh, BucketRange(hour, hour + HOUR, HOUR)))
        crossed: list[Segment] = []
        for name, span in spans.items():
            ring, was = self._ring(span.bucket), state.spans.get(name, span._replace(start=0, end=0))
            stack = state.totals[name] if span == was else []
            self._push(stack, _within(fresh if span == was else ring, span), span.counts_only)
            state.totals[name] = stack
            crossed += (segment for at in ring if span.holds(at) != was.holds(at) for segment in ring[at])
        state.spans = spans
        self._age(now)
        return _scope_ids(self._summaries(crossed))

    def add(self, uses: Uses, places: Places, now: int) -> np.ndarray:
        """Returns the ids of the scopes that gained uses."""
        oldest, by_minute = ONE_DAY.previous(now)[0], ONE_HOUR.previous(now)[0]
        starts = np.arange(oldest, now + 1, MINUTE)
        starts, bucket_of_minute = np.unique(
            np.where(starts < by_minute, starts - starts % HOUR, starts), return_inverse=True
        )
        buckets = bucket_of_minute.astype(np.int16).take((uses.times - oldest) // MINUTE, mode="clip")
        buckets[~uses.counted] = -1
        touched = [np.empty(0, np.uint64)]
        for bucket, summary in by_bucket(uses, places, buckets, now):
            # Single uses are sized by their entries, because all buckets share their records.
            segment = SegmentStore.new(summary)
            segment.size = 2 * summary.entries.nbytes
            start = int(starts[bucket])
            self._push(self.state.fresh.setdefault(start, []), [segment], roomy=start >= self._recent_since())
            touched.append(summary.scopes["id"])
        return np.unique(np.concatenate(touched))

    def by_span(self) -> tuple[list[Summary], dict[str, list[int]]]:
        """Summaries, and which of them add up to each span."""
        state = self.state
        return self._indexed(
            {name: state.totals[name] + _within(state.fresh, span) for name, span in state.spans.items()}
        )

    def by_bucket(self, now: int) -> tuple[list[Summary], dict[BucketRange, list[int]]]:
        """The same for each minute of the 1h window, and each hour of the 24h window."""
        buckets = [
            BucketRange(start, start + window.bucket, window.bucket)
            for window in (ONE_HOUR, ONE_DAY)
            for start in range(window.start(now), now + 1, window.bucket)
        ]
        return self._indexed(
            {at: self._ring(at.bucket).get(at.start, []) + _within(self.state.fresh, at) for at in buckets}
        )

    def _recent_since(self) -> int:
        span = self.state.spans.get(FIVE_MINUTES.name)
        return span.start if span else 0

    def _age(self, now: int) -> None:
        """A bucket keeps only counts once it has left its window, and goes after the window before."""
        for window in (ONE_HOUR, ONE_DAY):
            ring, (oldest, start) = self._ring(window.bucket), window.previous(now)
            for bucket, stack in list(ring.items()):
                if bucket < oldest:
                    del ring[bucket]
                elif bucket < start and len(self._pieces.summary(stack[0]).records):
                    ring[bucket] = [self._merge(stack, counts_only=True)]

    def _push(self, stack: Stack, new: Stack, counts_only: bool = False, roomy: bool = False) -> None:
        if new:
            new = list(new)
            while stack and stack[-1].size < max(TINY, GROWTH * sum(segment.size for segment in new)):
                new.insert(0, stack.pop())
            stack.append(self._merge(new, counts_only, roomy))

    def _merge(self, stack: Stack, counts_only: bool = False, roomy: bool = False) -> Segment:
        summaries = self._summaries(stack)
        counts_only = counts_only or not all(len(summary.records) for summary in summaries)
        size = replace(self._size, entries=ROOM * self._size.entries) if roomy else self._size
        guides = [] if roomy else self._guides()
        segment = self._pieces.spill(merge(summaries, size, counts_only, guides))
        for summary in (*summaries, *guides):
            summary.release()
        return segment

    def _guides(self) -> list[Summary]:
        """The last hour, and the latest fresh buckets."""
        latest = [self.state.fresh[bucket] for bucket in sorted(self.state.fresh)[-FRESH_GUIDES:]]
        stacks = [self.state.totals.get(ONE_HOUR.name, []), *latest]
        return self._summaries([segment for stack in stacks for segment in stack])

    def _ring(self, bucket: int) -> dict[int, Stack]:
        return self.state.minutes if bucket == MINUTE else self.state.hours

    def _summaries(self, stack: Stack) -> list[Summary]:
        return [self._pieces.summary(segment) for segment in stack]

    def _indexed(self, stacks: dict) -> tuple[list[Summary], dict]:
        segments = {id(segment): segment for stack in stacks.values() for segment in stack}
        index = {key: number for number, key in enumerate(segments)}
        which = {name: [index[id(segment)] for segment in stack] for name, stack in stacks.items()}
        return self._summaries(list(segments.values())), which


def _within(buckets: dict[int, Stack], span: BucketRange) -> Stack:
    return [segment for bucket in sorted(buckets) if span.holds(bucket) for segment in buckets[bucket]]


def _scope_ids(summaries: list[Summary]) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.uint64), *(one.scopes["id"] for one in summaries)]))
