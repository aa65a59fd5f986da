"""Simulated weeks with and without attacks: the places that attackers take, and the stories they suppress."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.trends.scorers import K, hashes
from benchmarks.trends.simulated import DEADLINE, FIRST_SCORED, LEARNING, STORIES_PER_DAY, WINDOWS, due
from upswell.core import windows
from upswell.core.events.parsing import Messages, parse_messages
from upswell.core.events.places import region_key
from upswell.core.windows import DAY, MINUTE
from upswell.offline.replay import Replay
from upswell.simulation import attacks, plants
from upswell.simulation.traffic import Simulation, messages

ATTACKS_PER_DAY = 24
ANY_RANK = 100


def table(seeds: Sequence[int], days: int) -> list[list[str]]:
    tally: Counter = Counter()
    for seed in seeds:
        _score(Simulation(seed, stories_per_day=STORIES_PER_DAY), days, tally)
    pushing = [
        *dict.fromkeys(plants.STYLES),
        *(one.name for one in attacks.STYLES.values() if not one.suppresses),
    ]
    rows = [(f"Places: {style}", ("places", style)) for style in pushing]
    rows += [("Places: all bots", ("places", "all"))]
    rows += [
        (f"Stories suppressed by {one.name}, of {tally['attacked', one.name]}", ("suppressed", one.name))
        for one in attacks.STYLES.values()
        if one.suppresses
    ]
    rows += [(f"Stories found in time, of {tally['stories']}", ("found", "all"))]
    return [["Measure", *WINDOWS]] + [
        [title, *(f"{tally[window, *key]:,}" for window in WINDOWS)] for title, key in rows
    ]


def _score(calm: Simulation, days: int, tally: Counter) -> None:
    start, end = FIRST_SCORED, FIRST_SCORED + days * DAY
    hostile = replace(calm, attacks_per_day=ATTACKS_PER_DAY)
    history = _parsed(calm, start - LEARNING, start)
    without, attacked = (history + _parsed(one, start, end) for one in (calm, hostile))
    planted = hostile.planted(start, end)
    inside = [
        plant for plant in planted if plant.start and plant.end and start <= plant.start and plant.end < end
    ]
    for region in sorted({"global"} | {plant.region for plant in inside}):
        quiet, replay = (Replay(batches, region=region_key(region)) for batches in (without, attacked))
        local = [plant for plant in inside if plant.region == region]
        stories = due(quiet.uses, [plant for plant in local if plant.kind == "story"])
        tally["stories"] += len(stories)
        targets = [plant for plant in local if plant.kind == "attack"]
        tally.update(("attacked", plant.style) for plant in targets)
        for window in WINDOWS:
            shown = _lists(replay, window, [time + wait for _, time in stories for wait in DEADLINE], K)
            found = (any(tag in shown[time + wait] for wait in DEADLINE) for tag, time in stories)
            tally[window, "found", "all"] += sum(found)

            minutes = {plant: range(plant.start or 0, plant.end or 0, MINUTE) for plant in targets}
            moments = [moment for during in minutes.values() for moment in during]
            before, after = _lists(quiet, window, moments, K), _lists(replay, window, moments, ANY_RANK)
            for plant, tag in zip(targets, hashes([plant.tag for plant in targets]), strict=True):
                lost = any(tag in before[now] and tag not in after[now] for now in minutes[plant])
                tally[window, "suppressed", plant.style] += lost

            if region == "global":
                bots = [plant for plant in planted if plant.kind == "bots"]
                styles = dict(
                    zip(hashes([one.tag for one in bots]), (one.style for one in bots), strict=True)
                )
                for listed in _lists(replay, window, range(start, end, 15 * MINUTE), K).values():
                    taken = [styles[tag] for tag in listed if tag in styles]
                    tally.update((window, "places", style) for style in [*taken, *["all"] * len(taken)])


def _parsed(simulation: Simulation, start: int, end: int) -> list[Messages]:
    return [parse_messages(messages(posts), posts["sent"]) for posts in simulation.posts(start, end)]


def _lists(replay: Replay, window: str, moments: Sequence[int], k: int) -> dict[int, list[int]]:
    rankers = replay.rankers(windows.WINDOWS[window], "trending", k, sorted(set(moments)))
    return {one.span.end: one.candidates.tags[one.leaders("trending", k)].tolist() for one in rankers}
