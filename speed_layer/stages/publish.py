"""Materialises rows of a shard's summaries as live pages. A page's ceilings bound every tag that it omits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from speed_layer.stages.candidates import Sums
from speed_layer.stages.crowds import Crowds, Text, refreshed
from speed_layer.state.windows import SINCE, previous
from upswell.core.live_pages import (
    BEFORE_CUTOFF,
    CORRECTIONS,
    PARTS,
    SINCE_CUTOFF,
    Figures,
    Page,
    Points,
    blank_figures,
    page_of,
)
from upswell.core.scoring.signals import SAMPLE
from upswell.core.sketches.grouping import Grouping
from upswell.core.sketches.kernel import offsets_of
from upswell.core.sketches.records import Detail
from upswell.core.windows import WINDOWS

# A scope with this few pairs of a tag and an author since the cutoff hands them over, for an exact union.
AUTHOR_PAIRS = 1_024
AuthorPairs = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Rows:
    """Some scopes' chosen tags, before they are cut into pages."""

    grouping: Grouping
    figures: Figures
    totals: np.ndarray
    ceilings: np.ndarray
    names: list[Text]  # by window
    has_authors: np.ndarray
    author_rows: np.ndarray
    author_hashes: np.ndarray


def view_rows(totals: Sums, chosen: np.ndarray, last: Crowds, suspect: np.ndarray) -> tuple[Rows, Crowds]:
    """With what scores need: shapes, and decayed and previous counts. Also returns the next `last`."""
    rows = np.flatnonzero(chosen)
    grouping, figures = _counted(totals, rows)
    which = totals.which
    exact = [
        sum((grouping.parts[part].ceilings for part in which[name]), grouping.totals([])) == 0
        for name in PARTS
    ]
    crowds = refreshed(
        last, grouping, which, figures.low, np.array([*map(grouping.per_row, exact)]), suspect[rows]
    )
    figures.authors[:], figures.shapes = crowds.rows["authors"].T, crowds.rows["shape"].swapaxes(0, 1)
    for part, name in enumerate(PARTS):
        figures.decayed[part] = totals.sums[name]["decayed"][rows]
        if name in WINDOWS:
            figures.previous[part] = totals.sums[previous(name)]["low"][rows].clip(0)
    names = [crowds.names(window) for window in range(len(WINDOWS))]
    pairs = _author_pairs(grouping, which[SINCE], figures.authors[SINCE_CUTOFF])
    return _finished(totals, chosen, grouping, figures, names, pairs), crowds


def tail_rows(totals: Sums, chosen: np.ndarray) -> Rows:
    grouping, figures = _counted(totals, np.flatnonzero(chosen))
    unions = cache(lambda parts: grouping.records(parts, Detail.COUNT))  # parts may have the same summaries
    names = []
    for part, name in enumerate(PARTS):
        if totals.which[name] or name in WINDOWS:
            records = unions(tuple(totals.which[name]))
            figures.authors[part] = records.authors - (records.retracted if part == CORRECTIONS else 0)
            names += [records.text()] if name in WINDOWS else []
    pairs = np.zeros(len(grouping.scopes), np.bool_), np.empty(0, np.int64), np.empty(0, np.uint32)
    return _finished(totals, chosen, grouping, figures, names, pairs)


def pages(
    rows: Rows, points: Points, scopes: np.ndarray, gained: np.ndarray, bits: int, now: int
) -> Iterator[tuple[int, Page]]:
    """Takes the scope table's row for each scope of `rows`."""
    numbers, offsets = page_of(scopes["id"], bits), rows.grouping.offsets
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))
    name_sizes = np.array([np.diff(edges) for edges, _ in rows.names], np.uint16)
    point_edges = points.rows.searchsorted(offsets[firsts].astype(points.rows.dtype)).tolist()
    author_edges = rows.author_rows.searchsorted(offsets[firsts]).tolist()
    for index, (first, end) in enumerate(pairwise(firsts.tolist())):
        own, (start, stop) = slice(first, end), offsets[[first, end]].tolist()
        curves, pairs = slice(*point_edges[index : index + 2]), slice(*author_edges[index : index + 2])
        page = Page(
            computed_at=now,
            scopes=scopes["hash"][own],
            ids=scopes["id"][own],
            offsets=offsets[first : end + 1] - start,
            totals=rows.totals[:, own],
            ceilings=rows.ceilings[:, own],
            gained=gained[own],
            missed=scopes["missed"][own],
            admitted_at=scopes["admitted_at"][own],
            has_authors=rows.has_authors[own],
            figures=rows.figures.take(slice(start, stop)),
            name_sizes=name_sizes[:, start:stop],
            text=[text[edges[start] : edges[stop]].tobytes() for edges, text in rows.names],
            points=Points(points.rows[curves] - start, points.columns[curves], points.counts[curves]),
            author_rows=rows.author_rows[pairs] - start,
            author_hashes=rows.author_hashes[pairs],
        )
        yield int(numbers[first]), page


def _counted(totals: Sums, rows: np.ndarray) -> tuple[Grouping, Figures]:
    grouping = totals.grouping.take(rows)
    figures = blank_figures(grouping.tags)
    for part, name in enumerate(PARTS):
        if parts := totals.which[name]:
            figures.low[part] = totals.sums[name]["low"][rows]
            figures.high[part] = totals.sums[name]["high"][rows] + grouping.unseen(parts)
    return grouping, figures


def _finished(
    totals: Sums,
    chosen: np.ndarray,
    grouping: Grouping,
    figures: Figures,
    names: list[Text],
    pairs: AuthorPairs,
) -> Rows:
    _make_consistent(figures)
    ceilings = np.array(
        [totals.grouping.ceilings(totals.which[name], totals.sums[name], chosen) for name in PARTS]
    )
    by_scope = np.array([grouping.totals(totals.which[name]) for name in PARTS])
    return Rows(grouping, _narrowed(figures), by_scope, ceilings, names, *pairs)


def _make_consistent(figures: Figures) -> None:
    """No count is negative, and no window shows less than a shorter one, which drops other tags than it."""
    low, high, authors = (table[:CORRECTIONS] for table in (figures.low, figures.high, figures.authors))
    low.clip(0, None, out=low)
    np.minimum(authors, low, out=authors)
    authors[(low > 0) & (authors == 0)] = 1
    for longer in range(1, len(WINDOWS)):
        for table in (low, authors):
            np.maximum(table[longer], table[longer - 1], out=table[longer])
    np.maximum(high, low, out=high)
    figures.decayed[:BEFORE_CUTOFF].clip(0, None, out=figures.decayed[:BEFORE_CUTOFF])


def _narrowed(figures: Figures) -> Figures:
    for name in ("low", "high", "authors", "previous"):
        if np.abs(table := getattr(figures, name)).max(initial=0) < 2**31:
            setattr(figures, name, table.astype(np.int32))
    return figures


def _author_pairs(grouping: Grouping, since: list[int], authors: np.ndarray) -> AuthorPairs:
    """Which scopes are small, and the row and the hash of each of their authors since the cutoff."""
    too_many = np.where(authors > SAMPLE, AUTHOR_PAIRS + 1, authors)
    small = np.diff(offsets_of(too_many)[grouping.offsets]) <= AUTHOR_PAIRS
    rows = np.flatnonzero(grouping.per_row(small) & (authors > 0))
    offsets, _, hashes, _ = grouping.take(rows).records(since, Detail.SAMPLE).sample()
    return small, np.repeat(rows, np.diff(offsets)), hashes
