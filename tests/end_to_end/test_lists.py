"""From HTTP and files to the lists and reports."""

from datetime import datetime

import httpx
import polars as pl

from tests.support import wait_for
from tests.support.oracle import exact_top

KNOWN_DAYS = {
    "2020-06-19": ("juneteenth", 216, 195),
    "2020-09-11": ("neverforget", 238, 217),
    "2020-11-11": ("veteransday", 256, 211),
}


def check_day(answer, events):
    """Compares a 24h list with an exact count for its own period."""
    start, end = (datetime.fromisoformat(answer[name]).timestamp() * 1000 for name in ("from", "computedAt"))
    exact = exact_top(events, 100, start, end, region=answer["region"])
    assert len(exact) > 20
    assert [(row["hashtag"].casefold(), row["count"], row["countBounds"]) for row in answer["trending"]] == [
        (row.hashtag.casefold(), row.count, [row.count] * 2) for row in exact if row.hashtag != "BADTAG"
    ]
    assert not answer["stale"]


def count_of(platform, tag, **query):
    rows = platform.get("/api/v1/trending", sort="count", k=100, **query)["trending"]
    return next((row["count"] for row in rows if row["hashtag"] == tag), 0)


def test_24h_is_exact_from_the_speed_layer_alone(first_run):
    for answer in first_run.speed_only.answers:
        check_day(answer, first_run.speed_only.events)
        assert answer["exactUntil"] is None


def test_24h_is_exact_when_merged_with_batch(first_run):
    for answer in first_run.merged.answers:
        check_day(answer, first_run.merged.events)
        assert answer["exactUntil"]


def test_a_post_shows_in_the_live_list(platform, first_run):
    event = {"postId": "post_12345", "hashtags": ["WorldCup", "#Football"], "region": "e2e-east"}
    headers = {"Authorization": f"Bearer {platform.run('token', 'ingest').stdout.strip()}"}
    answer = httpx.post(f"{platform.url}/api/v1/events/hashtags", json=event, headers=headers, timeout=60)
    assert (answer.status_code, answer.json()) == (202, {"status": "accepted"})
    assert wait_for(lambda: count_of(platform, "Football", region="e2e-east")) == 1


def test_a_late_post_shows_after_the_next_batch_run(platform, second_run):
    assert wait_for(lambda: count_of(platform, "Late", window="24h", region="e2e")) == 1
    answer = platform.get("/api/v1/trending", window="24h", sort="count", k=100, region="e2e")
    check_day(answer, second_run.events)
    assert answer["exactUntil"]


def test_a_bad_message_is_set_aside_with_its_reason(platform, second_run):
    status = platform.status()
    assert status["setAside"] == status["batch"]["messages"]["set_aside"] == 1
    (reason,) = pl.read_delta(f"{platform.settings.data}/set_aside")["reason"]
    assert reason.startswith("timestamp:")


def test_daily_reports_of_real_posts(corpus, platform, second_run):
    for day, known in KNOWN_DAYS.items():
        first = platform.get(f"/api/v1/reports/daily/{day}")["top"][0]
        assert (first["hashtag"].casefold(), first["count"], first["authors"]) == known
