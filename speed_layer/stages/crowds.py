"""Memoised unions of author sketches: each row's authors, shape and name, from the last refresh if it can.

A union costs far more than a count. It is made again when the row's count has changed. Where the summaries
are no longer exact, a count has to move by `TOLERANCE` first, which for a day's leaders takes minutes.
"""

from dataclasses import dataclass

import numpy as np

from upswell.core.live_pages import CORRECTIONS, PARTS
from upswell.core.scoring.shapes import shapes
from upswell.core.scoring.signals import SHAPE
from upswell.core.sketches.grouping import Grouping
from upswell.core.sketches.kernel import gather_runs
from upswell.core.sketches.records import Detail
from upswell.core.windows import WINDOWS

TOLERANCE = 0.02
CROWD = np.dtype(
    [
        ("key", "<u8"),  # the tag XOR its scope's id
        ("count", "<i8", len(PARTS)),  # when the union was made
        ("authors", "<i4", len(PARTS)),
        ("shape", "<f4", (len(WINDOWS), len(SHAPE))),
        ("name_size", "<u2", len(WINDOWS)),
    ],
    align=True,
)
Text = tuple[np.ndarray, np.ndarray]  # offsets and bytes


@dataclass(frozen=True)
class Crowds:
    rows: np.ndarray  # CROWD
    text: np.ndarray  # the names, row by row and window by window

    def names(self, window: int) -> Text:
        sizes = self.rows["name_size"].astype(np.int64)
        return gather_runs(self.text, _starts(sizes)[:, window], np.ascontiguousarray(sizes[:, window]))


def refreshed(
    last: Crowds,
    rows: Grouping,
    which: dict[str, list[int]],
    counts: np.ndarray,
    exact: np.ndarray,
    suspect: np.ndarray,
) -> Crowds:
    """`counts` and `exact` have a row for each part. A `suspect` row may have changed at the same count."""
    keys = rows.tags ^ rows.per_row(rows.scopes)
    known, places = _find(keys, last.rows["key"])
    crowds = last.rows.take(places) if len(last.rows) else np.zeros(len(keys), CROWD)
    crowds["key"] = keys
    sizes, texts = crowds["name_size"].astype(np.int64), [last.text]
    starts = _starts(last.rows["name_size"].astype(np.int64))[places] if len(last.rows) else sizes.copy()
    for part, name in enumerate(PARTS):
        moved = np.abs(counts[part] - crowds["count"][:, part])
        due = np.where(exact[part], (moved > 0) | suspect, moved > TOLERANCE * np.abs(counts[part]))
        due = np.flatnonzero(due | ~known)
        if not len(due):
            continue
        records = rows.take(due).records(which[name], Detail.SAMPLE if name in WINDOWS else Detail.COUNT)
        crowds["count"][due, part] = counts[part, due]
        crowds["authors"][due, part] = records.authors - (records.retracted if part == CORRECTIONS else 0)
        if name in WINDOWS:
            crowds["shape"][due, part] = shapes(*records.sample())
            offsets, text = records.text()
            starts[due, part], sizes[due, part] = sum(map(len, texts)) + offsets[:-1], np.diff(offsets)
            texts.append(text)
    crowds["name_size"] = sizes
    return Crowds(crowds, gather_runs(np.concatenate(texts), starts.ravel(), sizes.ravel())[1])


def _find(keys: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Marks the keys that are there, and gives their places."""
    if not len(among):
        return np.zeros(len(keys), np.bool_), np.zeros(len(keys), np.int64)
    theirs, ours = among.argsort(), keys.argsort()
    places = np.empty(len(keys), np.int64)
    places[ours] = theirs.take(among[theirs].searchsorted(keys[ours]), mode="clip")
    return among[places] == keys, places


def _starts(sizes: np.ndarray) -> np.ndarray:
    return sizes.cumsum().reshape(sizes.shape) - sizes
