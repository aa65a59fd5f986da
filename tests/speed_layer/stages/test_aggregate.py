"""Rounds on real state files, with a clock that the test sets."""

import itertools

import numpy as np
import pytest

from speed_layer.state.segments import StateLost
from tests.support.oracle import exact_counts, fold
from tests.support.shards import Shards
from upswell.core.moderation.decisions import Decision
from upswell.core.moderation.rules import Rules
from upswell.core.windows import DAY, HOUR, MINUTE, SECOND, WINDOWS

NOON = 20_000 * DAY + 12 * HOUR
ids = itertools.count()


def post(tags, time, **fields):
    return {"postId": f"p{next(ids)}", "hashtags": tags.split(), "timestamp": time, **fields}


@pytest.fixture
def shards(tmp_path):
    return Shards(tmp_path)


def test_a_post_from_the_future_moves_no_window(shards):
    shards.round(NOON, [post("a", NOON + 2 * HOUR)])
    shards.round(NOON + MINUTE, [post("a", NOON + MINUTE) for _ in range(10)])
    assert shards.counts("5m") == {"a": 11}
    assert shards.merged("5m").start == NOON - 4 * MINUTE


def test_posts_show_at_once_and_age_out_with_no_input(shards):
    shards.round(NOON, [post("a", NOON) for _ in range(4)])
    for age, windows in [(0, "5m 1h 24h"), (6 * MINUTE, "1h 24h"), (61 * MINUTE, "24h"), (25 * HOUR, "")]:
        shards.round(NOON + age)
        assert {name: shards.counts(name) for name in WINDOWS} == {
            name: {"a": 4} if name in windows.split() else {} for name in WINDOWS
        }
    shards.round(NOON + 3 * DAY)
    assert not shards.registry.last_seen


@pytest.mark.parametrize("pause", [0, 40 * SECOND, 4 * MINUTE])
def test_a_past_minute_is_whole_at_any_speed_of_catching_up(shards, pause):
    for batch in range(5):
        shards.round(NOON + 10 * MINUTE + batch * pause, [post("a", NOON + n) for n in range(100)])
    series = shards.series["global"]
    assert shards.counts("1h") == {"a": 500}
    assert series.minutes[0, (NOON - WINDOWS["1h"].start(series.computed_at)) // MINUTE] == 500
    assert series.minutes.sum() == series.hours.sum() == 500


def test_posts_out_of_order_all_count(shards):
    for minute in (1, 2, 5, 3, 4):
        shards.round(NOON + 5 * MINUTE, [post("a", NOON + minute * MINUTE)])
    assert shards.counts("5m") == {"a": 5}


def test_a_repeat_counts_once_within_the_horizon_and_never_adds_an_author(shards):
    posts = [post("a", NOON, userId=f"u{n % 30}") for n in range(100)]
    shards.round(NOON, posts + posts[:10])
    shards.round(NOON + 9 * MINUTE, [one | {"hashtags": ["b"], "region": "x"} for one in posts])
    assert shards.counts("1h") == {"a": 100}
    shards.round(NOON + 55 * MINUTE, posts)
    assert shards.merged("1h").candidates.authors.tolist() == [30]


def test_a_delete_that_comes_first_keeps_its_post_out(shards):
    early, together = post("a", NOON), post("a", NOON)
    shards.round(NOON, [{"kind": "delete", "postId": early["postId"]}])
    shards.round(NOON, [early, together, together | {"kind": "delete"}, post("b", NOON)])
    assert shards.counts("5m") == {"b": 1}


def test_a_tag_that_never_leads_an_hour_leads_the_day(shards):
    for hour, leader in enumerate("abc"):
        time = NOON + hour * HOUR
        shards.round(time, [post(tag, time) for tag in leader * 3 + "dd"])
    found = shards.merged("24h").candidates
    assert shards.counts("24h") == {"a": 3, "b": 3, "c": 3, "d": 6}
    assert (found.low.tolist(), found.ceiling) == (found.high.tolist(), 0)


def test_a_heavy_tag_among_one_offs_keeps_its_bounds_at_a_tiny_capacity(tmp_path):
    shards = Shards(tmp_path, summary_size=5, sketch_width=8)
    tags = np.random.default_rng(1).permutation(["heavy"] * 1000 + [f"once{n}" for n in range(10_000)])
    for step, batch in enumerate(np.array_split(tags, 10)):
        shards.round(NOON + step * 20 * SECOND, [post(str(tag), NOON + step * 20 * SECOND) for tag in batch])
    for window in WINDOWS:
        found = shards.merged(window).candidates
        assert len(set(found.names)) == len(found.names) >= 5
        for name, low, high in zip(found.names, found.low, found.high, strict=True):
            assert 1 <= low <= (1000 if name == "heavy" else 1) <= high
        assert found.names[found.low.argmax()] == "heavy"


def test_ties_for_the_last_place_go_by_tag(shards):
    names = [f"{'oO'[n % 2]}ne_off_{n:04}" for n in range(900)]
    shards.round(NOON, [post(name, NOON) for name in reversed(names)])
    assert list(shards.counts("5m"))[:100] == names[:100]


def test_blocked_tags_take_no_place(shards):
    shards.rules = Rules.from_decisions(Decision(action="block", subject=f"bad{n}") for n in range(200))
    shards.round(NOON, [post(f"bad{n % 200}", NOON) for n in range(600)] + [post("good", NOON)])
    assert shards.counts("1h") == {"good": 1}


def test_a_small_trend_is_a_candidate_beside_giants(shards):
    def giants(time):
        return [post(f"giant{n % 300}", time) for n in range(3000)]

    for hour in range(-6, 0):
        shards.round(NOON + hour * HOUR, giants(NOON + hour * HOUR))
    for minute in (0, 6):
        time = NOON + minute * MINUTE
        shards.round(time, giants(time) + [post("small", time) for _ in range(6)])
    assert all("small" in shards.counts(window) for window in WINDOWS)


def test_scopes_past_the_limit_count_in_their_parents(tmp_path):
    shards = Shards(tmp_path, max_scopes=3)
    shards.round(NOON, [post("a", NOON, region="IN/KA/Bengaluru")])
    shards.round(NOON, [post("a", NOON, region="IN/KA/Mysuru")])
    assert shards.counts("1h", "region:in/ka") == {"a": 2}
    assert shards.counts("1h", "region:in/ka/mysuru") == {}
    assert shards.registry.some_refused() == ["region:in/ka/mysuru"]


def test_a_quiet_scope_is_not_written_again(shards):
    shards.round(NOON, [post("a", NOON, region=f"c{n // 100}/t{n}") for n in range(1000)])
    assert len(shards.written) == 1011
    shards.round(NOON + 2 * MINUTE, [post("a", NOON, region="c0/t7")])
    assert shards.written == {"global", "region:c0", "region:c0/t7"}
    assert shards.merged("1h", "region:c1/t100").candidates.decayed == pytest.approx([0.5 ** (2 / 15)])


def test_a_round_that_was_not_committed_changes_nothing(shards):
    shards.round(NOON, [post("a", NOON)])
    again = [post("a", NOON + MINUTE) for _ in range(3)]
    shards.round(NOON + MINUTE, again, commit=False)
    shards.round(NOON + 2 * MINUTE, again)
    assert shards.counts("5m") == {"a": 4}


def test_a_damaged_file_is_noticed(shards, tmp_path):
    shards.round(NOON, [post("a", NOON)])
    max(tmp_path.glob("0/*"), key=lambda path: path.stat().st_size).write_bytes(b"short")
    with pytest.raises(StateLost):
        shards.round(NOON, [post("a", NOON)])


@pytest.mark.parametrize(("seed", "size"), [(0, 10**5), (1, 10**5), (2, 40), (3, 12)])
def test_windows_agree_with_true_counts_as_time_passes(tmp_path, monkeypatch, seed, size):
    if seed % 2:
        monkeypatch.setattr("speed_layer.stages.publish.ENTRIES_AT_ONCE", 30)
    random, shards = np.random.default_rng(seed), Shards(tmp_path, summary_size=size, sketch_width=64)
    scopes = {
        "global": {},
        "region:a": {"region": "a"},
        "region:a/b": {"region": "a/b"},
        "lang:et": {"lang": "et"},
        "search:global": {"kind": "search"},
    }
    now, sent = NOON, []
    for _ in range(18):
        now += int(
            random.choice([2 * SECOND, 50 * SECOND, 4 * MINUTE, 50 * MINUTE, 9 * HOUR]) * random.random()
        )
        shards.cutoff = now - now % HOUR - HOUR if random.random() < 0.3 else shards.cutoff
        batch = [
            post(
                " ".join(f"{'tT'[random.random() < 0.2]}{n % 90}" for n in random.zipf(1.3, 2)),
                now - int(random.choice([SECOND, 10 * MINUTE, 3 * HOUR, 60 * HOUR]) * random.random()),
                userId=f"u{random.integers(40)}",
                region=str(random.choice(["a", "A/b", "c"])),
                lang=str(random.choice(["en", "et"])),
                **({"kind": "search", "text": f"q {random.integers(5)}"} if random.random() < 0.1 else {}),
            )
            for _ in range(random.choice([0, 3, 80]))
        ]
        shards.round(now, batch + batch[:2])
        sent += batch
        for (name, window), (scope, where) in itertools.product(WINDOWS.items(), scopes.items()):
            found, true = (
                shards.merged(name, scope).candidates,
                exact_counts(sent, window.start(now), **where),
            )
            rows = {fold(tag): row for row, tag in enumerate(found.names)}
            assert found.total == sum(row.count for row in true.values())
            assert all(found.low[row] <= true[tag].count <= found.high[row] for tag, row in rows.items())
            assert all(true[tag].count <= found.ceiling for tag in true.keys() - rows.keys())
            if size > 1000:
                before = exact_counts(sent, *window.previous(now), **where)
                assert {
                    tag: (found.names[n], found.high[n], found.authors[n]) for tag, n in rows.items()
                } == true
                assert found.previous.tolist() == [before[tag].count if tag in before else 0 for tag in rows]
