"""Migration on read of format 1 live views, which are served while the stream rebuilds its state."""

import msgspec
import numpy as np

from upswell.core.candidates import Candidates
from upswell.core.hashing import hash_texts
from upswell.core.live_pages import (
    BEFORE_CUTOFF,
    PARTS,
    SINCE_CUTOFF,
    UNKNOWN_TAIL,
    Page,
    Points,
    blank_figures,
)
from upswell.core.views import LiveSeries
from upswell.core.windows import ONE_DAY, WINDOWS
from upswell.storage.cassandra.store import KeyValueTable, Store

SHAPE_COLUMNS = 3  # the later ones have another meaning now


class SinceCutoff(msgspec.Struct):
    """The part of the 24h window after batch's cutoff, for the tags of the 24h candidates."""

    cutoff: int
    low: np.ndarray
    high: np.ndarray
    authors: np.ndarray
    new_authors: np.ndarray  # those who didn't use the tag in the window before the cutoff
    decayed: np.ndarray
    ceiling: int
    total: int


class LiveView(msgspec.Struct):
    computed_at: int
    windows: dict[str, Candidates]
    since_cutoff: SinceCutoff | None


_VIEWS = KeyValueTable("live_views", "view", LiveView)  # key: view_key(generation, scope)
_SERIES = KeyValueTable("live_views", "series", LiveSeries)


def load_page(store: Store, key: str, scope: str) -> tuple[Page, int | None] | None:
    """The scope's page, and the cutoff that it was split at."""
    view = store.get(_VIEWS, key)
    if view is None:
        return None
    since = view.since_cutoff
    return as_page(scope, view, store.get(_SERIES, key)), since.cutoff if since else None


def drop_views(store: Store, keys: list[str]) -> None:
    addresses = [(key, "") for key in keys]
    store.delete(_VIEWS, addresses)
    store.delete(_SERIES, addresses)


def as_page(
    scope: str, view: LiveView, series: LiveSeries | None, shape_columns: int = SHAPE_COLUMNS
) -> Page:
    tags = np.unique(np.concatenate([window.tags for window in view.windows.values()]))
    figures, names = blank_figures(tags, shape_columns), np.full((len(WINDOWS), len(tags)), "", object)
    totals, ceilings = np.zeros((2, len(PARTS), 1), np.int64)

    def fill(part: int, rows: np.ndarray, counts: Candidates | SinceCutoff) -> None:
        figures.high[part], totals[part], ceilings[part] = counts.ceiling, counts.total, counts.ceiling
        for name in ("low", "high", "authors", "decayed"):
            getattr(figures, name)[part, rows] = getattr(counts, name)

    for part, window in enumerate(WINDOWS):
        found = view.windows[window]
        rows = tags.searchsorted(found.tags)
        fill(part, rows, found)
        figures.previous[part, rows], names[part, rows] = found.previous, found.names
        figures.shapes[part, rows] = found.shape[:, :shape_columns]
    if since := view.since_cutoff:
        day = view.windows[ONE_DAY.name]
        rows = tags.searchsorted(day.tags)
        fill(SINCE_CUTOFF, rows, since)
        figures.authors[BEFORE_CUTOFF, rows] = day.authors - since.new_authors

    encoded = [[name.encode() for name in window] for window in names]
    zero, hashes = np.zeros(1, np.int64), np.array(hash_texts([scope]), np.uint64)
    return Page(
        *(view.computed_at, hashes, hashes, np.array([0, len(tags)]), totals, ceilings, zero, zero, zero),
        has_authors=zero > 0,
        figures=figures,
        name_sizes=np.array([list(map(len, window)) for window in encoded], np.int64),
        text=[b"".join(window) for window in encoded],
        points=_points(tags, view.computed_at, series),
        author_rows=zero[:0],
        author_hashes=zero[:0].astype(np.uint32),
        tail=UNKNOWN_TAIL,
    )


def _points(tags: np.ndarray, computed_at: int, series: LiveSeries | None) -> Points:
    if series is None or series.computed_at // 60_000 != computed_at // 60_000:
        return Points(*np.zeros((3, 0), np.int64))
    known = np.flatnonzero(np.isin(series.tags, tags))
    known = known[series.tags[known].argsort()]
    curves = np.concatenate([series.minutes, series.hours], axis=1)[known].astype(np.int64)
    rows, columns = curves.nonzero()
    return Points(tags.searchsorted(series.tags[known])[rows], columns, curves[rows, columns])
