"""Spikes of unnatural shape. One strong sign holds a tag for review; a single region is never enough."""

import msgspec
import numpy as np

from upswell.core.baselines import Baseline
from upswell.core.candidates import Candidates
from upswell.core.scoring import Expectation
from upswell.core.signals import NEW_ACCOUNT_AGE, SHAPE
from upswell.core.windows import DAY

MANY_POSTS = 10  # times the usual posts per author
NARROW = 0.8  # of pairs of authors share a client, or a region
UNLIKELY = np.log(10_000)  # the odds against the usual traffic giving so narrow a sample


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
    shape = dict(zip(SHAPE, candidates.shape.T.astype(float), strict=True))
    each = candidates.low / np.maximum(candidates.authors, 1)
    repeats = each / _usual_posts_each(expected)
    new = shape["new_accounts"]
    newer = new - _usual_new_accounts(new, spikes, expected is not None)
    same_client, same_region = (baseline.same_client, baseline.same_region) if baseline else (None, None)
    one_client = _narrow(shape["same_client"], shape["client_pairs"], same_client)
    one_region = _narrow(shape["same_region"], shape["region_pairs"], same_region)
    # News is often local, so one region counts only beside a weaker form of another sign.
    doubtful = (repeats > MANY_POSTS / 3) | (newer > 1 / 3) | (shape["discount"] > 2 / 3)
    signs = (
        (repeats > MANY_POSTS, "Few authors for its posts: {each:,.0f} posts each."),
        ((new > 1 / 2) & (newer > 1 / 3), "Mostly new accounts: {new:.0%} are under {days} days old."),
        (one_client, "Nearly all of its authors use one client, unlike the usual traffic here."),
        (
            one_region & doubtful,
            "Nearly all of its authors are in one region, and many repeat, are new or weigh little.",
        ),
    )
    reasons: dict[int, list[str]] = {}
    for shown, words in signs:
        for row in np.flatnonzero(shown & spikes).tolist():
            reason = words.format(each=each[row], new=new[row], days=NEW_ACCOUNT_AGE // DAY)
            reasons.setdefault(row, []).append(reason)
    return reasons


def _usual_posts_each(expected: Expectation | None) -> np.ndarray | float:
    if expected is None:
        return 1
    return (expected.posts + 1) / (expected.authors + 1)


def _usual_new_accounts(new: np.ndarray, spikes: np.ndarray, has_history: bool) -> float:
    others = new[~(spikes & (new > 1 / 2))]
    if len(others):
        return float(others.mean())
    # Nothing but new accounts, on several tags, with no past: the site itself is new.
    return float(len(new) > 1 and not has_history)


def _narrow(same: np.ndarray, pairs: np.ndarray, usual: float | None) -> np.ndarray:
    if usual is None or usual > NARROW * NARROW:
        return np.zeros(len(same), bool)
    share = np.clip(same / np.maximum(pairs, 1), 1e-9, 1 - 1e-9)
    # The Chernoff bound. Neighbouring pairs share an author, so the root of `usual` bounds a run of matches.
    run = usual**0.5
    divergence = share * np.log(share / run) + (1 - share) * np.log((1 - share) / (1 - run))
    return (share >= NARROW) & (pairs * divergence >= UNLIKELY)
