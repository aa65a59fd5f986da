"""The live views as columnar pages: what a shard publishes, and what the API reads back.

Shards own disjoint tags, so a scope's counts are its shards' rows side by side. A *view* page has the tags
that can lead a list or have just changed, and is refreshed by every micro-batch. A *tail* page has all other
tags of the summaries, and all curves, as of the last minute's start. Scopes are dealt to pages by hash.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import numpy as np

from upswell.core.candidates import Candidates
from upswell.core.scoring.signals import SHAPE
from upswell.core.windows import HOUR, MINUTE, ONE_DAY, ONE_HOUR, WINDOWS, Window, decay

LIVE_FORMAT = 2
VIEW_BITS, TAIL_BITS = 8, 6  # of a scope's hash, that choose its pages
NO_TAIL, UNKNOWN_TAIL = 0, -1
# What each tag has figures for: the windows, the 24h window's two sides of batch's cutoff, and the signed
# changes before the cutoff that batch has not seen.
PARTS = (*WINDOWS, "before cutoff", "since cutoff", "corrections")
BEFORE_CUTOFF, SINCE_CUTOFF, CORRECTIONS = range(len(WINDOWS), len(PARTS))
# A curve's columns: the minutes of the 1h window, and then the hours of the 24h window.
MINUTES, HOURS = ONE_HOUR.length // MINUTE + 1, ONE_DAY.length // HOUR + 1


class Figures(msgspec.Struct):
    """One column for each tag."""

    tags: np.ndarray
    low: np.ndarray  # a row for each of `PARTS`, like the next three
    high: np.ndarray
    authors: np.ndarray
    decayed: np.ndarray
    previous: np.ndarray  # a row for each window, like the next
    shapes: np.ndarray  # with a last axis for `SHAPE`, which may be cut short

    def take(self, columns: slice | np.ndarray) -> "Figures":
        tags, *tables = msgspec.structs.astuple(self)
        return Figures(tags[columns], *(table[:, columns] for table in tables))


class Points(msgspec.Struct):
    """Sparse curves, in order of `rows`. A cell may have several points, which add up."""

    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray


class Page(msgspec.Struct):
    """One shard's tags of some scopes."""

    computed_at: int
    # One column for each scope:
    scopes: np.ndarray  # hashes of their names
    ids: np.ndarray  # a scope gets a new one whenever it is admitted
    offsets: np.ndarray  # of its tags, and one more for the end
    totals: np.ndarray  # a row for each of `PARTS`, like the next
    ceilings: np.ndarray  # the highest count of a tag that is not on this page
    gained: np.ndarray  # the most uses that such a tag has gained since the tail
    missed: np.ndarray  # the most uses that went uncounted before `admitted_at`
    admitted_at: np.ndarray
    has_authors: np.ndarray  # whether `author_rows` covers it
    # For its tags:
    figures: Figures
    name_sizes: np.ndarray  # a row for each window, in bytes of its `text`
    text: list[bytes]
    points: Points  # a tail's curves; in a view, the changes since the tail to any but the open buckets
    author_rows: np.ndarray  # with `author_hashes`: each (tag, author) pair since the cutoff, in order
    author_hashes: np.ndarray
    tail: int = NO_TAIL  # names the tail that a view goes with, or that this is. Its last bit is its slot.

    def find(self, scopes: np.ndarray, scope: int) -> int | None:
        """A scope's column, by `self.scopes` or by `self.ids`."""
        found = np.flatnonzero(scopes == np.uint64(scope))
        return int(found[0]) if len(found) else None

    def rows_of(self, column: int) -> np.ndarray:
        return np.arange(self.offsets[column], self.offsets[column + 1])

    def names(self, rows: np.ndarray) -> list[list[str]]:
        """For each window. A tag that it doesn't hold has an empty name."""
        ends = self.name_sizes.cumsum(axis=1, dtype=np.int64)[:, rows]
        starts = ends - self.name_sizes[:, rows]
        return [
            [text[start:end].decode() for start, end in zip(*edges, strict=True)]
            for text, *edges in zip(self.text, starts.tolist(), ends.tolist(), strict=True)
        ]

    def curve(self, row: int, window: Window, start: int, buckets: int) -> np.ndarray:
        """The row's counts in so many of the window's buckets from `start`."""
        kept, first, size = (ONE_DAY, MINUTES, HOURS) if window is ONE_DAY else (ONE_HOUR, 0, MINUTES)
        own = slice(*self.points.rows.searchsorted(np.array([row, row + 1], self.points.rows.dtype)))
        columns = self.points.columns[own].astype(np.int64) - first
        places = columns + (kept.start(self.computed_at) - start) // window.bucket
        inside = (columns >= 0) & (columns < size) & (places >= 0) & (places < buckets)
        return np.bincount(places[inside], self.points.counts[own][inside], buckets).astype(np.int64)


class View(msgspec.Struct):
    """One view page of all shards, which the driver writes as one value."""

    computed_at: int
    cutoff: int | None
    batch_version: int  # that the corrections are to; 0 for none
    pages: list[bytes]  # by shard: a packed `Page`, or nothing


@dataclass(frozen=True)
class LiveCounts:
    """One scope's tags from all shards. Every window has the same tags, also where their count is 0."""

    computed_at: int
    figures: Figures
    names: list[list[str]]
    totals: np.ndarray  # for each of `PARTS`, like the next
    ceilings: np.ndarray
    # Each (column, author) pair since the cutoff, where the scope is small.
    author_pairs: tuple[np.ndarray, np.ndarray] | None

    def candidates(self, window: Window) -> Candidates:
        part, figures = PARTS.index(window.name), self.figures
        return Candidates(
            tags=figures.tags,
            names=self.names[part],
            low=figures.low[part],
            high=figures.high[part],
            authors=figures.authors[part],
            previous=figures.previous[part],
            decayed=figures.decayed[part],
            shape=figures.shapes[part],
            ceiling=int(self.ceilings[part]),
            total=max(int(self.totals[part]), 0),
        )


def shard_of(tags: np.ndarray, shards: int) -> np.ndarray:
    """By the high bits, since hash tables go by the low ones."""
    return ((tags >> np.uint64(32)) * np.uint64(shards) >> np.uint64(32)).astype(np.uint16)


def page_of(scopes: np.ndarray, bits: int) -> np.ndarray:
    return (scopes >> np.uint64(64 - bits)).astype(np.int64)


def blank_figures(tags: np.ndarray, shape_columns: int = 0) -> Figures:
    low, high, authors = np.zeros((3, len(PARTS), len(tags)), np.int64)
    return Figures(
        *(tags, low, high, authors),
        decayed=np.zeros((len(PARTS), len(tags)), np.float32),
        previous=np.zeros((len(WINDOWS), len(tags)), np.int64),
        shapes=np.zeros((len(WINDOWS), len(tags), shape_columns), np.float32),
    )


def joined_figures(parts: Iterable[tuple[Figures, int]], now: int) -> Figures:
    """Side by side, at full width. Takes each with the time that its `decayed` is of."""
    parts = list(parts)
    whole = blank_figures(
        np.concatenate([np.empty(0, np.uint64), *(part.tags for part, _ in parts)]), len(SHAPE)
    )
    whole.decayed = whole.decayed.astype(np.float64)
    start = 0
    for part, computed_at in parts:
        own = slice(start, start := start + len(part.tags))
        for name in ("low", "high", "authors", "previous"):
            getattr(whole, name)[:, own] = getattr(part, name)
        whole.decayed[:, own] = part.decayed.astype(np.float64) * decay(now - computed_at)
        whole.shapes[:, own, : part.shapes.shape[2]] = part.shapes
    return whole
