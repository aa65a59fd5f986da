"""Rule-based spam detection: the signs that make some of a tag's voters doubtful, and floods to report.

A sign counts against the accounts that show it, never against the others. Doubtful voters can at most match
the credible ones, so a tag that credible people carry stays a trend whoever else joins in.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np

from upswell.core.scoring.baselines import Baseline
from upswell.core.scoring.crowds import Crowds
from upswell.core.scoring.scores import Expectation
from upswell.core.scoring.signals import MANY_POSTS, NEW_ACCOUNT_AGE, SOME_POSTS
from upswell.core.windows import DAY
from upswell.core.wording import counted

TOLERATED = 1 / 2  # the share of a trend's voters that may be doubtful
NEWER = 1 / 3  # or, for new accounts, this much over their share in the scope
NARROW = 0.8  # of voters share a client, or of their pairs a region
VARIED = 2 / 3  # usual traffic is varied where no client, or region, has more of it than this
UNLIKELY = math.log(10_000)  # the odds against the usual traffic giving so narrow a sample
RING_TAGS = 8  # rising tags with the same accounts
SMALL_SITE_RING_TAGS = 25  # where the same people are on everything anyway
SMALL_SITE = 24  # other accounts in the signatures
FLOOD = 4 * MANY_POSTS  # posts past their authors' `MANY_POSTS`


class Hold(msgspec.Struct, rename="camel"):
    """A tag for a moderator to look at."""

    tag: int
    hashtag: str
    count: int
    authors: int
    score: float
    reasons: list[str]


@dataclass(frozen=True)
class Sign:
    credible: np.ndarray  # each tag's voters who don't show it
    reason: Callable[[int], str]  # for a row
    tolerated: float = TOLERATED
    usual: float = 0  # the share of the scope's accounts that show it

    def carried(self, expected: np.ndarray | float = 0) -> np.ndarray:
        """The most voters above the expected that the credible ones account for."""
        return ((self.credible - expected * (1 - self.usual)) / (1 - self.tolerated)).round(3)


def signs(
    crowds: Crowds, rising: np.ndarray, baseline: Baseline | None, expected: Expectation | None
) -> list[Sign]:
    """Those that are unusual in this scope. `rising` marks the tags that their authors would make trends."""
    # On some tags, such as a chat's, repeats are usual.
    repeats_count = True if expected is None else expected.posts + 1 < SOME_POSTS * (expected.authors + 1)
    found = [
        Sign(crowds.voters - crowds.count("flooding") * repeats_count, lambda row: _few_authors(crowds, row)),
        _new_accounts(crowds, rising, baseline),
        _ring(crowds, rising),
    ]
    if baseline:
        found += [
            _one_client(crowds, rising, baseline),
            _one_region(crowds, rising & repeats_count, baseline),
        ]
    return [sign for sign in found if sign]


def floods(crowds: Crowds, expected: Expectation | None) -> dict[int, str]:
    """The rows in which a few accounts' repeats are a large and unusual part of the posts."""
    counts, flood = crowds.candidates.low, crowds.flood
    flooded = (flood >= FLOOD) & (3 * flood >= counts)
    if expected is not None:
        flooded &= counts - expected.posts >= flood / 2
    return {
        row: f"Flooded: about {flood[row]:,.0f} of its {counts[row]:,} posts are repeats by a few accounts."
        for row in np.flatnonzero(flooded).tolist()
    }


def rings(crowds: Crowds, rising: np.ndarray) -> dict[int, str]:
    """One row for each group of accounts that makes up most of the crowd of many rising tags."""
    shared, tags = crowds.together(rising, RING_TAGS), crowds.candidates
    groups: dict[int, list[int]] = {}
    for row in np.flatnonzero(shared > TOLERATED * tags.authors).tolist():
        groups.setdefault(int(crowds.marks[row, 0]), []).append(row)
    return {
        rows[0]: _same_accounts(shared[rows[0]], max(len(rows), RING_TAGS))
        for rows in (sorted(group, key=tags.names.__getitem__) for group in groups.values())
    }


def _few_authors(crowds: Crowds, row: int) -> str:
    tags = crowds.candidates
    return f"Few authors for its posts: {tags.low[row] / tags.authors[row]:,.0f} posts each."


def _same_accounts(accounts: float, tags: int) -> str:
    return f"The same {counted(round(accounts), 'account')} are pushing {tags:,} or more tags together."


def _new_accounts(crowds: Crowds, rising: np.ndarray, baseline: Baseline | None) -> Sign | None:
    new = crowds.count("new_accounts")
    if not new[rising].any():
        return None
    suspects = rising & (new > TOLERATED * crowds.voters)
    others = crowds.people(~suspects)
    young = int((others & 1).sum())
    old = max(len(others) - young - crowds.few, 0)
    # Nothing but new accounts, on several tags, with no past: the site itself is new.
    usual = young / (young + old) if young + old else float(suspects.sum() > 1 and baseline is None)
    if usual + NEWER >= 1:
        return None

    def reason(row: int) -> str:
        share, days = new[row] / crowds.voters[row], NEW_ACCOUNT_AGE // DAY
        if share > TOLERATED:
            return f"Mostly new accounts: {share:.0%} are under {days} days old."
        return f"Its rise is mostly from accounts under {days} days old."

    return Sign(crowds.voters - new, reason, max(TOLERATED, usual + NEWER), usual)


def _ring(crowds: Crowds, rising: np.ndarray) -> Sign | None:
    tags = RING_TAGS
    shared = crowds.together(rising, tags)
    if not shared.any():
        return None
    members = crowds.people(shared > TOLERATED * crowds.candidates.authors)
    if len(crowds.people(crowds.voters > 0)) - len(members) < max(SMALL_SITE, len(members)):
        tags = SMALL_SITE_RING_TAGS
        shared = crowds.together(rising, tags)
    return Sign(crowds.candidates.authors - shared, lambda row: _same_accounts(shared[row], tags))


def _one_client(crowds: Crowds, rising: np.ndarray, baseline: Baseline) -> Sign:
    named, same, client = (crowds.column(name) for name in ("clients", "same_client", "client"))
    doubtful = np.zeros(len(named))
    for row in np.flatnonzero(rising & (same >= NARROW * named) & (same >= crowds.min_authors)).tolist():
        # A flood can dilute the baseline's shares, which are of posts. These are of people.
        crowded = ~rising & (named > crowds.few)
        own = same[crowded & (client == client[row])].sum()
        share = max(
            baseline.client_share(int(client[row])), min(own / max((named[crowded] - crowds.few).sum(), 1), 1)
        )
        # The first author only says which client it is.
        if baseline.top_client <= VARIED and _narrow(crowds, row, same[row] - 1, named[row] - 1, share):
            doubtful[row] = same[row]
    reason = "Nearly all of its authors use one client, unlike the usual traffic here."
    return Sign(crowds.voters - crowds.scaled(doubtful), lambda _: reason)


def _one_region(crowds: Crowds, rising: np.ndarray, baseline: Baseline) -> Sign:
    """News is often local, so one region counts only against authors who also show a weaker sign."""
    pairs, same, weak = crowds.column("region_pairs"), crowds.column("same_region"), crowds.count("weak")
    doubtful = np.zeros(len(weak))
    for row in np.flatnonzero(rising & (weak > 0)).tolist():
        if _narrow(crowds, row, same[row], pairs[row], baseline.top_region):
            doubtful[row] = weak[row]
    reason = "Nearly all of its authors are in one region, and many repeat or weigh little."
    return Sign(crowds.voters - doubtful, lambda _: reason)


def _narrow(crowds: Crowds, row: int, same: float, trials: float, usual: float) -> bool:
    """Whether so many matches are unlikely, even without `few` accounts that may have joined a story."""
    joined = min(max(int(crowds.candidates.authors[row]) - crowds.min_authors, 0), crowds.few)
    same, trials = same - joined, trials - joined
    if same <= 0 or same < NARROW * trials or usual > VARIED:
        return False
    # The Chernoff bound on so many matches.
    outcomes = ((same, usual), (trials - same, 1 - usual))
    return sum(seen * math.log(seen / (trials * chance)) for seen, chance in outcomes if seen > 0) >= UNLIKELY
