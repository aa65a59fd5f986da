"""From HTTP and files to the lists, through a real `upswell up`. These tests get the platform first."""

import json
import os
import random
import time
from datetime import datetime

import httpx
import polars as pl
import pytest

from tests.support import wait_for
from tests.support.oracle import exact_top
from upswell.storage.kafka import Sender

HOUR = 3_600_000
REGIONS = ["e2e/north", "E2E/South", "e2e/south/port"]
TAGS = ["Fußball", "#FUSSBALL", "schön", "schon", "महात्मा", *(f"topic{number}" for number in range(60))]
KNOWN_DAYS = {
    "2020-06-19": ("juneteenth", 216, 195),
    "2020-09-11": ("neverforget", 238, 217),
    "2020-11-11": ("veteransday", 256, 211),
}


def thirty_hours():
    chance, now = random.Random(3), int(time.time() * 1000)
    posts = [
        {
            "postId": f"e2e-{number}",
            "userId": f"user-{chance.randrange(150)}",
            "hashtags": chance.choices(TAGS, [1 / rank for rank in range(1, len(TAGS) + 1)], k=2),
            "timestamp": now - chance.randrange(10_000, 30 * HOUR),
            "region": chance.choice(REGIONS),
        }
        for number in range(3000)
    ]
    return posts + chance.sample(posts, 100)


def check_day(platform, events, region):
    """The 24h answer, after comparing it with an exact count for its own period."""
    answer = platform.get("/api/v1/trending", window="24h", sort="count", k=100, region=region)
    start, end = (datetime.fromisoformat(answer[name]).timestamp() * 1000 for name in ("from", "computedAt"))
    exact = exact_top(events, 100, start, end, region=region)
    assert len(exact) > 20
    assert [(row["hashtag"].casefold(), row["count"], row["countBounds"]) for row in answer["trending"]] == [
        (row.hashtag.casefold(), row.count, [row.count] * 2) for row in exact
    ]
    assert not answer["stale"]
    return answer


def count_of(platform, tag, **query):
    rows = platform.get("/api/v1/trending", sort="count", k=100, **query)["trending"]
    return next((row["count"] for row in rows if row["hashtag"] == tag), 0)


@pytest.fixture(scope="module")
def events(platform):
    sent = thirty_hours()
    assert platform.send(sent) == {"accepted": len(sent), "rejected": []}
    wait_for(lambda: platform.status()["messages"] >= len(sent))
    wait_for(lambda: count_of(platform, "topic1", window="24h", region="e2e"))
    return sent


def test_24h_is_exact_before_and_after_batch(platform, events):
    for region in ("global", "e2e/south"):
        wait_for(lambda region=region: count_of(platform, "topic1", window="24h", region=region))
        check_day(platform, events, region)
    platform.run("batch")
    for region in ("global", "e2e/south"):
        assert check_day(platform, events, region)["exactUntil"]


def test_a_post_shows_in_the_live_list(platform):
    event = {"postId": "post_12345", "hashtags": ["WorldCup", "#Football"], "region": "e2e-east"}
    headers = {"Authorization": f"Bearer {platform.run('token', 'ingest').stdout.strip()}"}
    answer = httpx.post(f"{platform.url}/api/v1/events/hashtags", json=event, headers=headers, timeout=60)
    assert (answer.status_code, answer.json()) == (202, {"status": "accepted"})
    assert wait_for(lambda: count_of(platform, "Football", region="e2e-east")) == 1


@pytest.fixture(scope="module")
def settled(platform, events):
    """A late post, a bad message and the public posts, and then the batch run that the launcher starts."""
    late = {"postId": "late", "hashtags": ["Late"], "timestamp": int(time.time()) - 5 * 3600, "region": "e2e"}
    with Sender(platform.settings) as sender:
        sender.send([b'{"postId": "bad", "hashtags": ["a"], "timestamp": "yesterday"}'])
    if corpus := os.environ.get("UPSWELL_CORPUS"):
        platform.run("ingest", f"{corpus}/posts/congress-2019-2020.jsonl.gz")
    platform.run("ingest", "-", input=json.dumps(late))
    wait_for(
        lambda: (
            count_of(platform, "Late", window="24h", region="e2e")
            and platform.status()["batch"]["messages"].get("set_aside")
        ),
        900,
        every=2,
    )
    return [*events, late]


def test_a_late_post_shows_after_the_next_batch_run(platform, settled):
    assert check_day(platform, settled, "e2e")["exactUntil"]
    assert count_of(platform, "Late", window="24h", region="e2e") == 1


def test_a_bad_message_is_set_aside_with_its_reason(platform, settled):
    assert platform.status()["setAside"] == 1
    (reason,) = pl.read_delta(f"{platform.settings.data}/set_aside")["reason"]
    assert reason.startswith("timestamp:")


def test_daily_reports_of_real_posts(corpus, platform, settled):
    for day, known in KNOWN_DAYS.items():
        first = platform.get(f"/api/v1/reports/daily/{day}")["top"][0]
        assert (first["hashtag"].casefold(), first["count"], first["authors"]) == known
