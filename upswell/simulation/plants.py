"""The ground truth of a simulation: planted stories, bot campaigns, regular tags and surges.

Each follows from the seed and its time slot alone, so no stretch depends on an earlier one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from upswell.core.windows import DAY, HOUR, MINUTE, floor
from upswell.simulation import world
from upswell.simulation.world import LANGUAGES, REGIONS, WORDS

TAGS_PER_POST = 2
HALF_LIVES = 5
LONGEST = 4 * HOUR
STYLES = ("new accounts", "few accounts", "new accounts", "bought accounts")
SURGES_PER_DAY = 0.25
WEEK, FIRST_MONDAY = 7 * DAY, 4 * DAY
_STORIES, _CAMPAIGNS, _SURGES = 1, 2, 3


@dataclass(frozen=True)
class Plant:
    kind: Literal["story", "bots", "attack", "evergreen", "weekly", "daily", "surge"]
    tag: str
    """Empty for a surge, in which all everyday traffic triples."""
    region: str = "global"
    start: int | None = None
    """None for a tag that is always there."""
    end: int | None = None
    rise: int = 0
    """Milliseconds from the start to the peak."""
    peak_per_minute: float = 0
    usual_per_minute: float = 0
    """The tag's posts in its region without the story."""
    style: str = ""
    """What gives bots away, or how an attack works."""

    def reaches(self, times_usual: float) -> int:
        """When a story's tag is first used at this multiple of its usual rate."""
        assert self.start is not None
        return self.start + int(self.rise * (times_usual - 1) * self.usual_per_minute / self.peak_per_minute)

    def strength(self, age: np.ndarray) -> np.ndarray:
        """The rate at this time after the start, as a share of the peak."""
        assert self.start is not None and self.end is not None
        if not self.rise:
            return np.ones(len(age))
        fading = 0.5 ** (HALF_LIVES * (age - self.rise) / (self.end - self.start - self.rise))
        return np.minimum(age / self.rise, fading)


def regulars() -> list[Plant]:
    return [
        plant
        for words in LANGUAGES.values()
        for plant in (
            *(Plant("evergreen", tag) for tag in words["evergreen"].split()),
            *(Plant("weekly", tag) for tag in words["weekly"]),
            Plant("daily", words["morning"]),
        )
    ]


def stories(seed: int, rate: float, per_day: float, start: int, end: int) -> Iterator[Plant]:
    def story(slot: int, begins: int, random: np.random.Generator) -> Plant:
        subjects = _subjects(seed)
        tag, region, rank = subjects[slot % len(subjects)]
        usual = 0.0
        if rank is not None:
            everywhere = np.arange(len(REGIONS))
            traffic = 60 * rate * world.SHARES * world.rhythm(np.array(begins), everywhere)
            usual = float(TAGS_PER_POST * traffic @ world.share_of_english_tag(rank))
        # On a busy platform, some stories stay as small as on a quiet one.
        smallest, largest = min(3.0, 3 * rate), 12 * rate
        peak = max(smallest * (largest / smallest) ** random.random(), 10 * usual)
        rise = int(random.uniform(1, 6) * MINUTE)
        ends = begins + rise + int(HALF_LIVES * random.uniform(8, 30) * MINUTE)
        return Plant("story", tag, region, begins, ends, rise, round(peak, 4), round(usual, 4))

    return scheduled(story, [seed, _STORIES], per_day, start, end)


def campaigns(seed: int, rate: float, per_day: float, start: int, end: int) -> Iterator[Plant]:
    def campaign(slot: int, begins: int, random: np.random.Generator) -> Plant:
        tags = campaign_tags(seed)
        region = REGIONS[random.choice(len(REGIONS), p=world.SHARES)]["name"]
        ends = begins + int(random.uniform(95, 110) * MINUTE)
        peak = round(random.uniform(4, 7) * rate, 4)
        return Plant(
            "bots", tags[slot % len(tags)], region, begins, ends, 0, peak, 0, STYLES[slot % len(STYLES)]
        )

    return scheduled(campaign, [seed, _CAMPAIGNS], per_day, start, end)


def surges(seed: int, start: int, end: int) -> Iterator[Plant]:
    def surge(slot: int, begins: int, random: np.random.Generator) -> Plant:
        return Plant("surge", "", start=begins, end=begins + HOUR)

    return scheduled(surge, [seed, _SURGES], SURGES_PER_DAY, start, end)


def shows(rate: float, start: int, end: int) -> Iterator[Plant]:
    offsets = {region["name"]: int(offset) for region, offset in zip(REGIONS, world.OFFSETS, strict=True)}
    for show in WORDS["shows"]:
        first = FIRST_MONDAY + show["day"] * DAY + show["hour"] * HOUR - offsets[show["region"]]
        for begins in range(first + floor(start - first, WEEK), end, WEEK):
            if start < begins + 2 * HOUR:
                yield Plant("weekly", show["tag"], show["region"], begins, begins + 2 * HOUR, 0, 10 * rate)


def scheduled(
    make: Callable[[int, int, np.random.Generator], Plant],
    seed: list[int],
    per_day: float,
    start: int,
    end: int,
) -> Iterator[Plant]:
    """One plant begins in each slot of the clock: no lull is long, and no slot needs an earlier one."""
    if not per_day:
        return
    length = int(DAY / max(per_day, 1e-6))
    for slot in range(max(start - LONGEST, 0) // length, end // length + 1):
        random = np.random.default_rng([*seed, slot])
        begins = int((slot + random.random() / 2) * length) // 1000 * 1000
        plant = make(slot, begins, random)
        if begins < end and start < (plant.end or 0):
            yield plant


@cache
def _subjects(seed: int) -> list[tuple[str, str, int | None]]:
    """Tag, region and, for a tag that is in everyday use, its rank. Taken in turn, they seldom recur."""
    subjects: list[tuple[str, str, int | None]] = [
        (words["story"].format(place=place, event=event), region["name"], None)
        for region in REGIONS
        for words in [LANGUAGES[region["lang"]]]
        for place in region["places"].split()
        for event in words["events"].split()
    ]
    subjects += [(tag, "global", None) for tag in _pairs("world_subjects", "world_turns")]
    subjects += [(tag, "global", rank) for rank, tag in enumerate(world.NAMES[0]) if 20 <= rank < 200]
    return [subjects[index] for index in np.random.default_rng([seed, _STORIES]).permutation(len(subjects))]


@cache
def campaign_tags(seed: int) -> list[str]:
    return np.random.default_rng([seed, _CAMPAIGNS]).permutation(_pairs("lures", "prizes")).tolist()


def _pairs(firsts: str, seconds: str) -> list[str]:
    return [first + second for first in WORDS[firsts].split() for second in WORDS[seconds].split()]
