"""Each tag's most surprising day: its authors against those that the four weeks before lead one to expect."""

import numpy as np
import polars as pl

from batch_layer.year.frame import Frame
from upswell.core.scoring.curves import chance

WEEKS = 4
LEAST_SCORE = 2  # twice what chance brings
LEAST_HISTORY = 7  # days of records, before which everything would be news
STRIDE = 1_000  # more than the days of two years and WEEKS


def moments(daily: pl.DataFrame, frame: Frame, min_authors: int) -> pl.DataFrame:
    """Takes daily counts in order of scope, tag and day. `order` is the score."""
    day = pl.col("day")
    # One line on which each pair's days lie side by side, so that a window is a difference of running sums.
    place = pl.struct("scope", "tag").rle_id().cast(pl.Int64) * STRIDE + day
    daily = daily.with_columns(place=place)
    days = daily.filter(
        day >= max(frame.start, frame.first_record + LEAST_HISTORY), pl.col("authors") >= min_authors
    )
    places, own = daily["place"].to_numpy(), _running(daily.select("authors", "count").to_numpy().T)
    all_uses = _running(frame.uses)
    here, scope, today = (days[name].to_numpy() for name in ("place", "scope", "day"))

    def before(first: int, last: int) -> np.ndarray:
        """Authors, other tags' uses and days with records, from `first` days ago to `last` days ago."""
        authors, count = (
            own[:, places.searchsorted(here - last + 1)] - own[:, places.searchsorted(here - first)]
        )
        uses = (
            all_uses[scope, today - frame.origin - last + 1] - all_uses[scope, today - frame.origin - first]
        )
        known = np.clip(today - last + 1 - frame.first_record, 0, first - last + 1)
        return np.array([authors, uses - count, known])

    others_today = before(0, 0)[1]

    def expected_from(authors: np.ndarray, others: np.ndarray, known: np.ndarray) -> np.ndarray:
        # A day on which all else is busier too is less of a surprise. A quiet one is no more of one.
        return authors / known * np.maximum(1, others_today * known / np.maximum(others, known))

    same_weekday = np.sum([before(7 * week, 7 * week) for week in range(1, WEEKS + 1)], axis=0)
    expected = np.maximum(expected_from(*before(7 * WEEKS, 1)), expected_from(*same_weekday))
    # The measure of `sort=trending`. The 1 keeps a stray earlier post from deciding between two new tags.
    score = (days["authors"].to_numpy() - expected) / chance(expected + 1)
    scored = days.select("scope", "tag", "key", "day", "count", day_authors="authors").with_columns(
        expected=expected, order=score
    )
    best = scored.filter(pl.col("order") >= LEAST_SCORE).sort("order", "day", descending=[True, False])
    return best.unique(["scope", "tag"], keep="first")


def _running(values: np.ndarray) -> np.ndarray:
    return np.pad(values.cumsum(axis=1), ((0, 0), (1, 0)))
