"""Top-K selection over one window's candidates, with moderation applied.

The order is total: by score as it is shown, and then by the tag's key.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from upswell.core.answer import Entry, Span
from upswell.core.candidates import Candidates
from upswell.core.events.tags import tag_key
from upswell.core.moderation.rules import Rules
from upswell.core.scoring import scores as scoring
from upswell.core.scoring.baselines import Baseline
from upswell.core.scoring.holds import Hold, unnatural

COUNT_SORTS = ("count", "authors")  # these stay true under a hold; the other sorts are lists of trends
UNDER_REVIEW = "Every new trend waits for review."


@dataclass(frozen=True)
class Policy:
    rules: Rules = field(default_factory=Rules)
    min_authors: int = 5
    review_all: bool = False
    searches: bool = False  # whether the tags are search queries, which are private until many share them


@dataclass(frozen=True)
class Ranker:
    """One window of one scope, judged. Each part is worked out when first asked for."""

    candidates: Candidates
    span: Span
    baseline: Baseline | None = None
    policy: Policy = field(default_factory=Policy)

    def rank(self, sort: str, k: int) -> list[Entry]:
        scores, tags = self.scores(sort), self.candidates
        rows = self.leaders(sort, k)
        expected = self.expected
        usual = None if expected is None else expected.mean if sort == "zscore" else expected.posts
        columns = [column[rows].tolist() for column in (tags.tags, tags.low, tags.high, tags.authors, scores)]
        return [
            Entry(
                rank=place,
                hashtag=tags.names[row],
                count=low,
                count_bounds=(low - tags.overlaps.get(tag, 0), high),
                authors=authors,
                expected=None if usual is None else round(float(usual[row]), 2),
                score=score,
            )
            for place, (row, tag, low, high, authors, score) in enumerate(zip(rows, *columns, strict=True), 1)
        ]

    def leaders(self, sort: str, k: int) -> list[int]:
        """The rows of the k best. Only those that reach the k-th score are sorted."""
        listed = ~(self.removed if sort in COUNT_SORTS else self._withheld) & (self.candidates.high > 0)
        scores = self.scores(sort)
        rows = np.flatnonzero(listed & self.trends if sort == "trending" else listed)
        if len(rows) > k:
            rows = rows[scores[rows] >= np.partition(scores[rows], -k)[-k]]
        keys = (tag_key(self.candidates.names[row]) for row in rows.tolist())
        return [
            row for *_, row in sorted(zip((-scores[rows]).tolist(), keys, rows.tolist(), strict=True))[:k]
        ]

    def scores(self, sort: str) -> np.ndarray:
        """Rounded as they are shown, so that scores that look equal are a tie."""
        tags = self.candidates
        match sort:
            case "count":
                return tags.low
            case "authors":
                return tags.authors
            case "zscore":
                scores = scoring.zscore(tags, self.expected)
            case "velocity":
                scores = scoring.velocity(tags.low, tags.previous)
            case "decayed":
                return tags.decayed.round(6)
            case _:
                scores = self.surprise * self.vote
        return scores.round(3)

    def held(self) -> list[Hold]:
        """The tags that wait for a moderator, highest score first."""
        tags, scores = self.candidates, self.scores("trending")
        holds = [
            Hold(
                int(tags.tags[row]),
                tags.names[row],
                int(tags.low[row]),
                int(tags.authors[row]),
                float(scores[row]),
                why,
            )
            for row, why in self._holds.items()
        ]
        return sorted(holds, key=lambda hold: (-hold.score, tag_key(hold.hashtag)))

    @cached_property
    def hidden(self) -> frozenset[int]:
        """The candidates that no list of trends, suggestion or tag's page may show."""
        return frozenset(self.candidates.tags[self._withheld].tolist())

    @cached_property
    def concealed(self) -> frozenset[int]:
        """The candidates whose page must look unused: blocked tags, and searches by too few people."""
        return frozenset(self.candidates.tags[self.removed].tolist())

    @cached_property
    def expected(self) -> scoring.Expectation | None:
        return scoring.expect(self.candidates, self.span, self.baseline)

    @cached_property
    def surprise(self) -> np.ndarray:
        return scoring.surprise(self.candidates, self.expected)

    @cached_property
    def vote(self) -> np.ndarray:
        return scoring.vote(self.candidates)

    @cached_property
    def trends(self) -> np.ndarray:
        return (self.candidates.authors >= self.policy.min_authors) & (self.surprise >= scoring.ORDINARY)

    @cached_property
    def removed(self) -> np.ndarray:
        policy = self.policy
        private = policy.searches & (self.candidates.authors < policy.min_authors)
        return self._among(policy.rules.blocked) | private

    @cached_property
    def _holds(self) -> dict[int, list[str]]:
        rules = self.policy.rules
        reasons = unnatural(self.candidates, self.trends, self.baseline, self.expected)
        if self.policy.review_all:
            reasons = {row: reasons.get(row, [UNDER_REVIEW]) for row in np.flatnonzero(self.trends).tolist()}
        if not reasons:
            return reasons
        settled = self.removed | self._among(rules.approved) | self._among(rules.rejected)
        return {row: why for row, why in reasons.items() if not settled[row]}

    @cached_property
    def _withheld(self) -> np.ndarray:
        withheld = self.removed | self._among(self.policy.rules.rejected)
        withheld[list(self._holds)] = True
        return withheld

    def _among(self, tags: Collection[int]) -> np.ndarray:
        if not tags:
            return np.zeros(len(self.candidates.tags), bool)
        return np.array([tag in tags for tag in self.candidates.tags.tolist()], bool)
