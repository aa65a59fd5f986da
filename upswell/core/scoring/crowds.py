"""Estimates of each tag's whole crowd from its sample, and MinHash overlap between tags' crowds.

The first `few` sampled authors of any kind stand only for themselves. So however they chose their ids,
`few` accounts move no estimate by more than their number.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from upswell.core.candidates import Candidates
from upswell.core.scoring.signals import MANY_POSTS, SAMPLE, SHAPE, SIGNATURE

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Crowds:
    """Each array has a row for each candidate."""

    candidates: Candidates
    min_authors: int

    @property
    def few(self) -> int:
        return self.min_authors - 1

    def column(self, name: str) -> np.ndarray:
        return self._shape[:, SHAPE.index(name)].astype(float)

    def count(self, name: str) -> np.ndarray:
        """The authors that one of the shares in `SHAPE` stands for."""
        return self.scaled(self.column(name) * self._sampled)

    def scaled(self, found: np.ndarray, sampled: np.ndarray | None = None) -> np.ndarray:
        """From a number of authors in the sample to their number in the crowd."""
        sampled = self._sampled if sampled is None else sampled
        step = np.maximum(self.candidates.authors - self.few, 1) / np.maximum(sampled - self.few, 1)
        return (np.minimum(found, self.few) + np.maximum(found - self.few, 0) * step).round(3)

    @cached_property
    def voters(self) -> np.ndarray:
        """Authors, less those with a `userWeight` of 0, and with a share for a post of many tags."""
        return self.candidates.authors - self.count("voteless")

    @cached_property
    def votes(self) -> np.ndarray:
        return self.candidates.authors * (1 - self.column("discount"))

    @cached_property
    def flood(self) -> np.ndarray:
        """The posts past each author's `MANY_POSTS`. It finds a flooder who is not in the sample, too."""
        tags, known = self.candidates, self.marks[:, 0] > 0
        return np.maximum(
            tags.low - tags.authors * np.where(known, 1 + self.column("repeats"), MANY_POSTS), 0
        )

    @cached_property
    def marks(self) -> np.ndarray:
        """Each crowd's signature, filled up with zeros."""
        return self._shape[:, -SIGNATURE:].astype(np.int32)

    def people(self, rows: np.ndarray) -> np.ndarray:
        """The distinct marks of these rows: a sample of their accounts in which each counts once."""
        marks = np.unique(self.marks[rows])
        return marks[marks > 0]

    def perhaps_few(self, rows: np.ndarray) -> np.ndarray:
        """For each of these rows, how many of its authors may be `few` accounts that are on several."""
        marks = self.marks[rows]
        _, place, uses = np.unique(marks, return_inverse=True, return_counts=True)
        alone = (marks > 0) & (uses[place].reshape(marks.shape) == 1)
        return np.minimum(self.candidates.authors[rows] - alone.sum(1), self.few)

    def together(self, among: np.ndarray, tags: int) -> np.ndarray:
        """The most authors that each marked row shares with `tags` of the marked rows, itself included."""
        shared, rows = np.zeros(len(among)), np.flatnonzero(among)
        if len(rows) < tags:
            return shared
        accounts, place, uses = np.unique(self.marks[rows], return_inverse=True, return_counts=True)
        busy = (accounts > 0) & (uses >= tags)
        numbers = np.where(busy, busy.cumsum(), 0)[place].reshape(len(rows), SIGNATURE)
        pairs = (numbers > 0).sum(1) > 1
        if pairs.sum() < tags:
            return shared
        rows, numbers = rows[pairs], numbers[pairs]
        holds = np.zeros((busy.sum() + 1, len(rows)), np.uint8)
        holds[numbers, np.arange(len(rows))[:, None]] = numbers > 0
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            overlaps = holds[numbers[part]].sum(1, dtype=np.uint8)
            shared[rows[part]] = np.partition(overlaps, -tags, axis=1)[:, -tags]
        whole = self.marks[:, -1] == 0  # the signature has all the voters
        return self.scaled(shared, np.where(whole, self.candidates.authors, SIGNATURE))

    @cached_property
    def _shape(self) -> np.ndarray:
        """An older view has fewer columns, and zeros say that nothing is known."""
        shape = self.candidates.shape
        return np.pad(shape, ((0, 0), (0, lacking))) if (lacking := len(SHAPE) - shape.shape[1]) else shape

    @cached_property
    def _sampled(self) -> np.ndarray:
        return np.minimum(self.candidates.authors, SAMPLE)
