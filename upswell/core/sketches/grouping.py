"""A hash join of several summaries on (scope, tag), so that any subset of them can be summed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from upswell.core.sketches import count_min
from upswell.core.sketches.kernel import kernel, offsets_of
from upswell.core.sketches.records import Detail, Records, unite_records
from upswell.core.sketches.summary import ENTRY, SCOPE, Summary
from upswell.core.windows import decay

# `high` sums only the entries that a tag has. `excess` is what they hold above their summaries' ceilings,
# which is the tag's Misra-Gries counter. `authors` counts an author once per summary.
SUMS = np.dtype([("low", "i8"), ("high", "i8"), ("excess", "i8"), ("authors", "f4"), ("decayed", "f4")])


@dataclass(frozen=True)
class Part:
    summary: Summary
    rows: np.ndarray  # the row of each of its entries, or -1
    ceilings: np.ndarray  # by the grouping's scopes, like totals
    totals: np.ndarray
    opened: bool  # whether all of its tags got rows


@dataclass(frozen=True)
class Grouping:
    """A row for each tag of each scope. Methods take the indexes of the summaries to add up."""

    scopes: np.ndarray  # ids, ascending
    offsets: np.ndarray  # each scope's rows
    tags: np.ndarray
    parts: list[Part]

    def take(self, rows: np.ndarray) -> "Grouping":
        """The rows may be in any order within their scopes."""
        moved = np.full(len(self.tags) + 1, -1, np.int32)
        moved[rows] = np.arange(len(rows))
        parts = [replace(part, rows=moved.take(part.rows)) for part in self.parts]
        return Grouping(self.scopes, np.searchsorted(rows, self.offsets), self.tags[rows], parts)

    def per_row(self, by_scope: np.ndarray) -> np.ndarray:
        return np.repeat(by_scope, np.diff(self.offsets))

    def sums(self, which: Iterable[int], now: int) -> np.ndarray:
        sums = np.zeros(len(self.tags), SUMS)
        for part in map(self.parts.__getitem__, which):
            summary = part.summary
            _add(summary.scopes, summary.entries, part.rows, decay(now - summary.landmark), sums)
        return sums

    def counts(self, which: Iterable[int]) -> np.ndarray:
        """The `low` of `sums`, at a fraction of its cost."""
        counts = np.zeros(len(self.tags), np.int64)
        for part in map(self.parts.__getitem__, which):
            _add_counts(part.summary.entries, part.rows, counts)
        return counts

    def present(self, which: Iterable[int]) -> np.ndarray:
        """Marks the rows that have an entry in any of these summaries."""
        present = np.zeros(len(self.tags) + 1, np.bool_)
        for index in which:
            present[self.parts[index].rows] = True
        return present[:-1]

    def retracted(self, which: Iterable[int]) -> np.ndarray:
        """Marks the rows whose entry in any of these summaries has lost as much as it gained, or more."""
        marks = np.zeros(len(self.tags) + 1, np.bool_)
        for part in map(self.parts.__getitem__, which):
            marks[part.rows[part.summary.entries["low"] <= 0]] = True
        return marks[:-1]

    def totals(self, which: Iterable[int]) -> np.ndarray:
        return sum((self.parts[index].totals for index in which), np.zeros(len(self.scopes), np.int64))

    def ceilings(self, which: Iterable[int], sums: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Per scope, the most that a tag can have which is in none of the rows that are kept."""
        ceilings = np.zeros(len(self.scopes), np.int64)
        _most_left_out(self.offsets, sums, kept, ceilings)
        parts, unlisted = [self.parts[index] for index in which], np.zeros(len(self.scopes), np.int64)
        for part in parts:
            if not part.opened:
                _add_most_unlisted(
                    self.scopes, part.summary.scopes, part.summary.entries, part.rows, unlisted
                )
        return sum((part.ceilings for part in parts), np.maximum(ceilings, unlisted))

    def unseen(self, which: Iterable[int]) -> np.ndarray:
        """Per row, the most uses that the summaries which have no entry for it can have dropped."""
        unseen = np.zeros(len(self.tags), np.int64)
        for index in which:
            if len(sketch := (part := self.parts[index]).summary.dropped):
                present = self.present([index])
                _add_unseen(self.scopes, self.offsets, self.tags, present, part.ceilings, sketch, unseen)
        return unseen

    def records(self, which: Iterable[int], detail: Detail) -> Records:
        parts = [self.parts[index] for index in which]
        sizes = np.zeros(len(self.tags), np.int64)
        for part in parts:
            _count_rows(part.rows, sizes)
        offsets = offsets_of(sizes)
        addresses, ends, room = np.empty(offsets[-1], np.int64), offsets[:-1].copy(), 0
        for part in parts:
            entries, words = part.summary.entries, part.summary.records
            if part.summary.counts_only:
                raise ValueError("This summary keeps counts only")
            _deal_addresses(entries, part.rows, words.ctypes.data, ends, addresses)
            room += len(words) * part.summary.sharing
            part.summary.release()
        return unite_records(offsets, addresses, room, detail, [part.summary.release for part in parts])


def group(summaries: list[Summary], scopes: np.ndarray | None = None, opening: int | None = None) -> Grouping:
    """Keeps to `scopes` (ascending), if given. Only the first `opening` summaries' tags get rows."""
    opening = len(summaries) if opening is None else opening
    runs = np.concatenate([np.empty(0, SCOPE), *(summary.scopes for summary in summaries)])
    owners = np.repeat(np.arange(len(summaries)), [len(summary.scopes) for summary in summaries])
    firsts = offsets_of(np.array([len(summary.entries) for summary in summaries], np.int64))
    scopes = np.unique(runs["id"]) if scopes is None else scopes
    wanted = np.flatnonzero(np.isin(runs["id"], scopes))
    order = wanted[np.argsort(runs["id"][wanted], kind="stable")]
    runs, owners = runs[order], owners[order]
    places = np.searchsorted(scopes, runs["id"])

    ceilings, totals = np.zeros((2, len(summaries), len(scopes)), np.int64)
    ceilings[owners, places], totals[owners, places] = runs["ceiling"], runs["total"]
    sizes = np.bincount(places, (runs["stop"] - runs["start"]) * (owners < opening), len(scopes)).astype(
        np.int64
    )

    given = np.concatenate([np.empty(0, ENTRY["tag"]), *(summary.entries["tag"] for summary in summaries)])
    rows, tags = np.full(len(given), -1, np.int32), np.empty(sizes.sum(), np.uint64)
    offsets = np.zeros(len(scopes) + 1, np.int64)
    _assign_rows(
        given,
        np.searchsorted(places, np.arange(len(scopes) + 1)),
        np.stack([runs["start"], runs["stop"]], axis=1) + firsts[owners, None],
        firsts[opening],
        sizes,
        np.empty(8 * sizes.max(initial=1), np.int32),
        rows,
        tags,
        offsets,
    )
    parts = [
        Part(
            summary, rows[firsts[index] : firsts[index + 1]], ceilings[index], totals[index], index < opening
        )
        for index, summary in enumerate(summaries)
    ]
    return Grouping(scopes, offsets, tags[: offsets[-1]], parts)


@kernel
def _assign_rows(
    given: np.ndarray,
    scope_runs: np.ndarray,
    runs: np.ndarray,
    open_until: int,
    sizes: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    tags: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """One scope at a time, so that its hash table stays in the processor's cache."""
    count = 0
    for scope in range(len(sizes)):
        slots = 2
        while slots < (2 if open_until == len(given) else 4) * sizes[scope]:  # a miss needs an emptier table
            slots *= 2
        table[:slots] = -1
        for run in range(scope_runs[scope], scope_runs[scope + 1]):
            for entry in range(runs[run, 0], runs[run, 1]):
                tag = given[entry]
                slot = np.int64(tag) & (slots - 1)
                while table[slot] >= 0 and tags[table[slot]] != tag:
                    slot = (slot + 1) & (slots - 1)
                if table[slot] < 0 and entry < open_until:
                    table[slot], tags[count] = count, tag
                    count += 1
                rows[entry] = table[slot]
        offsets[scope + 1] = count


@kernel
def _add(scopes: np.ndarray, entries: np.ndarray, rows: np.ndarray, faded: float, sums: np.ndarray) -> None:
    for scope in scopes:
        for index in range(scope["start"], scope["stop"]):
            if rows[index] >= 0:
                entry, row = entries[index], sums[rows[index]]
                row["low"] += entry["low"]
                row["high"] += entry["high"]
                row["excess"] += entry["high"] - scope["ceiling"]
                row["authors"] += entry["authors"]
                row["decayed"] += entry["decayed"] * faded


@kernel
def _add_counts(entries: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> None:
    for index, row in enumerate(rows):
        if row >= 0:
            counts[row] += entries[index]["low"]


@kernel
def _most_left_out(offsets: np.ndarray, sums: np.ndarray, kept: np.ndarray, most: np.ndarray) -> None:
    for scope in range(len(most)):
        for row in range(offsets[scope], offsets[scope + 1]):
            most[scope] = max(most[scope], 0 if kept[row] else sums[row]["excess"])


@kernel
def _add_most_unlisted(
    ids: np.ndarray, scopes: np.ndarray, entries: np.ndarray, rows: np.ndarray, most: np.ndarray
) -> None:
    place = 0
    for scope in scopes:
        while place < len(ids) and ids[place] < scope["id"]:
            place += 1
        if place < len(ids) and ids[place] == scope["id"]:
            highest = scope["ceiling"]
            for index in range(scope["start"], scope["stop"]):
                highest = max(highest, entries[index]["high"] if rows[index] < 0 else 0)
            most[place] += highest - scope["ceiling"]


@kernel
def _add_unseen(
    scopes: np.ndarray,
    offsets: np.ndarray,
    tags: np.ndarray,
    present: np.ndarray,
    ceilings: np.ndarray,
    sketch: np.ndarray,
    unseen: np.ndarray,
) -> None:
    for scope in range(len(scopes)):
        if ceilings[scope]:
            for row in range(offsets[scope], offsets[scope + 1]):
                if not present[row]:
                    unseen[row] += count_min.bound(sketch, scopes[scope], tags[row], ceilings[scope])


@kernel
def _count_rows(rows: np.ndarray, sizes: np.ndarray) -> None:
    for row in rows:
        if row >= 0:
            sizes[row] += 1


@kernel
def _deal_addresses(
    entries: np.ndarray, rows: np.ndarray, base: int, ends: np.ndarray, addresses: np.ndarray
) -> None:
    for index, row in enumerate(rows):
        if row >= 0:
            addresses[ends[row]] = base + 4 * entries[index]["at"]
            ends[row] += 1
