"""Burst scores: how far each tag is above its baseline, at the scope's present traffic.

A surge of all traffic raises no score, and a flood by a few accounts lowers none.
 docs/trends.md gives the reasons.
"""

from dataclasses import dataclass

import numpy as np

from upswell.core.answer import Span
from upswell.core.candidates import Candidates
from upswell.core.scoring.baselines import COLUMN, Baseline
from upswell.core.scoring.crowds import Crowds
from upswell.core.scoring.curves import chance

ORDINARY = 1  # the surprise that a tag reaches only on its busiest days
UNSEEN_VOTE = 0.5
_REGULARS = 10  # the tags whose authors must bear out a surge of posts
_TRAFFIC_PRIOR = 5  # uses; keeps a near-silent scope from seeming to surge


@dataclass(frozen=True)
class Expectation:
    """For the span that was counted, at the scope's present traffic. A row for each candidate."""

    posts: np.ndarray
    authors: np.ndarray
    voters: np.ndarray
    swing: np.ndarray  # the most by which the authors ordinarily exceed that
    traffic: np.ndarray  # the rest of the scope, over its usual
    mean: np.ndarray  # of the count, with no regard to the hour or the traffic
    spread: np.ndarray


def expect(crowds: Crowds, span: Span, baseline: Baseline | None) -> Expectation | None:
    candidates = crowds.candidates
    if baseline is None or span.window is None or not baseline.covers(span.window):
        return None
    rows, column = baseline.rows(candidates.tags), COLUMN[span.window.name]
    stretch = (span.end - span.start) / span.window.length
    area, usual_total = baseline.usual(rows, span.start, span.end)
    posts = area * baseline.posts_per_author[rows]
    authors = area * baseline.distinct[rows, column]
    regulars = np.argsort(-authors, kind="stable")[: min(_REGULARS, np.count_nonzero(authors))]
    traffic = _traffic(candidates.low, candidates.total, posts, usual_total, noise=1)
    if (traffic > 1).any():
        people, usual = np.zeros((2, len(authors)))
        people[regulars] = candidates.authors[regulars] - crowds.perhaps_few(regulars)
        usual[regulars] = authors[regulars]
        traffic = np.minimum(traffic, _traffic(people, people.sum(), usual, usual.sum(), noise=0))
    authors = authors * traffic
    return Expectation(
        posts=posts * traffic,
        authors=authors,
        voters=authors * _voters_per_author(crowds, regulars, authors),
        swing=np.maximum(baseline.swing[rows, column] * traffic * stretch, chance(authors)),
        traffic=traffic,
        mean=baseline.mean[rows, column] * stretch,
        spread=baseline.spread[rows, column] * stretch**0.5,
    )


def familiarity(crowds: Crowds) -> np.ndarray:
    """What each tag's votes count for, from 0 to 1, given how many of them are by strangers."""
    familiar = 1 - (1 - UNSEEN_VOTE) * crowds.column("unseen")
    # Strangers count for less only where a tag has more of them than the scope's other tags.
    usual = familiar.mean() if len(familiar) else 1
    return np.minimum(familiar / usual, 1)


def zscore(candidates: Candidates, expected: Expectation | None) -> np.ndarray:
    if expected is None:
        return candidates.low.astype(float)
    return (candidates.low - expected.mean) / (expected.spread + 1)


def velocity(count: np.ndarray, previous: np.ndarray) -> np.ndarray:
    return count * np.log1p(np.where(previous > 0, count / np.maximum(previous, 1), 1))


def _voters_per_author(crowds: Crowds, regulars: np.ndarray, expected: np.ndarray) -> float:
    """A baseline counts all authors. Where bots or long lists of tags are usual, fewer are voters."""
    authors = crowds.candidates.authors
    calm = regulars[(authors[regulars] > 0) & (authors <= expected + chance(expected))[regulars]]
    shares = np.minimum((crowds.voters[calm] + crowds.few) / authors[calm], 1)
    return float(np.median(shares)) if len(calm) else 1.0


def _traffic(
    counts: np.ndarray, total: float, usual: np.ndarray, usual_total: float, noise: int
) -> np.ndarray:
    """For each tag, how many times its usual the rest of the scope is, without the tags that surge.

    Never under 1: a tag that holds its level while others fall silent is no news.
    """
    usual_total = max(usual_total, float(usual.sum()))
    steady = np.ones(len(counts), bool)
    rest, usual_rest = total, usual_total
    for _ in range(3):
        level = usual * max((rest + _TRAFFIC_PRIOR) / (usual_rest + _TRAFFIC_PRIOR), 1)
        steady = counts <= level + chance(level)
        rest, usual_rest = total - counts[~steady].sum(), usual_total - usual[~steady].sum()
    others = np.maximum(rest - counts * steady, 0)
    # Less its counting noise, so that a small scope's ups and downs don't move every expectation.
    return np.maximum(
        (others - noise * np.sqrt(others) + _TRAFFIC_PRIOR) / (usual_rest - usual * steady + _TRAFFIC_PRIOR),
        1,
    )
