"""Materialises rows of a shard's summaries as live pages. A page's ceilings bound every tag that it omits."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from speed_layer.stages.candidates import Sums
from speed_layer.state.windows import BEFORE, SINCE, previous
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
from upswell.core.scoring.shapes import shapes
from upswell.core.scoring.signals import SAMPLE, SHAPE
from upswell.core.sketches.grouping import Grouping
from upswell.core.sketches.kernel import offsets_of
from upswell.core.sketches.records import Detail, Records
from upswell.core.windows import ONE_DAY, WINDOWS

# A scope with this few pairs of a tag and an author since the cutoff hands them over, for an exact union.
AUTHOR_PAIRS = 1_024
DAY = PARTS.index(ONE_DAY.name)


@dataclass(frozen=True)
class Rows:
    """Some scopes' chosen tags, before they are cut into pages."""

    grouping: Grouping
    figures: Figures
    totals: np.ndarray
    ceilings: np.ndarray
    names: list[tuple[np.ndarray, np.ndarray]]  # by window: offsets and bytes
    has_authors: np.ndarray
    author_rows: np.ndarray
    author_hashes: np.ndarray


def describe(totals: Sums, chosen: np.ndarray, *, ranked: bool) -> Rows:
    """Only rows that will be `ranked` get what scores need: shapes, decayed and previous counts."""
    rows = np.flatnonzero(chosen)
    grouping, which = totals.grouping.take(rows), totals.which
    figures = blank_figures(grouping.tags, len(SHAPE) * ranked)
    records: dict[int, Records] = {}
    for part, name in enumerate(PARTS):
        if not which[name] and name not in WINDOWS:
            continue
        sums = totals.sums[name].take(rows)
        figures.low[part], figures.high[part] = sums["low"], sums["high"] + grouping.unseen(which[name])
        if ranked:
            figures.decayed[part] = sums["decayed"]
        # With nothing before the cutoff, the time since it is the whole window.
        if name == SINCE and not which[BEFORE]:
            records[part] = records[DAY]
        else:
            sampled = ranked and name in (*WINDOWS, SINCE)
            records[part] = grouping.records(which[name], Detail.SAMPLE if sampled else Detail.COUNT)
        figures.authors[part] = records[part].authors - (
            records[part].retracted if part == CORRECTIONS else 0
        )
        if ranked and name in WINDOWS:
            figures.previous[part] = totals.sums[previous(name)]["low"][rows].clip(0)
            figures.shapes[part] = shapes(*records[part].sample())
    _make_consistent(figures)
    ceilings = [totals.grouping.ceilings(which[name], totals.sums[name], chosen) for name in PARTS]
    return Rows(
        grouping,
        _narrowed(figures),
        np.array([grouping.totals(which[name]) for name in PARTS]),
        np.array(ceilings),
        [records[part].text() for part in range(len(WINDOWS))],
        *_author_pairs(grouping, records.get(SINCE_CUTOFF), ranked and bool(which[BEFORE] or which[SINCE])),
    )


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


def _author_pairs(
    grouping: Grouping, since: Records | None, wanted: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which scopes are small, and the row and the hash of each of their authors since the cutoff."""
    if since is None or not wanted:
        return np.full(len(grouping.scopes), since is None), np.empty(0, np.int64), np.empty(0, np.uint32)
    too_many = np.where(since.authors > SAMPLE, AUTHOR_PAIRS + 1, since.authors)
    small = np.diff(offsets_of(too_many)[grouping.offsets]) <= AUTHOR_PAIRS
    rows = np.flatnonzero(grouping.per_row(small))
    offsets, _, hashes, _ = since.take(rows).sample()
    return small, np.repeat(rows, np.diff(offsets)), hashes
