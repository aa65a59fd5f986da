"""Why a tag is or isn't in `sort=trending`, in plain words."""

import msgspec
import numpy as np

from upswell.core.scoring.ranking import Ranker
from upswell.core.scoring.scores import ORDINARY
from upswell.core.wording import counted

_NOTABLE = 1.2  # smaller factors than this aren't worth a sentence


class Explanation(msgspec.Struct, rename="camel"):
    listed: bool
    reason: str
    rank: int | None = None  # among all trends, so it can be past k
    score: float | None = None
    count: int = 0
    authors: int = 0
    expected: float | None = None


def explain(ranker: Ranker, tag: int, k: int = 10) -> Explanation:
    """A concealed tag gets the words of one that nobody has used. Of a hold, only the reason is kept back."""
    candidates, expected = ranker.candidates, ranker.expected
    rows = np.flatnonzero((candidates.tags == np.uint64(tag)) & (candidates.high > 0)).tolist()
    if not rows or tag in ranker.concealed:
        return Explanation(False, "Not trending: it is not among this window's leading or rising tags.")
    row = rows[0]
    withheld = tag in ranker.hidden and ranker.crowds.voters[row] >= ranker.policy.min_authors
    trends = ranker.leaders("trending", len(candidates.tags))
    rank = trends.index(row) + 1 if row in trends else None
    return Explanation(
        listed=rank is not None and rank <= k,
        reason=f"Not trending: {_used(ranker, row)}, but it is not in the list at present."
        if withheld
        else " ".join([_verdict(ranker, row, rank, k), *_circumstances(ranker, row)]),
        rank=rank,
        score=None if withheld else float(ranker.scores("trending")[row]),
        count=int(candidates.low[row]),
        authors=int(candidates.authors[row]),
        expected=None if expected is None else round(float(expected.posts[row]), 2),
    )


def _used(ranker: Ranker, row: int) -> str:
    return f"{counted(int(ranker.candidates.authors[row]), 'author')} used it"


def _verdict(ranker: Ranker, row: int, rank: int | None, k: int) -> str:
    authors, needed = int(ranker.candidates.authors[row]), ranker.policy.min_authors
    used = _used(ranker, row)
    if authors < needed:
        return f"Not trending: {used}, and a trend needs at least {needed:,}."
    if (voters := int(ranker.crowds.voters[row])) < needed:
        return f"Not trending: {used}, who count as {voters:,}, and a trend needs at least {needed:,}."
    if ranker.expected is not None:
        usual, swing = ranker.expected.voters[row], ranker.expected.swing[row]
        used += ", where " + (f"about {usual:,.0f} would" if usual >= 0.5 else "hardly anyone would")
        used += " at this time"
        if rank is None:
            unusual = np.ceil(usual + ORDINARY * swing)
            return f"Not trending: {used}. It takes {unusual:,.0f} to be unusual for this tag."
    if rank is not None and rank > k:
        return f"Rising, but at number {rank} it is outside the top {k}: {used}."
    return f"Trending at number {rank}: {used}."


def _circumstances(ranker: Ranker, row: int) -> list[str]:
    notes = []
    if ranker.expected is None:
        notes.append("There is too little history to say what is usual, so tags are ranked by their authors.")
    elif (traffic := ranker.expected.traffic[row]) >= _NOTABLE and ranker.expected.authors[row] >= 0.5:
        notes.append(f"All traffic here is {traffic:.1f} times its usual level, which is allowed for.")
    vote = ranker.vote[row] * ranker.crowds.voters[row] / max(ranker.candidates.authors[row], 1)
    if vote * _NOTABLE <= 1:
        notes.append(
            f"Its authors count for {vote:.0%} of a vote each, as some are new, weigh little, repeat"
            " themselves or use many tags at once."
        )
    return notes
