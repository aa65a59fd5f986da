"""Top-K selection of the tags that a view holds. The API scores them, with the baselines.

With each base, a shard chooses its *leaders* for every sort. Until the next, its view holds those and the
tags that have changed. A shard has about its share of any list, so it offers that share and a margin.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from speed_layer.state.windows import SINCE, previous
from upswell.core.events.tags import tag_keys
from upswell.core.scoring.scores import velocity
from upswell.core.sketches.grouping import Grouping
from upswell.core.sketches.misra_gries import Size, capacities
from upswell.core.sketches.records import Detail
from upswell.core.sketches.top_k import mark_best, thresholds
from upswell.core.windows import FIVE_MINUTES, ONE_DAY, ONE_HOUR, WINDOWS

LONGEST_LIST = 100
LEADERS = 128  # the spare ones stand in for those whose posts are retracted
CHANGED_TAGS = 20_000  # that the views of all shards hold beside their leaders, over all scopes


@dataclass(frozen=True)
class Sums:
    """A grouping's rows, added up for each time range."""

    grouping: Grouping
    which: dict[str, list[int]]
    sums: dict[str, np.ndarray]

    @classmethod
    def of(cls, grouping: Grouping, which: dict[str, list[int]], now: int) -> "Sums":
        return cls(grouping, which, {name: grouping.sums(parts, now) for name, parts in which.items()})


def share_of(length: int, shards: int) -> int:
    """How many of a list's tags one shard can have: the binomial mean, and three standard deviations."""
    mean = length / shards
    return min(length, math.ceil(mean + 3 * math.sqrt(mean * (1 - 1 / shards))) + 1)


def choose_leaders(totals: Sums, barred: np.ndarray, shards: int, min_authors: int) -> np.ndarray:
    """Marks the rows that can lead a list. Those that `barred` marks take no place."""
    grouping = totals.grouping
    rankings = [ranking for window in WINDOWS for ranking in _rankings(totals, window, min_authors)]
    # A small trend can hide in a day's total, and show since the cutoff.
    rankings.append((totals.sums[SINCE]["low"], LEADERS))
    rankings = [(np.where(barred, 0.0, scores), share_of(length, shards)) for scores, length in rankings]

    # Ties go by key, so all that tie for a last place stay in until their names are known.
    shortlist = np.zeros(len(barred), np.bool_)
    for scores, limit in rankings:
        least = thresholds(grouping.offsets, scores, limit).clip(np.finfo(float).tiny)
        shortlist |= scores >= grouping.per_row(least)
    rows = np.flatnonzero(shortlist)
    listed = grouping.take(rows)
    names = listed.records(sorted({part for window in WINDOWS for part in totals.which[window]}), Detail.NAME)
    order = pl.DataFrame({"scope": listed.per_row(listed.scopes), "key": tag_keys(names.names())})
    rows = rows[order.select(pl.arg_sort_by("scope", "key")).to_series().to_numpy()]

    chosen = np.zeros(len(barred), np.bool_)
    for scores, limit in rankings:
        marks, own = np.zeros(len(rows), np.bool_), scores[rows]
        mark_best(listed.offsets, own, limit, marks)
        chosen[rows[marks & (own > 0)]] = True
    return chosen


def choose_changed(totals: Sums, others: np.ndarray, shards: int) -> np.ndarray:
    """Marks the best of the rows that `others` marks: all while they are few, or else by recent authors."""
    grouping, recent = totals.grouping, totals.sums[FIVE_MINUTES.name]
    size = Size(CHANGED_TAGS // shards, 0, least=share_of(LONGEST_LIST, shards) // 2)
    if np.count_nonzero(others) <= size.entries:
        return others
    tags = np.diff(np.append(0, others.cumsum())[grouping.offsets])
    limits = capacities(tags, grouping.totals(totals.which[FIVE_MINUTES.name]), size)
    scores = recent["authors"] + recent["low"] / 16 + totals.sums[ONE_HOUR.name]["low"] / 64
    marks = np.zeros(len(others), np.bool_)
    mark_best(grouping.offsets, np.where(others, scores, -1.0), limits, marks)
    return marks & others


def _rankings(totals: Sums, window: str, min_authors: int) -> list[tuple[np.ndarray, int]]:
    sums, grouping = totals.sums[window], totals.grouping
    # The authors that the tag would have at its share of the last two days, which no flood of posts raises.
    days = (ONE_DAY.name, previous(ONE_DAY.name))
    parts = [part for day in days for part in totals.which[day]]
    ceilings = sum((grouping.parts[part].ceilings for part in parts), np.zeros(len(grouping.scopes)))
    most = grouping.per_row(ceilings) + np.add(*(totals.sums[day]["authors"] for day in days)).clip(0)
    share = grouping.totals(totals.which[window]).clip(0) / grouping.totals(parts).clip(1)
    usual, authors, count = most * grouping.per_row(share), sums["authors"], sums["low"].clip(0)
    rising = (authors - usual) / np.sqrt(usual + 1)
    return [
        (count, LEADERS),
        (authors, LEADERS),
        (sums["decayed"] * (count > 0), LONGEST_LIST),
        (velocity(count, totals.sums[previous(window)]["low"]), LONGEST_LIST),
        (rising * (authors >= min_authors), LONGEST_LIST),
    ]
