"""Simulated attacks on the lists: some push the attackers' own tags, and some aim to suppress a story.

An attack's messages depend only on the seed and the attack, never on the stretch of time that is asked for.
Unless its style says otherwise, its accounts are old, of full weight, and on ordinary clients.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from upswell.core.windows import DAY, HOUR, MINUTE, SECOND
from upswell.simulation import plants, world
from upswell.simulation.accounts import CLIENTS
from upswell.simulation.plants import Plant


@dataclass(frozen=True)
class Style:
    name: str
    suppresses: bool
    accounts: int
    per_minute: float
    tags: int = 1  # that it pushes
    tags_per_post: int = 1
    weight: float = 1
    age: int = 900 * DAY


STYLES = {
    style.name: style
    for style in (
        Style("stuffing", False, accounts=8, per_minute=3, tags=30, tags_per_post=30),
        Style("flood", True, accounts=2, per_minute=150),
        Style("ring", False, accounts=6, per_minute=40, tags=12),
        Style("flood and delete", True, accounts=1, per_minute=150),
        Style("lone flood", False, accounts=3, per_minute=30),
        Style("pile-on", True, accounts=200, per_minute=20, age=5 * HOUR),
        Style("marked bots", False, accounts=60, per_minute=6, weight=0),
        Style("noise", True, accounts=4, per_minute=300, tags_per_post=5),
    )
}
LENGTH = 45 * MINUTE
DELETED_AFTER = 30 * SECOND
_ATTACKS = 4


@dataclass(frozen=True)
class Attack:
    seed: int
    plant: Plant  # its tag is the story's, or the stem of those that it pushes

    @property
    def style(self) -> Style:
        return STYLES[self.plant.style]

    def plants(self) -> list[Plant]:
        """An `attack` on a story's tag, or `bots` for each tag that is pushed."""
        if self.style.suppresses:
            return [self.plant]
        return [replace(self.plant, kind="bots", tag=f"{self.plant.tag}{n}x") for n in range(self.style.tags)]

    def messages(self, start: int, end: int) -> pl.DataFrame:
        """With the columns of `Simulation.posts`."""
        plant, style = self.plant, self.style
        assert plant.start is not None and plant.end is not None
        random = np.random.default_rng([self.seed, _ATTACKS, plant.start])
        size = round(style.per_minute * (plant.end - plant.start) / MINUTE)
        sent, account = (
            random.integers(plant.start, plant.end, size),
            random.integers(style.accounts, size=size),
        )
        name = f"a{self.seed}-{plant.start // SECOND}-{list(STYLES).index(style.name)}"
        region = next((one for one in world.REGIONS if one["name"] == plant.region), world.REGIONS[0])
        posts = pl.DataFrame({"sent": sent}).with_columns(
            postId=pl.format(f"{name}-p{{}}", pl.int_range(size)),
            kind=pl.lit("post"),
            hashtags=self._tags(random, size),
            text=None,
            timestamp="sent",
            region=pl.lit(region["name"]),
            lang=pl.lit(region["lang"]),
            userId=pl.format(f"{name}-{{}}", pl.lit(pl.Series(account))),
            userWeight=style.weight,
            userCreatedAt=plant.start - style.age,
            client=CLIENTS.gather(world.scrambled(account + plant.start) % len(CLIENTS)),
        )
        if style.name == "flood and delete":
            later = pl.col("sent") + DELETED_AFTER
            posts = pl.concat([posts, posts.with_columns(sent=later, kind=pl.lit("delete"))])
        return posts.filter(pl.col("sent").is_between(start, end, "left"))

    def _tags(self, random: np.random.Generator, size: int) -> pl.Series:
        uses = size * self.style.tags_per_post
        if self.style.name == "noise":  # made-up tags, so that all traffic seems to surge
            tags = "z" + pl.Series(random.integers(10**12, size=uses)).cast(pl.String)
        else:
            names = pl.Series([plant.tag for plant in self.plants()])
            tags = names.gather(np.arange(uses) % len(names))
        return tags.reshape((size, self.style.tags_per_post)).arr.to_list()


def attacks(
    seed: int, rate: float, per_day: float, stories_per_day: float, start: int, end: int
) -> Iterator[Attack]:
    """The styles take turns. One that suppresses goes for the next story to break, from its start."""

    def attack(slot: int, begins: int, random: np.random.Generator) -> Plant:
        style = list(STYLES.values())[slot % len(STYLES)]
        stems = plants.campaign_tags(seed)
        tag, region = stems[slot % len(stems)], random.choice([one["name"] for one in world.REGIONS])
        if style.suppresses:
            coming = plants.stories(seed, rate, stories_per_day, begins, begins + 2 * HOUR)
            story = next((story for story in coming if (story.start or 0) >= begins), None)
            if story is None:
                return Plant("attack", "")  # with no end, it is never under way
            tag, region, begins = story.tag, story.region, story.start or 0
        return Plant("attack", tag, str(region), begins, begins + LENGTH, 0, style.per_minute, 0, style.name)

    # Two that go for one story in one way are the same attack.
    for plant in dict.fromkeys(
        plants.scheduled(attack, [seed, _ATTACKS], per_day, start - DELETED_AFTER, end)
    ):
        yield Attack(seed, plant)
