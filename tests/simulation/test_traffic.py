import json
from collections import Counter

import polars as pl
import pytest

from tests.support.oracle import exact_counts, fold
from upswell.core.events.parsing import parse_messages
from upswell.core.windows import DAY, HOUR, MINUTE
from upswell.simulation import attacks, plants, world
from upswell.simulation.traffic import Simulation, messages

MONDAY = 1_772_409_600_000
SIMULATION = Simulation(seed=3, rate=0.3)


def posts(start, end, simulation=SIMULATION):
    return pl.concat(simulation.posts(start, end))


@pytest.fixture(scope="module")
def day():
    return posts(MONDAY, MONDAY + DAY)


def test_stretches_join_up_wherever_they_are_cut():
    start, cut, end = MONDAY - HOUR, MONDAY + 1_234, MONDAY + HOUR
    assert pl.concat([posts(start, cut), posts(cut, end)]).equals(posts(start, end))


def test_other_options_give_other_post_ids(day):
    for other in (Simulation(seed=4, rate=0.3), Simulation(seed=3, rate=0.1)):
        assert set(posts(MONDAY, MONDAY + HOUR, other)["postId"]).isdisjoint(day["postId"])


def test_every_message_is_a_valid_event(day):
    parsed = parse_messages(messages(day), day["sent"])
    assert parsed.posts["reason"].null_count() == len(day)
    assert parsed.posts["time"].equals(day["timestamp"], check_names=False)
    assert parsed.posts["account_created"].equals(day["userCreatedAt"], check_names=False)


def test_every_name_is_one_whole_tag():
    names = [name for names in world.NAMES for name in names]
    names += [plant.tag for plant in Simulation().planted(MONDAY, MONDAY + 14 * DAY) if plant.tag]
    values = [json.dumps({"postId": "p", "text": f"#{name}"}).encode() for name in names]
    assert parse_messages(pl.Series(values), MONDAY).uses["spelling"].to_list() == names


def test_some_posts_are_late_and_some_repeated(day):
    first = day.unique("postId", keep="first")
    assert 0.005 < 1 - len(first) / len(day) < 0.02
    assert 0.005 < (first["sent"] > first["timestamp"]).mean() < 0.03
    assert day.drop("sent").n_unique() == len(first)


def test_most_tags_are_used_once_and_an_evergreen_leads(day):
    counts = day["hashtags"].explode().drop_nulls().str.to_lowercase().value_counts(sort=True)
    assert (counts["count"] == 1).mean() > 0.7
    assert counts["hashtags"][0] == "news"


def test_traffic_follows_the_local_day_and_week():
    week = posts(MONDAY, MONDAY + 7 * DAY, Simulation(rate=0.05, stories_per_day=0, campaigns_per_day=0))
    tokyo = Counter((week.filter(region="JP/Tokyo")["sent"] + 9 * HOUR) % DAY // (6 * HOUR))
    assert tokyo[2] > 2 * tokyo[0]
    weekly = week.filter(pl.col("hashtags").list.contains("MondayMotivation"), region="GB/London")
    assert (weekly["timestamp"] < MONDAY + DAY).mean() > 0.8


def test_stories_and_bots_are_where_they_are_said_to_be(day):
    uses = day.explode("hashtags")
    inside = [plant for plant in SIMULATION.planted(MONDAY, MONDAY + DAY) if (plant.start or 0) > MONDAY]
    inside = [plant for plant in inside if plant.end < MONDAY + DAY and not plant.usual_per_minute]
    inside = [plant for plant in inside if plant.tag]
    assert {plant.kind for plant in inside} == {"story", "bots", "weekly"}
    for plant in inside:
        own = uses.filter(hashtags=plant.tag)
        assert plant.start <= own["timestamp"].min() < own["timestamp"].max() < plant.end
        assert plant.end - plant.start < plants.LONGEST
        assert plant.region == "global" or set(own["region"]) == {plant.region}
        assert (own["client"].n_unique() == 1) == (plant.kind == "bots")


def test_a_surge_triples_everyday_traffic():
    simulation = Simulation(rate=0.3, stories_per_day=0, campaigns_per_day=0)
    surge = next(plant for plant in simulation.planted(MONDAY, MONDAY + 7 * DAY) if plant.kind == "surge")
    during, before = (
        len(posts(start, start + HOUR, simulation)) for start in (surge.start, surge.start - HOUR)
    )
    assert 2.3 < during / before < 3.7


def test_by_default_stories_and_bots_are_under_way_at_any_time():
    simulation = Simulation(seed=1)
    for now in range(MONDAY + HOUR, MONDAY + DAY, 47 * MINUTE):
        events = map(json.loads, messages(posts(now - 5 * MINUTE, now, simulation)))
        listed = {key for key, row in exact_counts(events).items() if row.authors >= 5}
        kinds = Counter(plant.kind for plant in simulation.planted(now - 1, now) if fold(plant.tag) in listed)
        assert kinds["story"] >= 2
        assert kinds["bots"] >= 1


def test_attacks_are_laid_over_the_same_traffic(day):
    hostile = Simulation(seed=3, rate=0.3, attacks_per_day=8)
    attacked = posts(MONDAY, MONDAY + DAY, hostile)
    assert attacked.filter(pl.col("userId").str.starts_with("u")).equals(day)
    assert parse_messages(messages(attacked), attacked["sent"]).posts["reason"].null_count() == len(attacked)
    planted = hostile.planted(MONDAY, MONDAY + DAY)
    assert {plant.style for plant in planted} >= attacks.STYLES.keys()
    stories = {
        plant.tag for plant in hostile.planted(MONDAY - DAY, MONDAY + 2 * DAY) if plant.kind == "story"
    }
    assert {plant.tag for plant in planted if plant.kind == "attack"} <= stories
    assert (
        not attacked.select("postId", "kind")
        .filter(pl.col("postId").str.contains("-p"))
        .is_duplicated()
        .any()
    )
