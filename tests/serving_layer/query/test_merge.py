"""The speed layer's real views, joined with batch views that the oracle makes."""

import numpy as np
import pytest

from tests.support.batch_views import publish_batch
from tests.support.oracle import exact_counts, fold
from tests.support.shards import Shards
from upswell.core.windows import DAY, HOUR, MINUTE, ONE_DAY
from upswell.storage.cassandra.views import BATCH_INPUTS, BATCH_STATE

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


@pytest.fixture
def shards(tmp_path):
    return Shards(tmp_path)


def merged(shards, live, archived, **batch):
    publish_batch(shards.store, archived, CUTOFF, NOW, **batch)
    shards.micro_batch(NOW, live)
    return shards.merged("24h")


def rows(found):
    return {
        fold(name): (name, *row) for name, *row in zip(found.names, found.low, found.authors, strict=True)
    }


@pytest.mark.parametrize("hashes", [True, False])
@pytest.mark.parametrize("seed", range(2))
def test_the_merge_equals_an_exact_count(shards, seed, hashes):
    events = posts(seed)
    answer = merged(shards, events, events, hashes=hashes)
    found = answer.candidates
    assert (answer.span.start, answer.span.exact_until, answer.stale) == (START, CUTOFF, False)
    assert rows(found) == exact_counts(events, START)
    assert (found.high.tolist(), found.ceiling, found.total) == (found.low.tolist(), 0, found.low.sum())


@pytest.mark.parametrize("speed_has_it", [True, False])
def test_batch_alone_decides_what_came_before_the_cutoff(shards, speed_has_it):
    events = posts(5)
    before, after = (
        [one for one in events if (one["timestamp"] < CUTOFF) == early] for early in (True, False)
    )
    true = exact_counts([one for one in before if one["userId"] != "u1"] + after, START)
    assert rows(merged(shards, events if speed_has_it else after, events, banned={"u1"}).candidates) == true


def test_a_scope_with_no_live_view_has_batchs_part(shards):
    events = [one for one in posts(6) if one["timestamp"] < CUTOFF]
    assert rows(merged(shards, [], events).candidates) == exact_counts(events, START)


@pytest.mark.parametrize("still_stored", [True, False])
def test_a_version_that_the_stream_has_not_seen_yet_counts_nothing_twice(shards, still_stored):
    events = posts(7)
    publish_batch(shards.store, events[:300] if still_stored else events, CUTOFF, NOW)
    shards.micro_batch(NOW, events)
    publish_batch(shards.store, events, CUTOFF + HOUR, NOW)
    if not still_stored:
        shards.store.delete(BATCH_INPUTS, [("1", "")])
    answer = shards.merged("24h")
    assert (answer.span.exact_until, rows(answer.candidates)) == (CUTOFF, exact_counts(events, START))


def test_tags_that_batch_left_out_widen_the_bounds(shards):
    events = posts(8)
    found, true = merged(shards, events, events, keep=5).candidates, exact_counts(events, START)
    assert (found.low < found.high).any()
    assert all(
        low <= true[name].count <= high
        for name, low, high in zip(found.names, found.low, found.high, strict=True)
    )
    assert all(row.count <= found.ceiling for tag, row in true.items() if tag not in found.names)


def test_a_gap_in_the_archive_is_reported(shards):
    events = posts(9, 50)
    state = publish_batch(shards.store, events, CUTOFF, NOW)
    state.gaps = [(START + HOUR, START + 2 * HOUR)]
    shards.store.put(BATCH_STATE, state)
    shards.micro_batch(NOW, events)
    assert shards.merged("24h").stale
