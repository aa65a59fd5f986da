"""Blocks, aliases, bans and deletes through a real `upswell up`, with a batch run before and after."""

import time
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import pytest

from tests.support import wait_for
from upswell.core.events.tags import tag_hash
from upswell.storage.cassandra.baselines import BASELINE
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_STATE, view_key

WINDOWS = ("1h", "24h")  # posts may leave the 5m window while batch runs
PAST = datetime.fromtimestamp(time.time() - 50 * 3600, UTC)
LATIN = {"català": 3, "catala": 2}
FILLERS = {f"filler{number:02}": 20 - number for number in range(12)}
# Taking back is judged by tag, in all scopes, so the two ways have a tag each.
SMEARS = {"banned": "smear", "deleted": "smeared"}


def posts(region, counts, **more):
    """Each by an author of its own."""
    return [
        {"postId": f"{tag}-{n}-{region}{more}", "userId": f"{tag}-{n}", "hashtags": [tag], "region": region}
        | more
        for tag, count in counts.items()
        for n in range(count)
    ]


def counts(rows):
    return {row["hashtag"]: row["count"] for row in rows}


def live(platform, region, window="1h", sort="count", k=100):
    return counts(platform.get("/api/v1/trending", region=region, window=window, sort=sort, k=k)["trending"])


def settled(platform, region):
    """What the batch layer has published of a region."""
    with Store(platform.settings, 60) as store:
        baseline = store.get(BASELINE, view_key(store.get(BATCH_STATE).baselines, f"region:{region}"))
    year = platform.get(f"/api/v1/reports/year/{PAST.year}", region=region, k=100)
    return SimpleNamespace(
        day=counts(platform.get(f"/api/v1/reports/daily/{PAST.date()}", region=region, k=100)["top"]),
        year=counts(year["top"]),
        year_text=str(year).lower(),
        baseline=set(baseline.tags.tolist()),
    )


def admin(platform, method, path, **options):
    headers = {"Authorization": f"Bearer {platform.admin_token}"}
    url = f"{platform.url}/api/v1/admin/{path}"
    httpx.request(method, url, headers=headers, timeout=60, **options).raise_for_status()


@pytest.fixture(scope="module")
def before(platform):
    """Each region has the same posts now and two days ago, and batch has counted them."""
    platform.run("moderate", "block", "BadTag")
    regions = {"blocked": {"BADTAG": 100, **FILLERS}, "aliased": LATIN}
    regions |= {region: {tag: 100, "news": 10} for region, tag in SMEARS.items()}
    sent = {
        region: posts(region, tags) + posts(region, tags, timestamp=PAST.isoformat())
        for region, tags in regions.items()
    }
    assert not platform.send(event for events in sent.values() for event in events)["rejected"]
    for region, tags in regions.items():
        shown = {tag: count for tag, count in tags.items() if tag != "BADTAG"}
        wait_for(lambda region=region, shown=shown: live(platform, region) == shown, 300)
    platform.run("batch")
    return SimpleNamespace(sent=sent, **{region: settled(platform, region) for region in regions})


@pytest.fixture(scope="module")
def after(platform, before):
    admin(platform, "PUT", "aliases/catala", json={"target": "català"})
    at_once = platform.get("/api/v1/trending", region="aliased", sort="count")["trending"]
    platform.run("moderate", "ban", *(f"smear-{n}" for n in range(100)))
    smearing = [event for event in before.sent["deleted"] if event["hashtags"] == ["smeared"]]
    platform.send({"postId": event["postId"], "kind": "delete"} for event in smearing)
    platform.run("batch")
    return SimpleNamespace(at_once=at_once, **{region: settled(platform, region) for region in before.sent})


def test_a_tag_that_was_blocked_before_its_first_use_is_shown_nowhere(platform, before):
    for window in WINDOWS:
        for sort in ("count", "authors", "zscore", "velocity", "decayed"):
            listed = live(platform, "blocked", window, sort, k=10)
            assert len(listed) == 10 and "BADTAG" not in listed
    assert before.blocked.day == FILLERS
    assert "badtag" not in before.blocked.year_text
    for path in ("trending?k=100", "trends/tags?limit=20", "suggest?q=bad", "trending?window=24h&sort=count"):
        answer = httpx.get(f"{platform.url}/api/v1/{path}", timeout=60).raise_for_status()
        assert "badtag" not in answer.text.lower()
    assert platform.get("/api/v1/hashtags/badtag", region="blocked")["count"] == 0

    admin(platform, "DELETE", "blocks/badtag")
    wait_for(lambda: live(platform, "blocked").get("BADTAG") == 100)
    assert settled(platform, "blocked").day["BADTAG"] == 100


def test_two_spellings_are_one_tag_once_aliased(before, after):
    assert before.aliased.day == LATIN
    assert [(row["hashtag"], row["count"], row["countBounds"]) for row in after.at_once] == [
        ("català", 5, [3, 5])
    ]
    assert after.aliased.day == {"català": 5}
    assert list(after.aliased.year) == ["català"]


@pytest.mark.parametrize(("region", "tag"), SMEARS.items())
def test_a_smear_that_is_taken_back_leaves_everything(platform, before, after, region, tag):
    was, now = getattr(before, region), getattr(after, region)
    assert was.day == {tag: 100, "news": 10}
    assert tag in was.year and tag_hash(tag) in was.baseline
    assert now.day == {"news": 10}
    assert "smear" not in now.year_text
    assert now.baseline == {tag_hash("news")}
    for window in WINDOWS:
        assert live(platform, region, window) == {"news": 10}


def test_bans_and_aliases_apply_to_new_posts(platform, after):
    both = {"postId": "both", "hashtags": ["catala", "català"], "region": "later"}
    platform.send([*posts("later", {"smear": 100}, hashtags=["again"]), *posts("later", {"news": 1}), both])
    wait_for(lambda: live(platform, "later") == {"català": 1, "news": 1})
