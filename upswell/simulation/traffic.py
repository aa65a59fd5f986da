"""A deterministic traffic generator. Posts follow from the seed and the time, so adjacent ranges that are
generated separately have no gap or overlap.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import polars as pl

from upswell.core.hashing import hash_text
from upswell.core.windows import DAY, HOUR, MINUTE, SECOND, floor
from upswell.simulation import accounts, attacks, plants, world
from upswell.simulation.plants import Plant

# The shares of messages that are of each sort.
LATE, REPEATED, SEARCHES, LOWER_CASE = 0.02, 0.01, 0.06, 0.15
LATEST, SLOWEST_REPEAT = 3 * HOUR, 2 * MINUTE
BLOCK_POSTS = 100_000
_REGION_NAMES = [region["name"] for region in world.REGIONS]
_REGION_LANGUAGES = [region["lang"] for region in world.REGIONS]


@dataclass(frozen=True)
class Simulation:
    seed: int = 0
    rate: float = 1
    """Everyday posts a second, on average. Stories and bots add about half as many again."""
    stories_per_day: float = 144
    campaigns_per_day: float = 24
    attacks_per_day: float = field(default=0, repr=False)  # post ids come from the repr
    """Attacks are laid over the other traffic, which is the same with and without them."""

    def planted(self, start: int, end: int) -> list[Plant]:
        pushed = [plant for attack in self._attacks(start, end) for plant in attack.plants()]
        return [*plants.regulars(), *plants.surges(self.seed, start, end), *self._bursts(start, end), *pushed]

    def posts(self, start: int, end: int) -> Iterator[pl.DataFrame]:
        """The messages with start <= `sent` < end, in that order, in chunks that are never empty.

        Columns are the event's fields, with times in Unix milliseconds, and `sent`.
        """
        steps = (DAY, 6 * HOUR, HOUR, 10 * MINUTE, MINUTE, 10 * SECOND)
        length = next((step for step in steps if self.rate * step / SECOND <= BLOCK_POSTS), SECOND)
        for first in range(floor(start, length), end, length):
            block = _block(self, first, first + length)
            low, high = block["sent"].search_sorted(pl.Series([start, end]), side="left")
            if low < high:
                yield block[low:high]

    def _attacks(self, start: int, end: int) -> Iterator[attacks.Attack]:
        return attacks.attacks(self.seed, self.rate, self.attacks_per_day, self.stories_per_day, start, end)

    def _bursts(self, start: int, end: int) -> list[Plant]:
        return [
            *plants.shows(self.rate, start, end),
            *plants.stories(self.seed, self.rate, self.stories_per_day, start, end),
            *plants.campaigns(self.seed, self.rate, self.campaigns_per_day, start, end),
        ]


def messages(posts: pl.DataFrame) -> pl.Series:
    """Each row's JSON, as Binary."""
    stamp = pl.col("timestamp").cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")
    events = posts.drop("sent").with_columns(stamp, pl.col("userCreatedAt") // SECOND)
    encoded = events.to_struct("value").struct.json_encode()
    return encoded.str.replace('"(?:hashtags|text)":null,', "").cast(pl.Binary)


@lru_cache(maxsize=1)  # live traffic asks for the same block many times
def _block(simulation: Simulation, start: int, end: int) -> pl.DataFrame:
    random = np.random.default_rng([simulation.seed, 0, start])
    busiest = simulation.rate * world.MAX_RHYTHM / SECOND
    surges = plants.surges(simulation.seed, start, end)
    surging = (_arrivals(random, 2 * busiest, *_overlap(surge, start, end)) for surge in surges)
    sent = np.concatenate([_arrivals(random, busiest, start, end), *surging])
    region = random.choice(len(world.SHARES), len(sent), p=world.SHARES)
    kept = random.random(len(sent)) * world.MAX_RHYTHM < world.rhythm(sent, region)
    sent, region = sent[kept], region[kept]
    delay = (random.random(len(sent)) < LATE) * SECOND * (LATEST / SECOND) ** random.random(len(sent))
    time = sent - delay.astype(np.int64)
    authors = accounts.people(random, time, region, simulation.rate)
    everyday = authors.with_columns(
        sent=sent, timestamp=time, place=region, tag=world.everyday_tags(random, time, region), bot=False
    )
    bursts = (_burst(random, plant, simulation.rate, start, end) for plant in simulation._bursts(start, end))
    posts = _as_events(random, pl.concat([everyday, *bursts], rechunk=True), f"{simulation}{start}")
    again = posts.filter(random.random(len(posts)) < REPEATED)
    resent = np.minimum(again["sent"].to_numpy() + random.integers(SLOWEST_REPEAT, size=len(again)), end - 1)
    hostile = [attack.messages(start, end).cast(posts.schema) for attack in simulation._attacks(start, end)]
    return pl.concat([posts, again.with_columns(sent=resent), *hostile]).sort("sent", maintain_order=True)


def _arrivals(random: np.random.Generator, per_millisecond: float, start: int, end: int) -> np.ndarray:
    return random.integers(start, end, random.poisson(per_millisecond * (end - start)))


def _overlap(plant: Plant, start: int, end: int) -> tuple[int, int]:
    return max(start, plant.start or start), min(end, plant.end or end)


def _burst(random: np.random.Generator, plant: Plant, rate: float, start: int, end: int) -> pl.DataFrame:
    assert plant.start is not None
    time = _arrivals(random, plant.peak_per_minute / MINUTE, *_overlap(plant, start, end))
    time = time[random.random(len(time)) < plant.strength(time - plant.start)]
    if plant.region == "global":
        awake = world.SHARES * world.rhythm(np.array(plant.start), np.arange(len(world.SHARES)))
        region = random.choice(len(awake), len(time), p=awake / awake.sum())
    else:
        region = np.full(len(time), _REGION_NAMES.index(plant.region))
    bot = plant.kind == "bots"
    authors = accounts.bots(random, len(time), plant) if bot else accounts.people(random, time, region, rate)
    tag = pl.repeat(plant.tag, len(time), eager=True)
    columns = {"sent": time, "timestamp": time, "place": region, "tag": tag, "bot": np.full(len(time), bot)}
    return authors.hstack(pl.DataFrame(columns))


def _as_events(random: np.random.Generator, posts: pl.DataFrame, block_name: str) -> pl.DataFrame:
    """People add up to two everyday tags, spell as they like, and sometimes search instead."""
    size, time, region = len(posts), posts["timestamp"].to_numpy(), posts["place"].to_numpy()
    human = ~posts["bot"].to_numpy()
    search = pl.lit(pl.Series(human & (random.random(size) < SEARCHES)))
    lower = pl.lit(pl.Series(human & (random.random(size) < LOWER_CASE)))
    first = pl.when(lower).then(pl.col("tag").str.to_lowercase()).otherwise("tag")
    more = [pl.lit(world.everyday_tags(random, time, region)) for _ in range(2)]
    tags = pl.concat_list(first, *more).list.head(
        pl.lit(pl.Series(1 + human * random.integers(3, size=size)))
    )
    return posts.select(
        "sent",
        postId=pl.format(f"{hash_text(block_name):016x}-{{}}", pl.int_range(size)),
        kind=pl.when(search).then(pl.lit("search")).otherwise(pl.lit("post")),
        hashtags=pl.when(~search).then(tags),
        text=pl.when(search).then(
            pl.col("tag").str.replace_all(r"(\p{Ll})(\p{Lu})|_", "$1 $2").str.to_lowercase()
        ),
        timestamp="timestamp",
        region=pl.Series(_REGION_NAMES).gather(region),
        lang=pl.Series(_REGION_LANGUAGES).gather(region),
        userId=pl.format("u{}", "userId"),
        userWeight="userWeight",
        userCreatedAt="userCreatedAt",
        client="client",
    )
