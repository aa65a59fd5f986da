"""Chooses the tags that could lead any list of a scope. The API scores them, with the baselines."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from speed_layer.state.windows import SETTLED, previous
from upswell.core.events.tags import tag_keys
from upswell.core.scoring.scores import velocity
from upswell.core.sketches.grouping import Grouping
from upswell.core.sketches.records import Detail
from upswell.core.sketches.top_k import mark_best, thresholds
from upswell.core.windows import ONE_DAY, ONE_HOUR, WINDOWS

LONGEST_LIST = 100
LEADERS = 128  # the spare ones make up for what batch takes back
SINCE_CUTOFF = "since cutoff"


@dataclass(frozen=True)
class WindowSums:
    """A grouping's rows, added up for each window, for the one before it, and for the parts of the day."""

    grouping: Grouping
    which: dict[str, list[int]]
    sums: dict[str, np.ndarray]

    @classmethod
    def of(cls, grouping: Grouping, spans: dict[str, list[int]], now: int) -> "WindowSums":
        day = ONE_DAY.name
        which = spans | {SINCE_CUTOFF: spans[day], day: spans[SETTLED] + spans[day]}
        sums = {name: grouping.sums(parts, now) for name, parts in which.items() if name != SETTLED}
        # Each window drops tags by itself, and a longer one must not show less than a shorter one within it.
        for shorter, longer in pairwise(sums[window]["low"] for window in WINDOWS):
            np.maximum(longer, shorter, out=longer, where=longer > 0)
        return cls(grouping, which, sums)


def choose(totals: WindowSums, blocked: frozenset[int]) -> dict[str, np.ndarray]:
    """Each window's rows, in order of scope and then of key."""
    grouping = totals.grouping
    allowed = ~np.isin(grouping.tags, np.array(list(blocked), np.uint64))
    barred = np.flatnonzero(~allowed)
    rankings = {window: _rankings(totals, window) for window in WINDOWS}
    # A small trend can hide in a day's total, and show in its last hour.
    rankings[ONE_DAY.name] += [(totals.sums[SINCE_CUTOFF]["low"], LEADERS), rankings[ONE_HOUR.name][-1]]

    # Ties go by tag, so all that tie for a last place stay in until their names are known.
    shortlist = np.zeros(len(allowed), np.bool_)
    for window, ranked in rankings.items():
        rankings[window] = ranked = [(scores.astype(float), limit) for scores, limit in ranked]
        for scores, limit in ranked:
            scores[barred] = 0
            least = thresholds(grouping.offsets, scores, limit).clip(np.finfo(float).tiny)
            shortlist |= scores >= grouping.per_row(least)
    rows = np.flatnonzero(shortlist)
    listed = grouping.take(rows)
    names = listed.records(
        totals.which[ONE_DAY.name] + totals.which[ONE_HOUR.name] + totals.which["5m"], Detail.NAME
    )
    order = pl.DataFrame({"scope": listed.per_row(listed.scopes), "key": tag_keys(names.names())})
    rows = rows[order.select(pl.arg_sort_by("scope", "key")).to_series().to_numpy()]

    chosen = {}
    for window, ranked in rankings.items():
        marks = np.zeros(len(rows), np.bool_)
        for scores, limit in ranked:
            mark_best(listed.offsets, scores[rows], limit, marks)
        chosen[window] = rows[marks & allowed[rows] & (totals.sums[window]["low"][rows] > 0)]
    return chosen


def _rankings(totals: WindowSums, window: str) -> list[tuple[np.ndarray, int]]:
    sums, grouping = totals.sums[window], totals.grouping
    # What the tag would have at its share of the last two days, taking that share at its highest.
    days = (ONE_DAY.name, previous(ONE_DAY.name))
    parts = [part for day in days for part in totals.which[day]]
    ceilings = sum((grouping.parts[part].ceilings for part in parts), np.zeros(len(grouping.scopes)))
    most = grouping.per_row(ceilings) + sum(totals.sums[day]["excess"] for day in days)
    usual = most * grouping.per_row(grouping.totals(totals.which[window]) / grouping.totals(parts).clip(1))
    authors = sums["authors"]
    return [
        (sums["low"], LEADERS),
        (authors, LEADERS),
        (sums["decayed"], LONGEST_LIST),
        (velocity(sums["low"], totals.sums[previous(window)]["low"]), LONGEST_LIST),
        ((authors > 1) * (authors - usual) / np.sqrt(usual + 1), LONGEST_LIST),
    ]
