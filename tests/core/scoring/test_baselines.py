import numpy as np
import polars as pl
import pytest

from tests.support.scenes import MONDAY, NOW, entry, names, posts, ranker, steady
from upswell.core.events.tags import tag_hash
from upswell.core.scoring import baselines
from upswell.core.scoring.baselines import Baseline, make_baseline
from upswell.core.scoring.history import HISTORY, HOURS, History, day_rows, hour_rows, observed_hours
from upswell.core.windows import DAY, HOUR, MINUTE
from upswell.storage.packing import pack, unpack

NO_SOURCES = pl.DataFrame(schema={"region": pl.String, "client": pl.String, "count": pl.Int64})


def random_uses(size=20_000, tags=30, days=9):
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "tag": (tags ** random.random(size)).astype(np.uint64),
            "time": MONDAY - 1 - random.integers(days * DAY, size=size),
            "author": random.integers(200, size=size),
        }
    )


def baseline_of(uses, gaps=(), **options):
    hours = hour_rows(uses)
    totals = hours.group_by("hour").agg(pl.sum("count"))
    observed = observed_hours(totals, MONDAY, uses["time"].min(), gaps)
    return make_baseline(History(hours, day_rows(uses), totals, NO_SOURCES), observed, MONDAY, **options)


@pytest.mark.parametrize(
    ("window", "length", "lag"), [("5m", 5 * MINUTE, HOUR), ("1h", HOUR, HOUR), ("24h", DAY, DAY)]
)
def test_each_window_has_its_own_mean_and_spread_with_quiet_hours_as_zeros(window, length, lag):
    uses, end = random_uses(), MONDAY - lag
    table = baseline_of(uses).table()
    assert len(table) == 29
    for row in table.iter_rows(named=True):
        times = uses.filter(tag=row["tag"])["time"].to_numpy()
        counts, _ = np.histogram(times, np.arange(end - 7 * DAY, end + 1, length) - 0.5)
        assert (row[f"mean_{window}"], row[f"spread_{window}"]) == pytest.approx(
            (counts.mean(), counts.std())
        )


def test_zscore_follows_its_formula():
    mornings = [posts("tea", 48, MONDAY - back * DAY + 8 * HOUR) for back in range(9)]
    hourly = np.array([48] + [0] * 23)
    scene = ranker(*mornings, posts("tea", 30))
    assert entry(scene, "tea", "zscore").score == pytest.approx((30 - 2) / (hourly.std() + 1), abs=0.001)


def test_the_curve_knows_the_hour_of_day():
    mornings = [posts("tea", 100, MONDAY - back * DAY + 8 * HOUR, HOUR) for back in range(9)]
    scene = ranker(steady("other", 10), *mornings, at=MONDAY + 8 * HOUR)
    assert names(scene) == []
    curve = scene.baseline.expected_posts(tag_hash("tea"), MONDAY + HOUR * np.arange(25))
    assert curve[7] == pytest.approx(100, rel=0.05)
    assert np.delete(curve, 7).max() < 0.5


def test_an_outage_is_not_a_quiet_time():
    usual = steady("calm", 24, days=12)
    down = pl.col("timestamp").is_between(MONDAY - 4 * DAY - 90 * MINUTE, MONDAY + 20 * MINUTE)
    scene = ranker(usual.filter(~down))
    assert names(scene) == []
    assert [entry(scene, "calm", sort).expected for sort in ("count", "zscore")] == pytest.approx(
        [24, 24], abs=0.2
    )


def test_a_gap_in_the_archive_is_left_out_however_small_the_site():
    times = np.arange(MONDAY - 9 * DAY, MONDAY, 30 * MINUTE)
    gap = MONDAY - 6 * DAY, MONDAY - 2 * DAY
    uses = pl.DataFrame({"time": times, "author": times}).with_columns(tag=pl.lit(1, pl.UInt64))
    uses = uses.filter(~pl.col("time").is_between(*gap, closed="left"))
    assert baseline_of(uses, [gap]).table()["mean_1h"][0] == 2
    assert baseline_of(uses).table()["mean_1h"][0] < 1


def test_a_region_that_came_online_lately_has_no_trends_for_that():
    scene = ranker(steady("old", 2, days=12), steady("usual", 30, days=2, region="new"), region="new")
    assert names(scene) == []
    assert entry(scene, "usual").expected == pytest.approx(30, rel=0.02)


def test_a_window_needs_a_day_of_history_before_it():
    def expected(hours, window):
        return entry(ranker(posts("tag", 10 * hours, NOW, hours * HOUR), window=window), "tag").expected

    assert [expected(20, "1h"), expected(40, "24h")] == [None, None]
    assert [expected(40, "1h"), expected(60, "24h")] == pytest.approx([10, 245], rel=0.02)


def test_a_tag_below_a_raised_floor_is_taken_to_be_like_the_smallest_kept(monkeypatch):
    monkeypatch.setattr(baselines, "MAX_TAGS", 120)
    monkeypatch.setattr(baselines, "MAX_CURVES", 5)
    uses, day = random_uses(40_000, tags=300, days=3), [MONDAY, MONDAY + DAY]
    whole = baseline_of(uses)
    assert (len(whole.tags), len(whole.curves)) == (120, 6)
    assert whole.expected_posts(110, day) < whole.expected_posts(299, day) < whole.expected_posts(20, day)
    part = baseline_of(uses, only=np.array([2, 10, 299], np.uint64))
    for tag in (2, 10, 299):
        assert part.expected_posts(tag, day) == whole.expected_posts(tag, day)


def test_the_largest_baseline_packs_under_a_megabyte():
    small, noise = baseline_of(random_uses(2_000)), np.random.default_rng(0).bytes
    assert unpack(pack(small), Baseline).table().equals(small.table())
    for name in (
        "curves",
        "tags",
        "curve",
        "peak",
        "posts_per_author",
        "distinct",
        "swing",
        "mean",
        "spread",
    ):
        array = getattr(small, name)
        rows = 1 + (baselines.MAX_CURVES if name == "curves" else baselines.MAX_TAGS)
        setattr(small, name, np.frombuffer(noise(rows * array[:1].nbytes), array.dtype))
    assert len(pack(small)) < 1_000_000


def test_a_scope_of_one_off_tags_has_a_baseline_with_no_tag():
    times = np.arange(MONDAY - HISTORY, MONDAY, HOUR)
    empty = baseline_of(pl.DataFrame({"tag": times.astype(np.uint64), "time": times, "author": times}))
    assert (empty.hours, len(empty.table())) == (HOURS, 0)
    assert empty.expected_posts(7, [MONDAY, MONDAY + DAY]) == [0]
