"""Blocks, aliases, bans and deletes, with a batch run before and after."""

from contextlib import suppress

import httpx
import pytest

from tests.end_to_end.scenes import FILLERS, LATIN, PAST, SMEARS, crowds
from tests.support import wait_for
from upswell.core.events.tags import tag_hash

WINDOWS = ("1h", "24h")  # posts may leave the 5m window while batch runs


def counts(rows):
    return {row["hashtag"]: row["count"] for row in rows}


def live(platform, region, window="1h", sort="count", k=100):
    return counts(platform.get("/api/v1/trending", region=region, window=window, sort=sort, k=k)["trending"])


def test_a_tag_that_was_blocked_before_its_first_use_is_shown_nowhere(platform, first_run):
    assert live(platform, "blocked") == FILLERS
    for window in WINDOWS:
        for sort in ("count", "authors", "zscore", "velocity", "decayed"):
            listed = live(platform, "blocked", window, sort, k=10)
            assert len(listed) == 10 and "BADTAG" not in listed
    assert first_run.published["blocked"].day == FILLERS
    assert "badtag" not in first_run.published["blocked"].year_text
    for path in ("trending?k=100", "trends/tags?limit=20", "suggest?q=bad", "trending?window=24h&sort=count"):
        answer = httpx.get(f"{platform.url}/api/v1/{path}", timeout=60).raise_for_status()
        assert "badtag" not in answer.text.lower()
    assert platform.get("/api/v1/hashtags/badtag", region="blocked")["count"] == 0


def test_a_lifted_block_brings_the_tag_back_whole(platform, first_run):
    platform.admin("DELETE", "blocks/badtag")
    assert wait_for(lambda: live(platform, "blocked").get("BADTAG")) == 100
    report = platform.get(f"/api/v1/reports/daily/{PAST.date()}", region="blocked", k=100)
    assert counts(report["top"]) == {"BADTAG": 100, **FILLERS}


def test_two_spellings_are_one_tag_once_aliased(first_run, second_run):
    assert first_run.published["aliased"].day == LATIN
    [row] = second_run.just_aliased
    assert (row["hashtag"], row["count"]) == ("català", 5)
    assert row["countBounds"] in ([3, 5], [5, 5])  # exact once the stream has counted the posts again
    assert second_run.published["aliased"].day == {"català": 5}
    assert second_run.published["aliased"].year == ["català"]


@pytest.mark.parametrize(("region", "tag"), SMEARS.items())
def test_a_retracted_smear_leaves_reports_and_baselines(first_run, second_run, region, tag):
    was, now = first_run.published[region], second_run.published[region]
    assert was.day == {tag: 100, "news": 10}
    assert tag in was.year and tag_hash(tag) in was.baseline
    assert now.day == {"news": 10}
    assert "smear" not in now.year_text
    assert now.baseline == {tag_hash("news")}


def test_a_retracted_smear_leaves_the_live_lists(platform, second_run):
    def lists():
        return [live(platform, region, window) for region in SMEARS for window in WINDOWS]

    with suppress(TimeoutError):  # the assertion shows the difference
        wait_for(lambda: lists() == [{"news": 10}] * 4, 60)
    assert lists() == [{"news": 10}] * 4


def test_bans_and_aliases_apply_to_new_posts(platform, second_run):
    both = {"postId": "both", "hashtags": ["catala", "català"], "region": "later"}
    platform.send([*crowds("later", {"smear": 100}, hashtags=["again"]), *crowds("later", {"news": 1}), both])
    wait_for(lambda: live(platform, "later") == {"català": 1, "news": 1})
