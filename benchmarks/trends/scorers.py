"""The top 10 by each scorer. Ours come from the code behind `upswell top`; Mastodon's is worked out here."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from upswell.core.events.parsing import Messages
from upswell.core.events.tags import tag_key
from upswell.core.hashing import hash_texts
from upswell.core.windows import DAY, WINDOWS
from upswell.offline.replay import Replay

SCORERS = ("trending", "count", "zscore", "velocity", "Mastodon")
K = 10
List = dict[int, float]  # tag → score, best first


class Scorers:
    def __init__(self, batches: Sequence[Messages], region: str | None = None) -> None:
        self.replay = Replay(batches, region=region)

    def lists(self, window: str, moments: Sequence[int], k: int = K) -> dict[str, list[List]]:
        """Each scorer's list at each moment."""
        lists: dict[str, list[List]] = {scorer: [] for scorer in SCORERS}
        # The candidates for `trending` hold the leaders of the other three sorts too.
        for ranker in self.replay.rankers(WINDOWS[window], "trending", k, moments):
            for sort in SCORERS[:-1]:
                rows = ranker.leaders(sort, k)
                tags, scores = ranker.candidates.tags[rows].tolist(), ranker.scores(sort)[rows].tolist()
                lists[sort].append(dict(zip(tags, scores, strict=True)))
        return lists | {"Mastodon": list(self._mastodon(moments, k))}

    @cached_property
    def _first_uses(self) -> pl.DataFrame:
        """When each author first used each tag on each day."""
        uses = self.replay.uses.group_by("tag", "author", day=pl.col("time") // DAY)
        return uses.agg(pl.col("time").min()).sort("time")

    def _mastodon(self, moments: Sequence[int], k: int) -> Iterator[List]:
        """(O − E)² / E: O is the UTC day's accounts so far (at least 5), E is yesterday's (at least 1)."""
        firsts = self._first_uses.filter(pl.col("day") >= moments[0] // DAY - 1)
        tags, numbers = np.unique(firsts["tag"].to_numpy(), return_inverse=True)
        times, day = firsts["time"].to_numpy(), None
        for now in moments:
            if now // DAY != day:
                day = now // DAY
                before, counted = times.searchsorted([(day - 1) * DAY, day * DAY])
                expected = np.maximum(np.bincount(numbers[before:counted], minlength=len(tags)), 1)
                seen = np.zeros(len(tags), np.int64)
            end = times.searchsorted(now, "right")
            np.add.at(seen, numbers[counted:end], 1)
            counted = end
            rows = np.flatnonzero((seen >= 5) & (seen > expected))
            scores = (seen[rows] - expected[rows]) ** 2 / expected[rows]
            best = np.argsort(-scores)[:k]
            yield dict(zip(tags[rows[best]].tolist(), scores[best].tolist(), strict=True))


def hashes(names: Sequence[str]) -> list[int]:
    return hash_texts([tag_key(name) for name in names])
