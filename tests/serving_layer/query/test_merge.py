"""The speed layer's real views, joined with batch views that the oracle makes."""

import numpy as np
import polars as pl
import pytest

from tests.support.oracle import exact_counts, fold
from tests.support.shards import Shards
from upswell.core.hashing import hash_text, hash_texts, hashed
from upswell.core.scoring.signals import author_hash
from upswell.core.views import BatchState, RecentHours
from upswell.core.windows import DAY, HOUR, MINUTE, ONE_DAY

NOW = 20_000 * DAY + 12 * HOUR + 20 * MINUTE
CUTOFF = NOW - 80 * MINUTE
START = ONE_DAY.start(NOW)


def posts(seed, count=600):
    random = np.random.default_rng(seed)
    return [
        {
            "postId": f"{seed}-{number}",
            "hashtags": [f"t{random.zipf(1.4) % 60}"],
            "userId": f"u{random.integers(25)}",
            "timestamp": NOW - int(random.random() ** 3 * 50 * HOUR),
        }
        for number in range(count)
    ]


def batch_views(events, cutoff=CUTOFF, *, hashes=True, keep=1000, banned=()):
    start, events = cutoff - 49 * HOUR, [one for one in events if one["userId"] not in banned]
    by_hour = [exact_counts(events, at, at + HOUR) for at in range(start, cutoff, HOUR)]
    names = sorted(list(exact_counts(events, start, cutoff))[:keep], key=hash_text)
    counts = np.array([[hour[name].count if name in hour else 0 for hour in by_hour] for name in names])
    last = {
        (names.index(one["hashtags"][0]), one["userId"]): (one["timestamp"] - start) // HOUR
        for one in sorted(events, key=lambda one: one["timestamp"])
        if start <= one["timestamp"] < cutoff and one["hashtags"][0] in names
    }
    rows, hours = np.array([row for row, _ in last]), np.array(list(last.values()))
    last_seen = np.zeros_like(counts)
    np.add.at(last_seen, (rows, hours), 1)
    users = pl.DataFrame({"user": [user for _, user in last]})
    authors = (rows, users.select(author_hash(hashed(pl.col("user"))))["user"].to_numpy(), hours)
    return BatchState(1, cutoff, NOW), RecentHours(
        start,
        np.array(hash_texts(names), np.uint64),
        names,
        counts,
        last_seen,
        np.array(
            [max((row.count for tag, row in hour.items() if tag not in names), default=0) for hour in by_hour]
        ),
        np.array([sum(row.count for row in hour.values()) for hour in by_hour]),
        *(authors if hashes else (None, None, None)),
    )


def merged(folder, live, state, hours, split=CUTOFF):
    shards = Shards(folder)
    shards.cutoff = split
    shards.round(NOW, live)
    return shards.merged("24h", "global", state, hours)


def rows(found):
    return {
        fold(name): (name, *row) for name, *row in zip(found.names, found.low, found.authors, strict=True)
    }


@pytest.mark.parametrize("hashes", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_the_merge_equals_an_exact_count(tmp_path, seed, hashes):
    events = posts(seed)
    answer = merged(tmp_path, events, *batch_views(events, hashes=hashes))
    found = answer.candidates
    assert (answer.start, answer.exact_until, answer.missing) == (START, CUTOFF, False)
    assert rows(found) == exact_counts(events, START)
    assert (found.high.tolist(), found.ceiling, found.total) == (found.low.tolist(), 0, found.low.sum())


def test_batch_alone_decides_what_came_before_the_cutoff(tmp_path):
    events = posts(5)
    before, after = (
        [one for one in events if (one["timestamp"] < CUTOFF) == early] for early in (True, False)
    )
    views = batch_views(events, banned={"u1"})
    true = exact_counts([one for one in before if one["userId"] != "u1"] + after, START)
    assert rows(merged(tmp_path / "all", events, *views).candidates) == true
    assert rows(merged(tmp_path / "lost", after, *views).candidates) == true


def test_a_scope_with_no_live_view_has_batchs_part(tmp_path):
    events = [one for one in posts(6) if one["timestamp"] < CUTOFF]
    assert rows(merged(tmp_path, [], *batch_views(events)).candidates) == exact_counts(events, START)


def test_a_cutoff_that_the_stream_has_not_seen_yet_counts_nothing_twice(tmp_path):
    events = posts(7)
    answer = merged(tmp_path, events, *batch_views(events, CUTOFF + HOUR))
    assert (answer.exact_until, rows(answer.candidates)) == (CUTOFF, exact_counts(events, START))


def test_tags_that_batch_left_out_widen_the_bounds(tmp_path):
    events = posts(8)
    found, true = (
        merged(tmp_path, events, *batch_views(events, keep=5)).candidates,
        exact_counts(events, START),
    )
    assert (found.low < found.high).any()
    assert all(
        low <= true[name].count <= high
        for name, low, high in zip(found.names, found.low, found.high, strict=True)
    )
    assert all(row.count <= found.ceiling for tag, row in true.items() if tag not in found.names)


def test_a_gap_in_the_archive_is_reported(tmp_path):
    events = posts(9, 50)
    state, hours = batch_views(events)
    state.gaps = [(START + HOUR, START + 2 * HOUR)]
    assert merged(tmp_path, events, state, hours).missing
