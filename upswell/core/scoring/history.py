"""The exact hourly and daily aggregates that a baseline is made from.

Hours of an outage are marked as unobserved, so that they don't lower what is usual.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from upswell.core.counting import exact_counts
from upswell.core.windows import DAY, FIVE_MINUTES, HOUR

DAYS = 29  # four weeks before the day that the 24h window covers
HOURS = DAYS * 24
HISTORY = DAYS * DAY
SLOT = FIVE_MINUTES.length

# An hour that usually has this many uses, and had under a tenth of its usual, was an outage.
OUTAGE_USUAL = 20
OUTAGE_SHARE = 0.1


@dataclass(frozen=True)
class History:
    """One scope's past. Rows outside the `HISTORY` before the cutoff are ignored, but for `sources`."""

    hours: pl.DataFrame  # as `hour_rows` makes them
    days: pl.DataFrame  # as `day_rows` makes them
    totals: pl.DataFrame  # hour, count: the uses of all tags
    sources: pl.DataFrame  # region, client, count: the uses of about the last week


def hour_rows(uses: pl.DataFrame) -> pl.DataFrame:
    """From (tag, time, author): each tag's hours, with what its twelve 5-minute slots add up to."""
    slots = uses["time"].to_numpy() % HOUR // SLOT
    return exact_counts(uses.with_columns(hour=_floor("time", HOUR)), ["tag", "hour"], slots)


def day_rows(uses: pl.DataFrame) -> pl.DataFrame:
    """From (tag, time, author): each tag's distinct authors by day."""
    return exact_counts(uses.with_columns(day=_floor("time", DAY)), ["tag", "day"]).drop("count")


def observed_hours(
    totals: pl.DataFrame, cutoff: int, first_post_at: int | None, gaps: Sequence[tuple[int, int]] = ()
) -> np.ndarray:
    """Which of the `HOURS` before the cutoff the platform was there to see. Takes the global totals."""
    starts = cutoff - HISTORY + HOUR * np.arange(HOURS)
    observed = starts + HOUR > (cutoff if first_post_at is None else first_post_at)
    for start, end in gaps:
        observed &= (starts + HOUR <= start) | (starts >= end)
    days, seen = by_hour(totals, cutoff).reshape(DAYS, 24), observed.reshape(DAYS, 24)
    usual = lower_median(days.T, seen.T)
    observed = (seen & ~((usual >= OUTAGE_USUAL) & (days < usual * OUTAGE_SHARE))).ravel()
    # An hour at the edge of a blank, with less than the hour on its other side, was seen only in part.
    counts = days.ravel()
    observed[1:-1] &= (observed[:-2] | (counts[1:-1] >= counts[2:])) & (
        observed[2:] | (counts[1:-1] >= counts[:-2])
    )
    return observed


def by_hour(totals: pl.DataFrame, cutoff: int) -> np.ndarray:
    hours = (totals["hour"].to_numpy().astype(np.int64) - cutoff + HISTORY) // HOUR
    inside = (hours >= 0) & (hours < HOURS)
    return np.bincount(hours[inside], totals["count"].to_numpy()[inside].astype(float), HOURS).astype(float)


def highest(values: np.ndarray, valid: np.ndarray, place: int | np.ndarray) -> np.ndarray:
    """Along the last axis, the valid value in this place from the top; the lowest if too few; 0 if none."""
    counts = valid.sum(-1)
    ordered = np.sort(np.where(valid, values, -np.inf), -1)
    index = np.broadcast_to(values.shape[-1] - np.clip(place, 1, np.maximum(counts, 1)), values.shape[:-1])
    return np.where(counts > 0, np.take_along_axis(ordered, index[..., None], -1)[..., 0], 0)


def lower_median(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    return highest(values, valid, valid.sum(-1) // 2 + 1)


def _floor(column: str, step: int) -> pl.Expr:
    return pl.col(column) // step * step
