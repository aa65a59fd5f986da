"""Burst scores: how far each tag is above its baseline, at the scope's present traffic.

A surge of all traffic raises no score. docs/trends.md gives the reasons.
"""

from dataclasses import dataclass

import numpy as np

from upswell.core.answer import Span
from upswell.core.candidates import Candidates
from upswell.core.scoring.baselines import COLUMN, Baseline
from upswell.core.scoring.curves import chance
from upswell.core.scoring.signals import SHAPE

ORDINARY = 1  # the surprise that a tag reaches only on its busiest days
UNSEEN_VOTE = 0.5
_TRAFFIC_PRIOR = 5  # uses; keeps a near-silent scope from seeming to surge


@dataclass(frozen=True)
class Expectation:
    """For the span that was counted, at the scope's present traffic. A row for each candidate."""

    posts: np.ndarray
    authors: np.ndarray
    swing: np.ndarray  # the most by which the authors ordinarily exceed that
    traffic: np.ndarray  # the rest of the scope, over its usual
    mean: np.ndarray  # of the count, with no regard to the hour or the traffic
    spread: np.ndarray


def expect(candidates: Candidates, span: Span, baseline: Baseline | None) -> Expectation | None:
    if baseline is None or span.window is None or not baseline.covers(span.window):
        return None
    rows, column = baseline.rows(candidates.tags), COLUMN[span.window.name]
    stretch = (span.end - span.start) / span.window.length
    area, usual_total = baseline.usual(rows, span.start, span.end)
    posts = area * baseline.posts_per_author[rows]
    traffic = _traffic(candidates, posts, usual_total)
    authors = area * baseline.distinct[rows, column] * traffic
    return Expectation(
        posts=posts * traffic,
        authors=authors,
        swing=np.maximum(baseline.swing[rows, column] * traffic * stretch, chance(authors)),
        traffic=traffic,
        mean=baseline.mean[rows, column] * stretch,
        spread=baseline.spread[rows, column] * stretch**0.5,
    )


def surprise(candidates: Candidates, expected: Expectation | None) -> np.ndarray:
    """Authors above the expected, in swings. With no baseline, every tag is taken to be new."""
    if expected is None:
        return candidates.authors.astype(float)
    return (candidates.authors - expected.authors) / expected.swing


def vote(candidates: Candidates) -> np.ndarray:
    """What each tag's mean author counts for, from 0 to 1."""
    shape = candidates.shape.astype(float)
    familiar = 1 - (1 - UNSEEN_VOTE) * shape[:, SHAPE.index("unseen")]
    # Strangers count for less only where a tag has more of them than the scope's other tags.
    usual = familiar.mean() if len(familiar) else 1
    return (1 - shape[:, SHAPE.index("discount")]) * np.minimum(familiar / usual, 1)


def zscore(candidates: Candidates, expected: Expectation | None) -> np.ndarray:
    if expected is None:
        return candidates.low.astype(float)
    return (candidates.low - expected.mean) / (expected.spread + 1)


def velocity(count: np.ndarray, previous: np.ndarray) -> np.ndarray:
    return count * np.log1p(np.where(previous > 0, count / np.maximum(previous, 1), 1))


def _traffic(candidates: Candidates, usual: np.ndarray, usual_total: float) -> np.ndarray:
    """For each tag, how many times its usual the rest of the scope is, without the tags that surge.

    Never under 1: a tag that holds its level while others fall silent is no news.
    """
    counts = candidates.low
    total, usual_total = float(candidates.total), max(usual_total, float(usual.sum()))
    steady = np.ones(len(counts), bool)
    rest, usual_rest = total, usual_total
    for _ in range(3):
        level = usual * max((rest + _TRAFFIC_PRIOR) / (usual_rest + _TRAFFIC_PRIOR), 1)
        steady = counts <= level + chance(level)
        rest, usual_rest = total - counts[~steady].sum(), usual_total - usual[~steady].sum()
    others = np.maximum(rest - counts * steady, 0)
    # Less its counting noise, so that a small scope's ups and downs don't move every expectation.
    return np.maximum(
        (others - np.sqrt(others) + _TRAFFIC_PRIOR) / (usual_rest - usual * steady + _TRAFFIC_PRIOR), 1
    )
