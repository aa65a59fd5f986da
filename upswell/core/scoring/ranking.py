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
from upswell.core.scoring.crowds import Crowds
from upswell.core.scoring.holds import Hold, Sign, floods, rings, signs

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
        rows = np.flatnonzero(listed & self._spikes if sort == "trending" else listed)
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
                scores = np.minimum(self._claimed, np.maximum(self._carried, 0) / self._swing)
        return scores.round(3)

    def held(self) -> list[Hold]:
        """The tags that wait for a moderator, highest score first."""
        return self._for_review(self._holds)

    def reported(self) -> list[Hold]:
        """The tags that aren't held, but on which some accounts flood or push together."""
        reasons: dict[int, list[str]] = {}
        for found in (self._floods, rings(self.crowds, self._rising)):
            for row, why in found.items():
                if not (self._withheld[row] or self._settled[row]):
                    reasons.setdefault(row, []).append(why)
        return self._for_review(reasons)

    @cached_property
    def hidden(self) -> frozenset[int]:
        """The candidates that no list of trends and no suggestion may show."""
        return frozenset(self.candidates.tags[self._withheld].tolist())

    @cached_property
    def concealed(self) -> frozenset[int]:
        """The candidates whose page must look unused: blocked tags, and searches by too few people."""
        return frozenset(self.candidates.tags[self.removed].tolist())

    @cached_property
    def crowds(self) -> Crowds:
        return Crowds(self.candidates, self.policy.min_authors)

    @cached_property
    def expected(self) -> scoring.Expectation | None:
        return scoring.expect(self.crowds, self.span, self.baseline)

    @cached_property
    def vote(self) -> np.ndarray:
        """What each tag's mean voter counts for, from 0 to 1."""
        crowds = self.crowds
        return np.minimum(crowds.votes / np.maximum(crowds.voters, 1e-3), 1) * scoring.familiarity(crowds)

    @cached_property
    def removed(self) -> np.ndarray:
        """What no sort shows."""
        blocked = self._among(self.policy.rules.blocked)
        return blocked | (self.crowds.voters < self.policy.min_authors) if self.policy.searches else blocked

    # With no baseline, every tag is taken to be new: none is expected, and its swing is 1.
    @property
    def _usual(self) -> np.ndarray | float:
        return self.expected.voters if self.expected else 0

    @property
    def _swing(self) -> np.ndarray | float:
        return self.expected.swing if self.expected else 1

    @cached_property
    def _claimed(self) -> np.ndarray:
        """The score if no voter is doubtful."""
        return (self.crowds.voters - self._usual) / self._swing * self.vote

    @cached_property
    def _rising(self) -> np.ndarray:
        """The tags that would be trends if every author were a voter."""
        authors = self.candidates.authors
        return self._suffices(authors, authors - self._usual)

    @cached_property
    def _spikes(self) -> np.ndarray:
        """The tags that are trends unless they are held."""
        return self._suffices(self.crowds.voters, self.crowds.voters - self._usual)

    def _suffices(self, voters: np.ndarray, excess: np.ndarray) -> np.ndarray:
        return (voters >= self.policy.min_authors) & (excess >= scoring.ORDINARY * self._swing)

    @cached_property
    def _signs(self) -> list[Sign]:
        return signs(self.crowds, self._rising, self.baseline, self.expected) if self._spikes.any() else []

    @cached_property
    def _carried(self) -> np.ndarray:
        """The most voters above the expected that any sign allows. An approval lifts the limit."""
        carried = np.full(len(self.candidates.tags), np.inf)
        for sign in self._signs:
            carried = np.minimum(carried, sign.carried(self._usual))
        return np.where(self._spikes & ~self._among(self.policy.rules.approved), carried, np.inf)

    @cached_property
    def _floods(self) -> dict[int, str]:
        return floods(self.crowds, self.expected)

    @cached_property
    def _holds(self) -> dict[int, list[str]]:
        reasons: dict[int, list[str]] = {}
        for sign in self._signs:
            lacking = self._spikes & ~self._suffices(sign.carried(), sign.carried(self._usual))
            for row in np.flatnonzero(lacking).tolist():
                reasons.setdefault(row, []).append(sign.reason(row))
        for row, why in self._floods.items():
            if self.crowds.voters[row] < self.policy.min_authors:
                reasons[row] = [why]
        if self.policy.review_all:
            reasons = {row: [UNDER_REVIEW] for row in np.flatnonzero(self._spikes).tolist()} | reasons
        return {row: why for row, why in reasons.items() if not self._settled[row]}

    @cached_property
    def _settled(self) -> np.ndarray:
        rules = self.policy.rules
        return self._among(rules.blocked) | self._among(rules.approved) | self._among(rules.rejected)

    @cached_property
    def _withheld(self) -> np.ndarray:
        withheld = self.removed | self._among(self.policy.rules.rejected)
        withheld[list(self._holds)] = True
        return withheld

    def _for_review(self, reasons: dict[int, list[str]]) -> list[Hold]:
        tags, scores = self.candidates, self._claimed.round(3)
        holds = [
            Hold(
                int(tags.tags[row]),
                tags.names[row],
                int(tags.low[row]),
                int(tags.authors[row]),
                float(scores[row]),
                why,
            )
            for row, why in reasons.items()
        ]
        return sorted(holds, key=lambda hold: (-hold.score, tag_key(hold.hashtag)))

    def _among(self, tags: Collection[int]) -> np.ndarray:
        if not tags:
            return np.zeros(len(self.candidates.tags), bool)
        return np.array([tag in tags for tag in self.candidates.tags.tolist()], bool)
