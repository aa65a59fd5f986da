"""The simulated world: its regions, their daily and weekly rhythm, and the tags that they use every day."""

import tomllib
from importlib.resources import files

import numpy as np
import polars as pl

from upswell.core.windows import DAY, HOUR

WORDS = tomllib.loads(files(__package__).joinpath("vocabulary.toml").read_text(encoding="utf-8"))
LANGUAGES: dict[str, dict] = WORDS["languages"]
REGIONS: list[dict] = WORDS["regions"]
SHARES = np.array([region["weight"] for region in REGIONS]) / sum(region["weight"] for region in REGIONS)
LANGUAGE_OF_REGION = np.array([list(LANGUAGES).index(region["lang"]) for region in REGIONS])
OFFSETS = np.array([int(region["hours"] * HOUR) for region in REGIONS])

DAILY_SWING, BUSIEST_HOUR, WEEKEND_BOOST = 0.6, 17, 1.2
MAX_RHYTHM = (1 + DAILY_SWING) * WEEKEND_BOOST
RECURRING_TAGS = 20_000
# The shares of everyday tags that are of each special sort. The rest follow Zipf's law.
ONE_OFF, IN_ENGLISH, WEEKLY, WEEKLY_OFF_DAY, MORNING = 0.2, 0.2, 0.08, 0.001, 0.1


def _names(words: dict) -> list[str]:
    topics = words["topics"].split()
    lesser = [topic + ending for ending in words["endings"].split() for topic in topics]
    return words["evergreen"].split() + topics + lesser


NAMES = [_names(words) for words in LANGUAGES.values()]
_SIZES = np.array([len(names) for names in NAMES])
_FIRSTS = np.cumsum(_SIZES) - _SIZES
_ALL_NAMES = pl.Series([name for names in NAMES for name in names])
_MORNINGS = pl.Series([words["morning"] for words in LANGUAGES.values()])
_WEEKLIES = pl.Series(
    [
        {day: tag for tag, day in words["weekly"].items()}.get(day)
        for words in LANGUAGES.values()
        for day in range(7)
    ]
)


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """Numbers that look random, and are the same each time."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed ^ mixed >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(24)).astype(
        np.int64
    )


def local_clock(time: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hour of the day, and the weekday with Monday as 0."""
    local = time + OFFSETS[region]
    return local % DAY / HOUR, (local // DAY + 3) % 7


def rhythm(time: np.ndarray, region: np.ndarray) -> np.ndarray:
    """A region's traffic, as a multiple of its weekday mean."""
    hour, weekday = local_clock(time, region)
    daily = 1 + DAILY_SWING * np.cos((hour - BUSIEST_HOUR) * np.pi / 12)
    return daily * np.where(weekday >= 5, WEEKEND_BOOST, 1)


def everyday_tags(random: np.random.Generator, time: np.ndarray, region: np.ndarray) -> pl.Series:
    size, language = len(time), LANGUAGE_OF_REGION[region]
    hour, weekday = local_clock(time, region)
    tongue = np.where(random.random(size) < IN_ENGLISH, 0, language)
    rank = ((RECURRING_TAGS + 1) ** random.random(size)).astype(np.int64) - 1
    # Real tags vary by more than chance: each hour, a tag loses another share of its posts to one-offs.
    loss = scrambled(scrambled(rank) + time // HOUR) % 1_000 / 1_000 * 2 * ONE_OFF
    rank = np.where(random.random(size) < loss, random.integers(RECURRING_TAGS, 10**9, size), rank)
    number, name = np.divmod(rank, _SIZES[tongue])
    luck = random.random(size)
    day = np.where(luck < 7 * WEEKLY_OFF_DAY, random.integers(7, size=size), weekday)
    drawn = pl.DataFrame(
        {
            "name": _ALL_NAMES.gather(_FIRSTS[tongue] + name),
            "number": number,
            "weekly": _WEEKLIES.gather(7 * language + day),
            "is_weekly": luck < WEEKLY,
            "morning": _MORNINGS.gather(language),
            "is_morning": (luck > 1 - MORNING) & (hour >= 6) & (hour < 10),
        }
    )
    numbered = pl.when(pl.col("number") > 0).then(pl.format("{}{}", "name", "number"))
    special = pl.when("is_weekly").then("weekly").when("is_morning").then("morning")
    return drawn.select(pl.coalesce(special, numbered, "name").alias("tag")).to_series()


def share_of_english_tag(rank: int) -> np.ndarray:
    """Roughly what share of each region's everyday tags is the English one of this rank."""
    zipf = np.log((rank + 2) / (rank + 1)) / np.log(RECURRING_TAGS + 1)
    return zipf * (1 - ONE_OFF) * (1 - WEEKLY) * np.where(LANGUAGE_OF_REGION == 0, 1, IN_ENGLISH)
