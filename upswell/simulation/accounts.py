"""Who writes the simulated posts. An account's traits follow from its number, so they never change."""

import numpy as np
import polars as pl

from upswell.core.windows import DAY, HOUR
from upswell.simulation.plants import Plant
from upswell.simulation.world import REGIONS, SHARES, scrambled

CLIENTS = pl.Series(["android"] * 8 + ["ios"] * 7 + ["web"] * 4 + ["desktop"])
ACCOUNTS_PER_RATE = 40_000
NEWCOMERS = 0.03
YEAR_2010 = 1_262_304_000_000


def people(random: np.random.Generator, time: np.ndarray, region: np.ndarray, rate: float) -> pl.DataFrame:
    """A few write much and most write little. Some joined only yesterday."""
    size = len(time)
    pool = np.maximum(ACCOUNTS_PER_RATE * rate * SHARES[region], 50)
    number = (random.random(size) ** 2 * pool).astype(np.int64) * len(REGIONS) + region
    new = random.random(size) < NEWCOMERS
    number += new * (time // DAY) * 10**11
    mixed = scrambled(number)
    created = np.where(
        new, time // DAY * DAY - DAY, np.minimum(YEAR_2010 + mixed % 3_650 * DAY, time // DAY * DAY)
    )
    return _accounts(
        number, (70 + mixed // 7 % 31) / 100, created, CLIENTS.gather(mixed // 11 % len(CLIENTS))
    )


def bots(random: np.random.Generator, size: int, campaign: Plant) -> pl.DataFrame:
    assert campaign.start is not None
    crowd = 8 if campaign.style == "few accounts" else max(40, int(30 * campaign.peak_per_minute))
    number = -(campaign.start // 1000 * 10**8 + random.integers(crowd, size=size))
    age = 5 * HOUR if campaign.style == "new accounts" else (400 + number % 900) * DAY
    weight = 0.2 if campaign.style == "bought accounts" else 0.8
    created = np.full(size, campaign.start) - age
    return _accounts(number, np.full(size, weight), created, pl.repeat("autoposter", size, eager=True))


def _accounts(number: np.ndarray, weight: np.ndarray, created: np.ndarray, client: pl.Series) -> pl.DataFrame:
    return pl.DataFrame(
        {"userId": abs(number), "userWeight": weight, "userCreatedAt": created, "client": client}
    )
