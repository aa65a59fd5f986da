"""Each tag's counts by minute and by hour, as sparse points."""

import numpy as np

from upswell.core.live_pages import HOURS, MINUTES, Points
from upswell.core.sketches.grouping import Grouping, group
from upswell.core.sketches.kernel import kernel
from upswell.core.sketches.summary import Summary, keys_only
from upswell.core.sketches.uses import Places, Uses
from upswell.core.windows import HOUR, MINUTE, ONE_DAY, ONE_HOUR, floor

# A use that is not of the open minute. `key` is its tag XOR its scope's id.
LATE_USE = np.dtype([("key", "<u8"), ("time", "<i8"), ("count", "<i8")])


def base_points(rows: Grouping, buckets: list[tuple[Summary, list[int]]]) -> Points:
    """Takes each summary with the columns that it counts in."""
    first, last = rows.scopes[0], rows.scopes[-1]
    summaries = [summary.between(first, last) for summary, _ in buckets]
    grouping = group([keys_only(rows.per_row(rows.scopes), rows.tags), *summaries], rows.scopes, opening=1)
    counts = np.zeros((len(rows.tags), MINUTES + HOURS), np.int32)
    for part, (_, columns) in zip(grouping.parts[1:], buckets, strict=True):
        for column in columns:
            _add_column(part.summary.entries, part.rows, column, counts)
    size = np.count_nonzero(counts) + 1
    points = np.empty(size, np.int32), np.empty(size, np.uint8), np.empty(size, np.int32)
    _list_cells(counts, *points)
    return Points(*(values[:-1] for values in points))


def late_uses(uses: Uses, places: Places, now: int) -> np.ndarray:
    """`LATE_USE` rows, one for each scope of each use."""
    late = np.flatnonzero((uses.times < floor(now, MINUTE)) & (uses.times >= ONE_DAY.start(now)))
    starts, sizes = places.offsets[uses.places[late]], np.diff(places.offsets)[uses.places[late]]
    rows = np.repeat(late, sizes)
    members = places.members[np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(len(rows))]
    found = np.empty(len(rows), LATE_USE)
    found["key"] = uses.tags[rows] ^ places.scopes[members]
    found["time"], found["count"] = uses.times[rows], uses.counts[rows]
    return found


def late_points(rows: Grouping, late: np.ndarray, now: int) -> Points:
    """Takes `late` in order of key."""
    keys = rows.tags ^ rows.per_row(rows.scopes)
    order, late_keys = keys.argsort(), np.ascontiguousarray(late["key"])
    starts, ends = np.empty((2, len(keys)), np.int64)
    starts[order], ends[order] = (late_keys.searchsorted(keys[order], side) for side in ("left", "right"))
    sizes = ends - starts
    owners = np.repeat(np.arange(len(keys), dtype=np.int32), sizes)
    own = late[np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(len(owners))]
    minutes, hours = (own["time"] - ONE_HOUR.start(now)) // MINUTE, (own["time"] - ONE_DAY.start(now)) // HOUR
    columns = np.stack([minutes, MINUTES + hours], axis=1).ravel()
    inside = columns >= 0
    counts = own["count"].astype(np.int32)
    return Points(owners.repeat(2)[inside], columns[inside].astype(np.uint8), counts.repeat(2)[inside])


@kernel
def _add_column(entries: np.ndarray, rows: np.ndarray, column: int, counts: np.ndarray) -> None:
    for index, row in enumerate(rows):
        if row >= 0:
            counts[row, column] += entries[index]["low"]


@kernel
def _list_cells(counts: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """The outputs have room for one more than the cells that aren't 0."""
    size = 0
    for row in range(counts.shape[0]):
        for column in range(counts.shape[1]):
            rows[size], columns[size], values[size] = row, column, counts[row, column]
            size += counts[row, column] != 0
