"""Simulated weeks, in which it is known which tags are stories, and which are regulars or bots."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from benchmarks.trends.scorers import SCORERS, Scorers, hashes
from upswell.core.events.parsing import parse_messages
from upswell.core.events.places import region_key
from upswell.core.scoring.ranking import Policy
from upswell.core.windows import DAY, FIVE_MINUTES, MINUTE, SECOND
from upswell.simulation.plants import Plant
from upswell.simulation.traffic import Simulation, messages

FIRST_SCORED = 20_500 * DAY
LEARNING = 21 * DAY
STORIES_PER_DAY = 48
WINDOWS = ("5m", "1h")
TIMES_USUAL = 5
NOISE = ("evergreen", "daily", "weekly", "bots")
DEADLINE = range(0, MINUTE + 1, 20 * SECOND)


def table(seeds: Sequence[int], days: int) -> list[list[str]]:
    tally: Counter = Counter()
    for seed in seeds:
        simulation = Simulation(seed, stories_per_day=STORIES_PER_DAY)
        start, end = FIRST_SCORED, FIRST_SCORED + days * DAY
        batches = [
            parse_messages(messages(posts), posts["sent"])
            for posts in simulation.posts(start - LEARNING, end)
        ]
        plants = simulation.planted(start, end)
        stories = [
            plant for plant in plants if plant.kind == "story" and start <= plant.start and plant.end < end
        ]
        for region in sorted({"global"} | {story.region for story in stories}):
            scorers = Scorers(batches, region_key(region))
            local = [story for story in stories if story.region == region]
            _find_stories(scorers, due(scorers.replay.uses, local), tally)
            if region == "global":
                _count_places(scorers, plants, range(start, end, 15 * MINUTE), tally)

    rows = [["Scorer", "Window", f"Stories found in time, of {tally['stories']}"]]
    rows[0] += [f"Places: {kind}" for kind in (*NOISE, "all four", "stories")]
    for window in WINDOWS:
        for scorer in SCORERS:
            places = [tally[scorer, window, kind] for kind in NOISE]
            places += [sum(places), tally[scorer, window, "story"]]
            found = tally[scorer, window, "found"] / tally["stories"]
            rows.append([scorer, window, f"{found:.1%}", *(f"{count:,}" for count in places)])
    return rows


def due(uses: pl.DataFrame, stories: list[Plant]) -> list[tuple[int, int]]:
    """Each story's tag, and when it first had 5× its usual rate and the minimum of authors in 5 minutes."""
    tags = hashes([story.tag for story in stories])
    uses = uses.filter(pl.col("tag").is_in(pl.Series(tags, dtype=pl.UInt64).implode()))
    found = []
    for story, tag in zip(stories, tags, strict=True):
        own = uses.filter(pl.col("tag") == pl.lit(tag, pl.UInt64))
        times, authors = own["time"].to_numpy(), own["author"].to_numpy()
        risen = story.reaches(TIMES_USUAL)
        for now in [risen, *times[(times > risen) & (times < story.end)].tolist()]:
            recent = authors[(times > now - FIVE_MINUTES.length) & (times <= now)]
            if len(np.unique(recent)) >= Policy.min_authors:
                found.append((tag, now))
                break
    return found


def _find_stories(scorers: Scorers, stories: list[tuple[int, int]], tally: Counter) -> None:
    tally["stories"] += len(stories)
    moments = sorted({time + wait for _, time in stories for wait in DEADLINE})
    for window in WINDOWS if stories else ():
        for scorer, shown in scorers.lists(window, moments).items():
            lists = dict(zip(moments, shown, strict=True))
            found = (any(tag in lists[time + wait] for wait in DEADLINE) for tag, time in stories)
            tally[scorer, window, "found"] += sum(found)


def _count_places(scorers: Scorers, plants: list[Plant], moments: range, tally: Counter) -> None:
    kinds = dict(zip(hashes([plant.tag for plant in plants]), (plant.kind for plant in plants), strict=True))
    for window in WINDOWS:
        for scorer, lists in scorers.lists(window, moments).items():
            for listed in lists:
                tally.update((scorer, window, kinds.get(tag)) for tag in listed)
