import json
import random

import polars as pl
import pytest

from tests.support.oracle import exact_top
from upswell.core.events.membership import in_scope
from upswell.core.events.parsing import parse_messages
from upswell.offline.replay import Replay
from upswell.offline.top_count import top_count


def random_events(seed):
    rng = random.Random(seed)

    def tag():
        name = f"{rng.choice(['t', 'é'])}{int(rng.paretovariate(0.4))}"
        return name.upper() if rng.random() < 0.5 else name

    return [
        {
            "postId": rng.randrange(1500),
            "kind": rng.choices(["post", "delete", "search", "edit"], [20, 1, 2, 6])[0],
            "hashtags": [tag() for _ in range(rng.randint(1, 3))],
            "text": tag(),
            "timestamp": 1_700_000_000 + rng.randrange(9999),
            "userId": rng.randrange(40),
            "region": rng.choice(["in", "IN/ka", "india", None]),
            "lang": rng.choice(["en", "et"]),
        }
        for _ in range(1200)
    ]


@pytest.mark.parametrize(
    ("k", "scope"),
    [
        (1, {}),
        (100, {}),
        (9999, {}),
        (20, {"region": "in"}),
        (20, {"lang": "et"}),
        (20, {"kind": "search"}),
        (5, {"region": "x"}),
    ],
)
def test_equals_an_exact_count_when_spilled_in_many_parts(k, scope):
    events = random_events(k)
    values = pl.Series([json.dumps(event).encode() for event in events])
    batches = (
        parse_messages(values[start : start + 250], 2 * 10**12) for start in range(0, len(values), 250)
    )
    assert top_count(batches, in_scope(**scope), k, part_rows=300).leaders.rows() == exact_top(
        events, k, **scope
    )


@pytest.mark.parametrize("repeated", [False, True])
def test_leaders_are_found_when_no_tag_stands_out(repeated):
    events = [{"postId": number, "hashtags": [f"t{number % 3000}"]} for number in range(3005)]
    # Repeats fill bins, but count for nothing.
    events += [{"postId": 0, "hashtags": [f"r{number % 200}"]} for number in range(2000)] * repeated
    messages = parse_messages(pl.Series([json.dumps(event).encode() for event in events]), 0)
    leaders = top_count([messages], in_scope(), 7).leaders
    assert leaders.rows() == [(f"t{n}", 2, 2) for n in range(5)] + [("t10", 1, 1), ("t100", 1, 1)]


@pytest.mark.parametrize("scope", [{}, {"region": "in"}, {"lang": "et"}, {"kind": "search"}])
def test_a_replay_follows_repeats_deletes_and_edits_alike(scope):
    events = random_events(3)
    values = pl.Series([json.dumps(event).encode() for event in events])
    batches = [parse_messages(values[start : start + 250], 2 * 10**12) for start in range(0, 1200, 250)]
    replay = Replay(batches, **scope)
    found = next(replay.rankers(None, "count", 10, [replay.last])).candidates
    rows = zip(found.names, found.low.tolist(), found.authors.tolist(), strict=True)
    assert sorted(rows) == sorted(exact_top(events, 9999, **scope))
