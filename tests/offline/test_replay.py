import gzip
import json
import math
import random

import msgspec
import polars as pl
import pytest

from tests.support.oracle import exact_counts, fold, time_of
from tests.support.scenes import CLIENTS, NOW, names, posts, ranker, replay, steady
from upswell.core.answer import SORTS
from upswell.core.errors import UpswellError
from upswell.core.events.parsing import parse_messages
from upswell.core.windows import DAY, HOUR, MINUTE, ONE_DAY, ONE_HOUR, WINDOWS
from upswell.offline import sliding
from upswell.offline.replay import Replay

TAGS = ["Fußball", "FUSSBALL", "schön", "schon", "Tea", "tea", "TEA", *"abcdefgh"]


def random_events(seed, length):
    chance = random.Random(seed)
    return [
        {
            "postId": str(chance.randrange(400)),
            "kind": chance.choices(["post", "delete"], [20, 1])[0],
            "userId": str(chance.randrange(12)),
            "hashtags": chance.sample(TAGS, 2),
            "timestamp": NOW - length // 60 * chance.randrange(240),
            "region": chance.choice(["in", "in/ka", "india"]),
        }
        for _ in range(250)
    ]


def replay_of(events, **options):
    lines = pl.Series([json.dumps(event).encode() for event in events])
    return Replay([parse_messages(part, NOW) for part in (lines[:99], lines[99:])], **options)


@pytest.mark.parametrize("window", [*WINDOWS.values(), None])
@pytest.mark.parametrize(("seed", "region"), [(0, None), (1, "in")])
def test_every_answer_equals_an_exact_count(window, seed, region):
    length = window.length if window else HOUR
    events = random_events(seed, length)
    played, every = replay_of(events, region=region), length // 5 * (1 + 6 * seed)
    lists = [played.answers(window, sort, 100, every=every) for sort in ("count", "velocity", "decayed")]
    seen = 0
    for by_count, by_velocity, by_decay in zip(*lists, strict=True):
        start, end = (time_of({"timestamp": time}) for time in (by_count.start, by_count.computed_at))
        exact = exact_counts(events, start, end + 1, region=region)
        assert end % every == 0
        assert [(row.hashtag, row.count, row.authors) for row in by_count.trending] == list(exact.values())
        before = exact_counts(events, start - length, start, region=region)
        for row in by_velocity.trending:
            ratio = row.count / before[key].count if (key := fold(row.hashtag)) in before else 1
            assert row.score == pytest.approx(row.count * math.log(ratio + 1), abs=0.001)
        assert len(by_decay.trending) == len(exact)
        seen += len(exact)
    assert seen > 20 and end >= played.last


def test_decayed_halves_every_quarter_of_an_hour_within_the_window():
    scene = replay(
        posts("old", 8, NOW - 55 * MINUTE, 0), posts("old", 8, NOW - 30 * MINUTE, 0), posts("new", 3, NOW, 0)
    )
    *_, last = scene.answers(ONE_HOUR, "decayed", 9, NOW + 15 * MINUTE, 15 * MINUTE)
    assert [(row.hashtag, row.score) for row in last.trending] == [("new", 1.5), ("old", 1)]


@pytest.mark.parametrize("sort", ["trending", "zscore"])
def test_an_answer_depends_on_no_later_post_and_on_no_order(sort):
    scene = [
        steady("calm", 12, days=4, client=CLIENTS),
        *(posts("Calm", 40, NOW - hours * HOUR) for hours in (31, 7, 1)),
    ]
    everything = pl.concat(scene, how="diagonal")
    every_hour = {one.computed_at: one for one in replay(everything).answers(ONE_HOUR, sort, 9, every=HOUR)}
    for hours in (30.5, 6.5):
        at = NOW - int(hours * HOUR)
        (alone,) = replay(everything.filter(pl.col("timestamp") <= at).reverse()).answers(
            ONE_HOUR, sort, 9, at
        )
        assert alone.trending[0].expected and alone == every_hour[alone.computed_at]


def test_ties_go_by_key():
    scene = ranker(*(posts(name, 6, NOW, 0) for name in ("Zebra", "éclair", "apple", "Mango")))
    for sort in SORTS:
        assert names(scene, sort, 3) == ["apple", "Mango", "Zebra"]


def test_narrowing_a_crowded_window_changes_no_list(monkeypatch):
    played = replay(
        posts("rare", 4),
        *(posts(f"tag{number}", 1 + number % 9, authors=1 + number % 7) for number in range(60)),
    )
    whole = [list(played.answers(ONE_HOUR, sort, 5)) for sort in SORTS]
    monkeypatch.setattr(sliding, "ALL_TAGS", 2)
    assert [list(played.answers(ONE_HOUR, sort, 5)) for sort in SORTS] == whole


def test_an_empty_scope_gives_an_empty_list_in_the_apis_shape():
    (answer,) = replay(steady("a", 1), region="nowhere").answers(ONE_DAY, "trending", 10, NOW)
    assert msgspec.to_builtins(answer) == {
        **{
            "trending": [],
            "window": "24h",
            "region": "nowhere",
            "lang": None,
            "kind": "post",
            "sort": "trending",
        },
        **{
            "from": "2026-01-04T14:00:00Z",
            "computedAt": "2026-01-05T14:30:00Z",
            "exactUntil": None,
            "stale": False,
        },
    }


def test_an_input_with_no_post_is_named():
    for batches in ([], [parse_messages(pl.Series([b"{"]), NOW)]):
        with pytest.raises(UpswellError, match="holds no post"):
            Replay(batches)


def test_the_known_days_of_congress_lead_with_their_tag(corpus):
    lines = gzip.decompress((corpus / "posts/congress-2019-2020.jsonl.gz").read_bytes()).splitlines()
    played = Replay([parse_messages(pl.Series(lines), NOW)])
    known = {"2020-06-19": "juneteenth", "2020-09-11": "neverforget", "2020-11-11": "veteransday"}
    for day, tag in known.items():
        (answer,) = played.answers(ONE_DAY, "trending", 1, time_of({"timestamp": f"{day}T00:00:00Z"}) + DAY)
        assert fold(answer.trending[0].hashtag) == tag
