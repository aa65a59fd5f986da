"""Seasonal baselines: each tag's usual curve, swing, mean and spread in one scope.

A baseline is made only from hours before its cutoff, and packs into less than 1 MB.
"""

from collections.abc import Callable
from itertools import pairwise

import msgspec
import numpy as np
import polars as pl

from upswell.core.scoring import history as past
from upswell.core.scoring.curves import WEEK, daily_profiles, weekly_curves, whole_days
from upswell.core.scoring.history import DAYS, HISTORY, HOURS, History, lower_median
from upswell.core.scoring.signals import label
from upswell.core.windows import DAY, HOUR, ONE_DAY, WINDOWS, Window

FLOOR = 5  # uses in `HISTORY`
# At 62 bytes a tag and 168 a curve, these keep a packed baseline under 1 MB.
MAX_TAGS = 10_000
MAX_CURVES = 2_000
REFRESH = 6 * HOUR  # a baseline's cutoff is a multiple of this
RARE_CLIENT = 0.01
_SMALLEST = 100  # of `MAX_TAGS`, that an absent tag is taken to be like

COLUMN = {name: column for column, name in enumerate(WINDOWS)}
_SLOTS = HOUR // past.SLOT
_SHARES = (np.arange(256) / 255) ** 2  # a curve's bytes, as shares of its peak


class Baseline(msgspec.Struct):
    """The arrays after `tags` have one more row, the last, which stands for every tag below the floor."""

    cutoff: int
    hours: int  # of history that was observed
    traffic: np.ndarray  # the scope's usual uses in each of the 168 hours from a day before the cutoff
    top_client: float  # the commonest client's share of the uses that name one; 1 if none does
    top_region: float
    curves: np.ndarray  # uint8, for the same 168 hours; the first is the scope's own daily rhythm
    tags: np.ndarray  # uint64, ascending
    curve: np.ndarray  # row of `curves`
    peak: np.ndarray  # usual authors in the curve's highest hour
    posts_per_author: np.ndarray  # within an hour
    # A column for each window:
    distinct: np.ndarray  # the window's authors for each one that the hourly curve adds up to
    swing: np.ndarray  # authors above the curve at the peak of one of the tag's busy days
    mean: np.ndarray  # of the count, over the seven days before the window
    spread: np.ndarray
    clients: dict[int, float] = {}  # the share of each that has `RARE_CLIENT` or more, by `signals.label`

    def client_share(self, label: int) -> float:
        return self.clients.get(label, RARE_CLIENT) if self.clients and label else self.top_client

    def covers(self, window: Window) -> bool:
        """Whether there is a day of history before the window."""
        return self.hours >= (48 if window == ONE_DAY else 24)

    def rows(self, tags: np.ndarray) -> np.ndarray:
        rows = self.tags.searchsorted(tags)
        if len(self.tags):
            rows[self.tags.take(rows, mode="clip") != tags] = len(self.tags)
        return rows

    def usual(self, rows: np.ndarray, start: int, end: int) -> tuple[np.ndarray, float]:
        """The area under these rows' curves of hourly authors, and under the scope's curve of uses."""
        hours = np.arange(start // HOUR, end // HOUR + 1) * HOUR
        parts = (np.minimum(hours + HOUR, end) - np.maximum(hours, start)) / HOUR
        columns = (hours - self.cutoff + DAY) // HOUR % WEEK
        shares = _SHARES[self.curves[self.curve[rows][:, None], columns]]
        return shares @ parts * self.peak[rows], float(self.traffic[columns] @ parts)

    def expected_posts(self, tag: int, edges: np.ndarray) -> np.ndarray:
        """The tag's usual count between each two of these times."""
        rows = self.rows(np.array([tag], np.uint64))
        areas = [self.usual(rows, start, end)[0][0] for start, end in pairwise(np.asarray(edges).tolist())]
        return np.array(areas) * self.posts_per_author[rows[0]]

    def table(self) -> pl.DataFrame:
        """A row for each tag. `curve` is its usual authors in the 168 hours from a day before the cutoff."""
        columns = {
            f"{statistic}_{name}": getattr(self, statistic)[:-1, column]
            for statistic in ("mean", "spread", "swing")
            for name, column in COLUMN.items()
        }
        curves = (_SHARES[self.curves[self.curve[:-1]]] * self.peak[:-1, None]).astype(np.float32)
        curve = pl.Series(curves.ravel()).reshape((len(self.tags), WEEK)).arr.to_list()
        return pl.DataFrame(
            {"tag": self.tags, **columns, "posts_per_author": self.posts_per_author[:-1], "curve": curve}
        )


def make_baseline(
    history: History, observed: np.ndarray, cutoff: int, only: np.ndarray | None = None
) -> Baseline | None:
    """Takes `observed` from `observed_hours`. None until the scope has a day of history.

    `only` saves the work for other tags, and changes nothing for these.
    """
    totals = past.by_hour(history.totals, cutoff)[None]
    # A region can come online, or fall out, on its own.
    first = cutoff - HISTORY + HOUR * int((totals[0] > 0).argmax()) if totals.any() else None
    observed = observed & past.observed_hours(history.totals, cutoff, first)
    if observed.sum() < 24 or not whole_days(observed).any():
        return None
    tags, places, grids = _grids(history.hours, cutoff, only)
    counts, authors, squares, slot_authors, slot_peaks = grids
    rhythm = daily_profiles(totals, observed, np.full(24, 1 / 24))
    curves, confirmed = weekly_curves(authors, observed, daily_profiles(authors, observed, rhythm[0]))

    day_authors = _by_day(authors)
    per_slot = _usual_ratio(_by_day(slot_authors), day_authors)
    per_day = _distinct_in_a_day(history.days, tags, authors, cutoff)
    usual = confirmed[:, np.arange(HOURS) % WEEK]
    excess = (authors - usual) * observed
    slot_excess = (slot_peaks - usual * per_slot[:, None] / _SLOTS) * observed
    busiest = [_by_day(slot_excess, np.max), _by_day(excess, np.max), _by_day(excess) * per_day[:, None]]
    swing = _swing(np.stack(busiest, 1)[..., whole_days(observed)])

    shapes, curve, peak = _pack_curves(curves, places < MAX_CURVES, np.tile(rhythm[0], 7))
    mean, spread = _moments(counts, squares, observed)
    # Where the floor cut the list short, an absent tag is taken to be like the smallest that were kept.
    smallest = places >= MAX_TAGS - _SMALLEST

    def with_absent(values: np.ndarray, otherwise: float) -> np.ndarray:
        absent = np.median(values[smallest], 0) if smallest.sum() == _SMALLEST else otherwise
        return np.concatenate([values, np.full((1, *values.shape[1:]), absent)], dtype=np.float32)

    return Baseline(
        cutoff=cutoff,
        hours=int(observed.sum()),
        traffic=weekly_curves(totals, observed, rhythm)[0][0].astype(np.float32),
        top_client=_top_share(history.sources, "client"),
        top_region=_top_share(history.sources, "region"),
        curves=shapes,
        tags=tags,
        curve=np.append(curve, np.uint16(0)),
        peak=with_absent(peak, 0),
        posts_per_author=with_absent(_usual_ratio(_by_day(counts), day_authors), 1),
        distinct=with_absent(np.stack([per_slot, np.ones(len(tags)), per_day], 1), 1),
        swing=with_absent(swing, 0),
        mean=with_absent(mean, 0),
        spread=with_absent(spread, 0),
        clients=_client_shares(history.sources),
    )


def _grids(hours: pl.DataFrame, cutoff: int, only: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The tags above the floor, their places by uses, and a table of tags × `HOURS` for each column."""
    columns = (hours["hour"].to_numpy().astype(np.int64) - cutoff + HISTORY) // HOUR
    inside = np.flatnonzero((columns >= 0) & (columns < HOURS))
    tags, rows = np.unique(hours["tag"].to_numpy()[inside].astype(np.uint64), return_inverse=True)
    uses = np.bincount(rows, hours["count"].to_numpy()[inside].astype(float), len(tags))
    places = np.empty(len(tags), np.int64)
    places[np.argsort(-uses, kind="stable")] = np.arange(len(tags))
    kept = (uses >= FLOOR) & (places < MAX_TAGS)
    if only is not None:
        kept &= np.isin(tags, only) | (places >= MAX_TAGS - _SMALLEST)
    inside, rows = inside[kept[rows]], (kept.cumsum() - 1)[rows[kept[rows]]]
    names = ("count", "authors", "slot_squares", "slot_authors", "slot_peak")
    grids = np.zeros((len(names), kept.sum(), HOURS))
    for grid, name in zip(grids, names, strict=True):
        grid[rows, columns[inside]] = hours[name].to_numpy()[inside]
    return tags[kept], places[kept], grids


def _swing(peaks: np.ndarray) -> np.ndarray:
    """The geometric mean of the highest third of the days' peaks.

    Bursts have heavy tails, so their sizes compare by ratio; and several of them tell more than any one.
    The last two days count for no more than the highest before, so yesterday's spike can't hide today's.
    """
    days = peaks.shape[-1]
    limit = peaks[..., :-2].max(-1) if days > 2 else peaks.min(-1)
    ordered = np.sort(np.maximum(np.minimum(peaks, limit[..., None]), 0), -1)
    return np.expm1(np.log1p(ordered[..., -max(days // 3, 4) :]).mean(-1))


def _by_day(grid: np.ndarray, fold: Callable = np.sum) -> np.ndarray:
    return fold(grid.reshape(len(grid), DAYS, 24), -1)


def _usual_ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    ratio = lower_median(above / np.maximum(below, 1), (above > 0) & (below > 0))
    return np.where(ratio > 0, ratio, 1)


def _distinct_in_a_day(days: pl.DataFrame, tags: np.ndarray, authors: np.ndarray, cutoff: int) -> np.ndarray:
    starts = (days["day"].to_numpy().astype(np.int64) - cutoff + HISTORY) // HOUR
    of_day = days["tag"].to_numpy().astype(np.uint64)
    whole = (starts >= 0) & (starts + 24 <= HOURS) & np.isin(of_day, tags)
    rows, starts = tags.searchsorted(of_day[whole]), starts[whole]
    distinct, summed = np.zeros((2, len(tags), DAYS))
    distinct[rows, starts // 24] = days["authors"].to_numpy()[whole]
    summed[rows, starts // 24] = authors[rows[:, None], starts[:, None] + np.arange(24)].sum(1)
    return np.minimum(_usual_ratio(distinct, summed), 1)


def _moments(counts: np.ndarray, squares: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each window's mean and standard deviation, over seven days that end before the window can start."""
    hours = np.flatnonzero(observed[:-1])[-WEEK:]
    days = np.flatnonzero(whole_days(observed)[:-1])[-7:]
    hourly = counts[:, hours]
    daily = _by_day(counts * observed)[:, days] * 24 / observed.reshape(DAYS, 24).sum(1)[days]
    sizes = np.maximum([len(hours) * _SLOTS, len(hours), len(days)], 1)
    mean = np.stack([hourly.sum(1), hourly.sum(1), daily.sum(1)], 1) / sizes
    square = np.stack([squares[:, hours].sum(1), (hourly**2).sum(1), (daily**2).sum(1)], 1) / sizes
    return mean, np.sqrt(np.maximum(square - mean**2, 0))


def _pack_curves(curves: np.ndarray, leading: np.ndarray, rhythm: np.ndarray) -> tuple[np.ndarray, ...]:
    """The leading tags keep their curves. The others follow the scope's rhythm, at their own level."""
    own = np.flatnonzero(leading & curves.any(1))
    kept = np.concatenate([rhythm[None], curves[own]])
    curve, peak = np.zeros(len(curves), np.uint16), curves.sum(1) * rhythm.max() / rhythm.sum()
    curve[own], peak[own] = np.arange(len(own)) + 1, curves[own].max(1)
    return np.rint(255 * np.sqrt(kept / kept.max(1, keepdims=True))).astype(np.uint8), curve, peak


def _client_shares(sources: pl.DataFrame) -> dict[int, float]:
    named = (
        sources.drop_nulls("client")
        .group_by(label(pl.col("client").cast(pl.String)))
        .agg(pl.col("count").sum())
    )
    shares = named.with_columns(pl.col("count") / pl.col("count").sum())
    return dict(shares.filter(pl.col("count") >= RARE_CLIENT).sort("client").rows())


def _top_share(sources: pl.DataFrame, column: str) -> float:
    if sources[column].null_count() == len(sources):
        return 1.0
    counts = sources.drop_nulls(column).group_by(column).agg(pl.col("count").sum())["count"].to_numpy()
    return float(counts.max() / counts.sum())
