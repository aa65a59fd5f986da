"""The top 10 by each scorer. Ours come from the code behind `upswell top`; Mastodon's is worked out here."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from upswell.core.events import Messages
from upswell.core.exact import in_scope
from upswell.core.hashing import hash_texts
from upswell.core.replay import Replay
from upswell.core.tags import tag_key
from upswell.core.windows import DAY, WINDOWS

SCORERS = ("trending", "count", "zscore", "velocity", "Mastodon")
K = 10
List = dict[int, float]  # tag → score, best first


class Scorers:
    def __init__(self, batches: Sequence[Messages], region: str | None = None) -> None:
        self.replay = Replay(batches, region=region)
        self._batches, self._region = batches, region

    def lists(self, scorer: str, window: str, moments: Sequence[int], k: int = K) -> Iterator[List]:
        if scorer == "Mastodon":
            yield from self._mastodon(moments, k)
            return
        for board in self.replay.boards(WINDOWS[window], scorer, k, moments):
            rows = board.leaders(scorer, k)
            yield dict(
                zip(board.candidates.tags[rows].tolist(), board.scores(scorer)[rows].tolist(), strict=True)
            )

    def _mastodon(self, moments: Sequence[int], k: int) -> Iterator[List]:
        """(O − E)² / E: O is the UTC day's accounts so far (at least 5), E is yesterday's (at least 1)."""
        uses = pl.concat(
            batch.posts[batch.uses["row"]]
            .with_columns(batch.uses["tag"])
            .filter(in_scope(self._region))
            .select("tag", "author", "time")
            for batch in self._batches
        )
        firsts = (
            uses.group_by("tag", "author", day=pl.col("time") // DAY).agg(pl.col("time").min()).sort("time")
        )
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
