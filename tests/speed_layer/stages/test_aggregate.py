"""Micro-batches on real state files, with a clock that the test sets."""

import numpy as np
import pytest

from tests.support.batch_views import publish_batch
from tests.support.posts import NOON, post
from tests.support.shards import Shards
from upswell.core.moderation.decisions import Decision
from upswell.core.moderation.rules import Rules
from upswell.core.windows import DAY, HOUR, MINUTE, SECOND, WINDOWS
from upswell.storage.cassandra.live import VIEWS, load_view


def test_a_post_from_the_future_moves_no_window(shards):
    shards.micro_batch(NOON, [post("a", NOON + 2 * HOUR)])
    shards.micro_batch(NOON + MINUTE, [post("a", NOON + MINUTE) for _ in range(10)])
    assert shards.counts("5m") == {"a": 11}
    assert shards.merged("5m").span.start == NOON - 4 * MINUTE


def test_posts_show_at_once_and_age_out_with_no_input(shards):
    shards.micro_batch(NOON, [post("a", NOON) for _ in range(4)])
    for age, windows in [(0, "5m 1h 24h"), (6 * MINUTE, "1h 24h"), (61 * MINUTE, "24h"), (25 * HOUR, "")]:
        shards.micro_batch(NOON + age)
        assert {name: shards.counts(name) for name in WINDOWS} == {
            name: {"a": 4} if name in windows.split() else {} for name in WINDOWS
        }
    shards.micro_batch(NOON + 3 * DAY)
    assert shards.heartbeat.scopes == 0


@pytest.mark.parametrize("pause", [0, 40 * SECOND, 4 * MINUTE])
def test_a_past_minute_is_whole_at_any_speed_of_catching_up(shards, pause):
    for batch in range(5):
        shards.micro_batch(NOON + 10 * MINUTE + batch * pause, [post("a", NOON + n) for n in range(100)])
    curve = shards.page("a", "1h").series.counts
    assert shards.counts("1h") == {"a": 500}
    assert curve[(NOON - WINDOWS["1h"].start(shards.now)) // MINUTE] == sum(curve) == 500
    assert shards.page("a", "24h").series.counts[-1] == 500


def test_posts_out_of_order_all_count(shards):
    for minute in (1, 2, 5, 3, 4):
        shards.micro_batch(NOON + 5 * MINUTE, [post("a", NOON + minute * MINUTE)])
    assert shards.counts("5m") == {"a": 5}


def test_a_repeat_counts_once_and_never_adds_an_author(shards):
    posts = [post("a", NOON, userId=f"u{n % 30}") for n in range(100)]
    shards.micro_batch(NOON, posts + posts[:10])
    shards.micro_batch(NOON + 9 * MINUTE, [one | {"hashtags": ["b"], "region": "x"} for one in posts])
    assert shards.counts("1h") == {"a": 100}
    shards.micro_batch(NOON + 55 * MINUTE, posts)
    assert shards.counts("1h") == {"a": 100}
    assert shards.merged("1h").candidates.authors.tolist() == [30]


def test_a_delete_that_comes_first_keeps_its_post_out(shards):
    early, together = post("a", NOON), post("a", NOON)
    shards.micro_batch(NOON, [{"kind": "delete", "postId": early["postId"]}])
    shards.micro_batch(NOON, [early, together, together | {"kind": "delete"}, post("b", NOON)])
    assert shards.counts("5m") == {"b": 1}


def test_a_tag_that_never_leads_an_hour_leads_the_day(shards):
    for hour, leader in enumerate("abc"):
        time = NOON + hour * HOUR
        shards.micro_batch(time, [post(tag, time) for tag in leader * 3 + "dd"])
    found = shards.merged("24h").candidates
    assert shards.counts("24h") == {"a": 3, "b": 3, "c": 3, "d": 6}
    assert (found.low.tolist(), found.ceiling) == (found.high.tolist(), 0)


def test_a_heavy_tag_among_one_offs_keeps_its_bounds_at_a_tiny_capacity(tmp_path):
    shards = Shards(tmp_path, summary_size=5, sketch_width=8)
    tags = np.random.default_rng(1).permutation(["heavy"] * 1000 + [f"once{n}" for n in range(10_000)])
    for step, batch in enumerate(np.array_split(tags, 10)):
        shards.micro_batch(
            NOON + step * 20 * SECOND, [post(str(tag), NOON + step * 20 * SECOND) for tag in batch]
        )
    for window in WINDOWS:
        found = shards.merged(window).candidates
        assert len(set(found.names)) == len(found.names) >= 5
        for name, low, high in zip(found.names, found.low, found.high, strict=True):
            assert 1 <= low <= (1000 if name == "heavy" else 1) <= high
        assert found.names[found.low.argmax()] == "heavy"


def test_ties_for_the_last_place_go_by_tag(shards):
    names = [f"{'oO'[n % 2]}ne_off_{n:04}" for n in range(900)]
    shards.micro_batch(NOON, [post(name, NOON) for name in reversed(names)])
    assert [entry.hashtag for entry in shards.merged("5m").ranker.rank("count", 100)] == names[:100]


def test_blocked_tags_take_no_place(shards):
    shards.rules = Rules.from_decisions(Decision(action="block", subject=f"bad{n}") for n in range(200))
    shards.micro_batch(NOON, [post(f"bad{n % 200}", NOON) for n in range(600)] + [post("good", NOON)])
    assert [entry.hashtag for entry in shards.merged("1h").ranker.rank("count", 10)] == ["good"]


def test_a_small_trend_is_a_candidate_beside_giants(shards):
    def giants(time):
        return [post(f"giant{n % 300}", time) for n in range(3000)]

    for hour in range(-6, 0):
        shards.micro_batch(NOON + hour * HOUR, giants(NOON + hour * HOUR))
    for minute in (0, 6):
        time = NOON + minute * MINUTE
        shards.micro_batch(time, giants(time) + [post("small", time) for _ in range(6)])
    assert all("small" in shards.counts(window) for window in WINDOWS)


def test_a_quiet_scope_is_not_written_again(shards):
    shards.micro_batch(NOON, [post("a", NOON, region=f"c{n // 100}/t{n}") for n in range(1000)])
    assert shards.heartbeat.scopes == 1011
    shards.store.written.clear()
    shards.micro_batch(NOON + SECOND, [post("a", NOON, region="c0/t7")])
    assert sum(table == VIEWS.name for table, _ in shards.store.written) == 3
    shards.micro_batch(NOON + 2 * MINUTE)
    assert shards.merged("1h", "region:c1/t100").candidates.decayed == pytest.approx([0.5 ** (2 / 15)])


def test_a_micro_batch_that_failed_changes_nothing(shards):
    shards.micro_batch(NOON, [post("a", NOON)])
    with pytest.raises(InterruptedError):
        shards.micro_batch(NOON + MINUTE, [post("a", NOON + MINUTE) for _ in range(3)], fail=True)
    shards.micro_batch(NOON + 2 * MINUTE)
    assert shards.counts("5m") == {"a": 4}


def test_global_is_spread_over_all_shards(tmp_path):
    shards = Shards(tmp_path, shards=4)
    shards.micro_batch(NOON, [post(f"t{n}", NOON) for n in range(120)])
    pages = load_view(shards.store, shards.heartbeat, "global").pages
    assert all(15 < len(page.figures.tags) < 45 for page in pages)


def test_velocity_compares_with_the_window_before(shards):
    shards.micro_batch(
        NOON, [post("a", NOON - age) for age in (0, 7 * MINUTE, 8 * MINUTE, 90 * MINUTE, 30 * HOUR)]
    )
    assert [shards.merged(window).candidates.previous.tolist() for window in WINDOWS] == [[2], [1], [1]]


def test_a_tag_that_leads_no_list_has_its_count_and_an_unused_one_says_so(shards):
    crowd = [post(f"t{n}", NOON, userId=f"u{author}") for n in range(400) for author in range(6)]
    shards.micro_batch(NOON, crowd + [post("quiet", NOON - MINUTE, userId=f"u{n}") for n in range(3)])
    for window in WINDOWS:
        page, unused = shards.page("quiet", window), shards.page("unheard", window)
        assert "quiet" not in shards.counts(window)
        assert (page.count, page.count_bounds, page.authors, sum(page.series.counts)) == (3, (3, 3), 3, 3)
        assert unused.count_bounds == (0, 0) and "nobody has used it" in unused.why
    shards.micro_batch(NOON + SECOND, [post("quiet", NOON + SECOND, userId="u0")])
    page = shards.page("quiet", "5m")
    assert (page.count_bounds, page.authors, page.series.counts[-2:]) == ((4, 4), 3, [3, 1])


def test_a_curve_is_as_fresh_as_its_count(shards):
    shards.micro_batch(NOON, [post("old", NOON)])
    shards.micro_batch(NOON + 2 * SECOND, [post("new", NOON + SECOND) for _ in range(30)])
    assert [shards.page("new", window).series.counts[-1] for window in WINDOWS] == [30] * 3


def test_a_late_post_before_the_cutoff_counts_in_24h_at_once(shards):
    early = [post("a", NOON - 3 * HOUR) for _ in range(7)]
    shards.micro_batch(NOON, early)
    publish_batch(shards.store, early, NOON, NOON + MINUTE)
    shards.micro_batch(NOON + 10 * MINUTE)
    now = NOON + 10 * MINUTE + SECOND
    shards.micro_batch(now, [*(post("a", NOON - 5 * MINUTE) for _ in range(100)), post("a", now)])
    assert shards.merged("24h").span.exact_until == NOON
    assert [shards.page("a", window).count_bounds for window in ("1h", "24h")] == [(101, 101), (108, 108)]
