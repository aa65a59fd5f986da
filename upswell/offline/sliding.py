"""Incremental sliding-window aggregation over uses in memory.

Counts are exact. Each use is added as it enters the window, and subtracted as it leaves.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from upswell.core.answer import Span
from upswell.core.candidates import Candidates
from upswell.core.events.tags import tag_keys
from upswell.core.scoring import scores as scoring
from upswell.core.scoring import signals
from upswell.core.scoring.ranking import COUNT_SORTS
from upswell.core.scoring.shapes import shapes
from upswell.core.windows import decay

ALL_TAGS = 1_000  # a window with more than this gives only those that can lead


@dataclass(frozen=True)
class Stop:
    """One position of the window. The candidates' shapes are blank until `Timeline.shapes` fills them."""

    span: Span
    candidates: Candidates
    numbers: np.ndarray  # of the candidates' tags
    uses: slice


class Timeline:
    """One scope's uses in order of time. Tags are numbered in order of key, and spellings within them."""

    def __init__(self, uses: pl.DataFrame) -> None:
        """Takes time, tag, spelling and author, sorted by time."""
        names = uses.select("tag", "spelling").unique("spelling")
        names = names.with_columns(key=tag_keys(names["spelling"])).sort("key", "tag", "spelling")
        first = names["tag"].is_first_distinct().to_numpy()
        self.spellings = names["spelling"].to_numpy()
        self.first_spelling = np.append(np.flatnonzero(first), len(first))
        self.tags = names["tag"].to_numpy()[first]
        numbered = names.select("spelling").with_row_index()
        joined = uses.select("spelling").join(numbered, "spelling", how="left", maintain_order="left")
        self.spelling = joined["index"].to_numpy().astype(np.intp)
        self.tag = (first.cumsum() - 1)[self.spelling]
        self.time = uses["time"].to_numpy()
        self.author = uses.select(signals.author_hash(pl.col("author"))).to_series().to_numpy()

        # Each use's neighbours among the uses of the same tag by the same author.
        pairs = uses["author"].to_numpy() * np.uint64(3) + uses["tag"].to_numpy()
        order = (
            pl.DataFrame({"pair": pairs})
            .with_row_index()
            .sort("pair", maintain_order=True)["index"]
            .to_numpy()
        )
        again = np.flatnonzero(np.diff(pairs[order]) == 0)
        self.before, self.after = np.full(len(pairs), -1), np.full(len(pairs), len(pairs))
        self.before[order[again + 1]], self.after[order[again]] = order[again], order[again + 1]

    def shapes(self, stop: Stop, traits: np.ndarray) -> np.ndarray:
        """From the same sample of authors as the speed layer takes. `traits` has a word for each use."""
        # Twice the sample's share of the hashes is sure to hold it, and leaves little to sort.
        limits = np.full(len(self.tags), -1, np.int64)
        limits[stop.numbers] = 2 * signals.SAMPLE * 2**32 // stop.candidates.authors
        rows = np.flatnonzero(self.author[stop.uses] <= limits[self.tag[stop.uses]]) + stop.uses.start
        keys = self.tag[rows] << 32 | self.author[rows]
        order = keys.argsort()
        keys = keys[order]
        distinct = np.flatnonzero(np.diff(keys, prepend=-1))
        words, tags = np.minimum.reduceat(traits[rows[order]], distinct), keys[distinct] >> 32
        sampled = np.arange(len(tags)) - tags.searchsorted(tags) < signals.SAMPLE
        offsets = np.append(tags[sampled].searchsorted(stop.numbers), sampled.sum())
        authors, posts = keys[distinct] & 0xFFFFFFFF, np.diff(distinct, append=len(keys))
        return shapes(offsets, words[sampled], authors[sampled], posts[sampled])


class Slider:
    """Moves forward only."""

    def __init__(self, line: Timeline, sort: str, k: int, min_authors: int) -> None:
        self._line, self._sort, self._k, self._min_authors = line, sort, k, min_authors
        self._counts, self._authors, self._previous = np.zeros((3, len(line.tags)), np.int64)
        self._spelled = np.zeros(len(line.spellings), np.int64)
        self._decayed = np.zeros(len(line.tags))
        self._now = self._oldest = self._start = self._end = 0

    def move(self, span: Span) -> Stop:
        line = self._line
        earlier = span.start - (span.window.length if span.window else 0)
        oldest, start, end = line.time.searchsorted([earlier, span.start, span.end + 1]).tolist()
        entering, leaving = slice(self._end, end), slice(self._start, start)
        np.add.at(self._authors, line.tag[entering][line.before[entering] < self._start], 1)
        np.add.at(self._authors, line.tag[leaving][line.after[leaving] >= end], -1)
        for uses, sign in ((entering, 1), (leaving, -1)):
            np.add.at(self._counts, line.tag[uses], sign)
            np.add.at(self._spelled, line.spelling[uses], sign)
        np.add.at(self._previous, line.tag[leaving], 1)
        np.add.at(self._previous, line.tag[self._oldest : oldest], -1)
        if self._sort == "decayed":
            self._decayed *= decay(span.end - self._now)
            for uses, sign in ((entering, 1), (leaving, -1)):
                np.add.at(self._decayed, line.tag[uses], sign * decay(span.end - line.time[uses]))
        self._now, self._oldest, self._start, self._end = span.end, oldest, start, end

        numbers, ceiling = self._contenders(np.flatnonzero(self._counts > 0))
        counts = self._counts[numbers]
        candidates = Candidates(
            tags=line.tags[numbers],
            names=self._names(numbers),
            low=counts,
            high=counts,
            authors=self._authors[numbers],
            previous=self._previous[numbers],
            decayed=np.maximum(self._decayed[numbers], 0),
            shape=np.zeros((len(numbers), len(signals.SHAPE)), np.float32),
            ceiling=ceiling,
            total=end - start,
        )
        return Stop(span, candidates, numbers, slice(start, end))

    def _contenders(self, used: np.ndarray) -> tuple[np.ndarray, int]:
        if len(used) <= ALL_TAGS:
            return used, 0
        counts, authors = self._counts[used], self._authors[used]
        measures = {
            "count": [counts],
            "authors": [authors],
            "decayed": [counts, self._decayed[used]],
        }.get(self._sort) or [counts, scoring.velocity(counts, self._previous[used])]
        chosen = np.zeros(len(used), bool) if self._sort in COUNT_SORTS else authors >= self._min_authors
        size = min(self._k + ALL_TAGS // 2, len(used))
        for measure in measures:
            least = np.partition(measure, -size)[-size]
            above = measure > least
            chosen |= above
            chosen[np.flatnonzero(measure == least)[: size - above.sum()]] = True
        return used[chosen], int(counts[~chosen].max(initial=0))

    def _names(self, numbers: np.ndarray) -> list[str]:
        best, ends = self._line.first_spelling[numbers], self._line.first_spelling[numbers + 1]
        for row in np.flatnonzero(self._spelled[best] * 2 < self._counts[numbers]).tolist():
            best[row] += self._spelled[best[row] : ends[row]].argmax()
        return self._line.spellings[best].tolist()
