import math

import pytest

from tests.support.scenes import MONDAY, NOW, entry, names, posts, ranker, steady
from upswell.core.events.tags import tag_hash
from upswell.core.scoring.explain import explain
from upswell.core.windows import DAY, HOUR, MINUTE


@pytest.mark.parametrize(("window", "length"), [("24h", 14 * HOUR), ("1h", 25 * MINUTE), ("5m", 4 * MINUTE)])
def test_a_weekly_tag_is_no_news(window, length):
    days = [posts("monday", 5 if back % 7 else 500, NOW - back * DAY, length) for back in range(29)]
    today = ranker(*days, posts("quake", 80), window=window)
    assert names(today)[0] == "quake"
    assert names(today, "count")[0] == "monday"


def test_a_weekly_tag_is_news_on_another_day():
    days = [posts("monday", 5 if back % 7 else 500, MONDAY + DAY - back * DAY, DAY) for back in range(-1, 29)]
    monday = ranker(*days, window="24h", at=MONDAY + DAY)
    assert names(monday) == []
    assert entry(monday, "monday").expected == pytest.approx(500, rel=0.05)
    thursday = NOW + 3 * DAY
    assert names(ranker(*days, posts("monday", 60, thursday), at=thursday)) == ["monday"]


@pytest.mark.parametrize("window", ["5m", "1h", "24h"])
def test_tripled_traffic_makes_no_trend(window):
    rates = {"big": 60, "middle": 36, "small": 12}
    usual = [steady(tag, rate, days=4) for tag, rate in rates.items()]
    hours = 25 if window == "24h" else 2
    more = [posts(tag, 2 * rate * hours, NOW, hours * HOUR, userId=None) for tag, rate in rates.items()]
    tripled = ranker(*usual, *more, posts("news", 8), window=window)
    assert names(tripled) == ["news"]
    assert "times its usual level" in explain(tripled, tag_hash("big")).reason


def test_a_tag_is_not_excused_by_its_own_surge_and_hides_no_other():
    usual = [steady("giant", 120, days=3), steady("small", 12, days=3), steady("calm", 24, days=3)]
    assert names(ranker(usual[0], posts("giant", 600))) == ["giant"]
    assert names(ranker(*usual, posts("giant", 5_000), posts("small", 50))) == ["giant", "small"]


def test_a_small_language_has_its_own_list():
    both = posts("a", 1_000, lang="en"), posts("b", 20, lang="et")
    assert names(ranker(*both, lang="et")) == ["b"]
    assert names(ranker(*both)) == ["a", "b"]


@pytest.mark.parametrize("days", [0, 3])
def test_a_small_site_sets_its_own_minimum(days):
    site = steady("cats", 2, days), posts("picnic", 3)
    assert names(ranker(*site, min_authors=3)) == ["picnic"]
    why = explain(ranker(*site), tag_hash("Picnic"))
    assert not why.listed
    assert why.reason.startswith("Not trending: 3 authors used it, and a trend needs at least 5.")


def test_a_small_trend_is_found_beside_a_giant():
    scene = ranker(steady("giant", 300, days=2), steady("small", 4, days=2), posts("small", 40))
    assert names(scene) == ["small"]
    assert explain(scene, tag_hash("small")).reason == (
        "Trending at number 1: 44 authors used it, where about 4 would at this time."
    )
    assert "It takes 392 to be unusual" in explain(scene, tag_hash("giant")).reason


@pytest.mark.parametrize("window", ["5m", "1h", "24h"])
def test_yesterdays_spike_does_not_hide_todays(window):
    usual, today = steady("volcano", 6), posts("volcano", 300)
    calm = entry(ranker(usual, today, window=window), "volcano", "trending")
    yesterday = posts("volcano", 3_000, NOW - DAY - 2 * HOUR)
    after = entry(ranker(usual, yesterday, today, window=window), "volcano", "trending")
    assert after.score == pytest.approx(calm.score, rel=0.1)


def test_a_tag_that_often_bursts_needs_a_larger_burst():
    bursts = [posts("jumpy", 100, NOW - back * 29 * HOUR) for back in range(1, 6)]
    scene = ranker(steady("jumpy", 6), steady("calm", 6), *bursts, posts("calm", 300), posts("jumpy", 300))
    assert entry(scene, "calm", "trending").score > 4 * entry(scene, "jumpy", "trending").score


@pytest.mark.parametrize(("window", "late"), [("5m", 50_000), ("24h", 29 * MINUTE)])
def test_the_expectation_follows_the_real_span(window, late):
    scene = ranker(steady("calm", 60, days=4, end=NOW + HOUR), window=window, at=NOW + late)
    minutes = (scene.span.end - scene.span.start) / MINUTE
    for sort in ("count", "zscore"):
        assert entry(scene, "calm", sort).expected == pytest.approx(minutes, rel=0.005)


def test_with_no_history_trends_go_by_authors():
    scene = ranker(posts("loud", 60, authors=20), posts("wide", 30), posts("tiny", 4))
    assert [(row.hashtag, row.expected) for row in scene.rank("trending", 10)] == [
        ("wide", None),
        ("loud", None),
    ]
    assert "too little history" in explain(scene, tag_hash("wide")).reason
    assert entry(ranker(steady("old", 2), posts("wide", 30)), "wide").expected == 0


def test_velocity_follows_its_formula():
    at = NOW - 15 * MINUTE
    scene = ranker(posts("up", 10, NOW - 90 * MINUTE), posts("up", 30, at, 0), posts("new", 7, NOW, 0))
    assert entry(scene, "up", "velocity").score == pytest.approx(30 * math.log(4), abs=0.001)
    assert entry(scene, "new", "velocity").score == pytest.approx(7 * math.log(2), abs=0.001)


def test_doubtful_authors_count_for_less():
    regulars = steady("regulars", 2, authors=40)
    known = tuple(f"regulars-{number}" for number in range(30))
    young = (NOW - DAY, NOW - 99 * DAY, NOW - 99 * DAY)
    scene = ranker(
        regulars,
        posts("full", 30, userId=known, userWeight=1.0, userCreatedAt=NOW - 99 * DAY),
        posts("silent", 30, userId=known),
        posts("young", 30, userId=known, userCreatedAt=young),
        posts("strangers", 30),
        posts("light", 30, userId=known, userWeight=0.2),
    )
    scores = {row.hashtag: row.score for row in scene.rank("trending", 10)}
    assert list(scores) == ["full", "silent", "young", "strangers", "light"]
    assert [scores[name] for name in ("full", "silent", "young", "light")] == [30, 30, 25, 6]
    assert "20% of a vote" in explain(scene, tag_hash("light")).reason
