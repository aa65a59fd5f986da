"""Rule-based spam detection: which spikes are held for a moderator, and why.

One strong sign holds a tag. Coming from a single region is never enough.
"""

import math

import msgspec
import numpy as np

from upswell.core.candidates import Candidates
from upswell.core.scoring.baselines import Baseline
from upswell.core.scoring.scores import Expectation
from upswell.core.scoring.signals import NEW_ACCOUNT_AGE
from upswell.core.windows import DAY

MANY_POSTS = 10  # times the usual posts per author
NARROW = 0.8  # of pairs of authors share a client, or a region
VARIED = 2 / 3  # usual traffic is varied where no client, or region, has more of it than this
UNLIKELY = math.log(10_000)  # the odds against the usual traffic giving so narrow a sample


class Hold(msgspec.Struct, rename="camel"):
    """A tag that waits for a moderator."""

    tag: int
    hashtag: str
    count: int
    authors: int
    score: float
    reasons: list[str]


def unnatural(
    candidates: Candidates, spikes: np.ndarray, baseline: Baseline | None, expected: Expectation | None
) -> dict[int, list[str]]:
    """The reasons to hold each row that has any, of those that `spikes` marks."""
    if not spikes.any():
        return {}
    each = candidates.low / np.maximum(candidates.authors, 1)
    repeats = each if expected is None else each * (expected.authors + 1) / (expected.posts + 1)
    discount, new, _, client_pairs, same_client, *_ = candidates.shape.T
    # Few tags get past this first look, so the rest can be plain arithmetic on one tag at a time.
    doubts = (repeats > MANY_POSTS / 3) | (new > 1 / 3) | (discount > 2 / 3)
    if baseline and baseline.top_client <= VARIED:
        doubts |= same_client >= NARROW * np.maximum(client_pairs, 1)
    rows = np.flatnonzero(spikes & doubts).tolist()
    usual_new = _usual_new_accounts(new, spikes, baseline is not None) if rows else 0
    reasons = {
        row: _reasons(candidates.shape[row].tolist(), each[row], repeats[row], usual_new, baseline)
        for row in rows
    }
    return {row: why for row, why in reasons.items() if why}


def _reasons(
    shape: list[float], each: float, repeats: float, usual_new: float, baseline: Baseline | None
) -> list[str]:
    discount, new, _, client_pairs, same_client, region_pairs, same_region, *_ = shape
    newer = new - usual_new > 1 / 3
    reasons = []
    if repeats > MANY_POSTS:
        reasons.append(f"Few authors for its posts: {each:,.0f} posts each.")
    if newer and new > 1 / 2:
        reasons.append(f"Mostly new accounts: {new:.0%} are under {NEW_ACCOUNT_AGE // DAY} days old.")
    if baseline and _narrow(same_client, client_pairs, baseline.top_client):
        reasons.append("Nearly all of its authors use one client, unlike the usual traffic here.")
    # News is often local, so one region counts only beside a weaker form of another sign.
    doubtful = repeats > MANY_POSTS / 3 or newer or discount > 2 / 3
    if baseline and doubtful and _narrow(same_region, region_pairs, baseline.top_region):
        reasons.append(
            "Nearly all of its authors are in one region, and many repeat, are new or weigh little."
        )
    return reasons


def _usual_new_accounts(new: np.ndarray, spikes: np.ndarray, has_history: bool) -> float:
    others = new[~(spikes & (new > 1 / 2))]
    if len(others):
        return float(others.mean())
    # Nothing but new accounts, on several tags, with no past: the site itself is new.
    return float(len(new) > 1 and not has_history)


def _narrow(same: float, pairs: float, top_share: float) -> bool:
    """In usual traffic an author matches the one before with a chance of at most `top_share`."""
    if not pairs or same < NARROW * pairs or top_share > VARIED:
        return False
    # The Chernoff bound on so many matches.
    outcomes = ((same, top_share), (pairs - same, 1 - top_share))
    return sum(seen * math.log(seen / (pairs * chance)) for seen, chance in outcomes if seen > 0) >= UNLIKELY
