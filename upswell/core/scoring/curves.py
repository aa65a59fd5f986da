"""Robust seasonal decomposition into a level, a daily profile and a weekly excess.

Every step uses a median or another order statistic, so a single spike moves none of them.
"""

import numpy as np

from upswell.core.scoring.history import DAYS, highest, lower_median

WEEK = 7 * 24
PROFILE_PRIOR = 12  # a tag with this many authors in its history is half told by its scope's daily rhythm
WEEKLY_REACH = 4  # hours on each side that help to show a weekly rise in a small tag
DRIFT = 0.25  # the share by which any level may be off


def chance(expected: np.ndarray) -> np.ndarray:
    """The excess that chance alone brings now and then: counting noise, and a level that is a little off."""
    return np.hypot(1 + 3 * np.sqrt(expected), DRIFT * expected)


def daily_profiles(series: np.ndarray, observed: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Each row's share of a day, by hour. Takes rows of `HOURS`; column 0 is the cutoff's hour of day."""
    by_day, seen = series.reshape(-1, DAYS, 24).swapaxes(1, 2), observed.reshape(DAYS, 24).T
    days = seen.sum(-1)
    ordinary = highest(by_day, seen, np.maximum(days // 4 + 1, 3))
    sums = (np.minimum(by_day, ordinary[..., None]) * seen).sum(-1) * (days.max() / np.maximum(days, 1))
    sums = np.where(days > 0, sums, sums.sum(-1, keepdims=True) * prior) + PROFILE_PRIOR * prior
    return sums / sums.sum(-1, keepdims=True)


def weekly_curves(
    series: np.ndarray, observed: np.ndarray, profiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's usual value for the 168 hours from a day before the cutoff.

    That is the median of the last seven days, spread by the profile, plus what the same hour of the week
    added in at least two earlier weeks (or in the only one). The second result leaves out what only one
    week has shown: measured against itself, that week would seem to have had no bursts.
    """
    seen = observed.reshape(DAYS, 24)
    valid = whole_days(observed)
    days = (series * observed).reshape(-1, DAYS, 24).sum(-1) / np.maximum(profiles @ seen.T, 1e-9)
    recent = np.flatnonzero(valid)[-7:]
    level = lower_median(days[:, recent], valid[recent])
    week = np.tile(profiles, 7)
    daily = level[:, None] * week

    week_levels = lower_median(
        np.where(valid, days, level[:, None])[:, :-1].reshape(-1, 4, 7), np.ones(7, bool)
    )
    excess = series[:, :-24].reshape(-1, 4, WEEK) - week_levels[..., None] * week[:, None]
    weeks = observed[:-24].reshape(4, WEEK).T
    weekly = highest(excess.swapaxes(1, 2), weeks, 2)
    real = (weekly > chance(daily)) | (_around(weekly) > chance(_around(daily)))
    added = np.maximum(weekly, 0) * real
    return daily + added, daily + added * (weeks.sum(1) > 1)


def whole_days(observed: np.ndarray) -> np.ndarray:
    """Which of the `DAYS` were observed for long enough to stand for a day."""
    return observed.reshape(DAYS, 24).sum(-1) >= 12


def _around(week: np.ndarray) -> np.ndarray:
    wrapped = np.concatenate([week[:, -WEEKLY_REACH - 1 :], week, week[:, :WEEKLY_REACH]], 1).cumsum(1)
    return wrapped[:, 2 * WEEKLY_REACH + 1 :] - wrapped[:, :WEEK]
