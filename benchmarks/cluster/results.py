"""Differential testing: seeded posts, an installation's results for them, and the oracle's."""

import random
from datetime import UTC, datetime
from typing import Any

import httpx

from tests.support import wait_for
from tests.support.oracle import exact_top
from tests.support.services.platform import Platform
from upswell.core.windows import DAY, HOUR, MINUTE, iso

PATIENCE = 900
TAGS = ["Fußball", "schön", "महात्मा", *(f"Topic{number}" for number in range(300))]
REGIONS = ["north", "south", "south/port"]
SCOPES = [{"region": "global"}, {"region": "south"}, {"region": "south/port"}, {"lang": "de"}]
DAYS_AGO = [2, 3, 4, 5, 6, 7, 8, 30, 90, 200, 370]
# Kind of result → (its period, its scope) → the answer.
Results = dict[str, dict[tuple[str, int], dict[str, Any]]]


def seeded_posts(seed: int, count: int, now: int) -> list[dict]:
    """With repeats and deletes. None leaves a live window within 50 minutes, so both runs list the same."""
    chance = random.Random(seed)
    weights = [1 / rank for rank in range(1, len(TAGS) + 1)]

    def moment() -> int:
        old_day = (now // DAY - chance.choice(DAYS_AGO)) * DAY
        recent = now - chance.randrange(5 * MINUTE), now - chance.randrange(3 * HOUR, 20 * HOUR)
        return chance.choice([*recent, old_day + chance.randrange(20 * HOUR)])

    posts = [
        {
            "postId": f"post-{number}",
            "userId": f"user-{chance.randrange(200)}",
            "hashtags": chance.choices(TAGS, weights, k=2),
            "timestamp": moment(),
            "region": chance.choice(REGIONS),
            "lang": chance.choice(["en", "de"]),
        }
        for number in range(count)
    ]
    old = [post for post in posts if post["timestamp"] < now - DAY]
    deletes = [{"postId": post["postId"], "kind": "delete"} for post in chance.sample(old, len(old) // 50)]
    return posts + chance.sample(posts, count // 50) + deletes


def results(platform: Platform, posts: list[dict], now: int) -> Results:
    """Sends the posts, runs batch, and reads the lists and reports."""
    wait_until_fresh(platform, 0)
    for start in range(0, len(posts), 2000):
        assert not platform.send(posts[start : start + 2000])["rejected"]
    wait_until_fresh(platform, len(posts))
    platform.run("batch", timeout=2 * PATIENCE)
    wait_for(lambda: live_list(platform, "24h", SCOPES[0])["exactUntil"], PATIENCE)
    days = [iso(now - ago * DAY)[:10] for ago in DAYS_AGO]
    periods = {"Live lists": ["1h", "24h"], "Daily reports": days, "Year reports": {day[:4] for day in days}}
    read = {
        "Live lists": lambda window, scope: live_list(platform, window, scope),
        "Daily reports": lambda day, scope: platform.get(f"/api/v1/reports/daily/{day}", k=100, **scope),
        "Year reports": lambda year, scope: platform.get(f"/api/v1/reports/year/{year}", k=100, **scope),
    }
    return {
        kind: {
            (period, number): read[kind](period, scope)
            for period in periods[kind]
            for number, scope in enumerate(SCOPES)
        }
        for kind in periods
    }


def live_list(platform: Platform, window: str, scope: dict[str, str]) -> dict[str, Any]:
    return platform.get("/api/v1/trending", window=window, sort="count", k=100, **scope)


def wait_until_fresh(platform: Platform, messages: int) -> None:
    def fresh() -> bool:
        try:
            lines = httpx.get(f"{platform.url}/metrics", timeout=60).text.splitlines()
            read = [float(line.split()[1]) for line in lines if line.startswith("upswell_stream_messages_t")]
            return bool(read) and read[0] >= messages and not live_list(platform, "1h", SCOPES[0])["stale"]
        except httpx.HTTPError:
            return False

    wait_for(fresh, PATIENCE, every=1)


def lasting(answer: dict[str, Any]) -> object:
    """An answer without what depends on when it was made."""
    if "trending" in answer:
        return [
            (*row, entry["countBounds"]) for row, entry in zip(rows(answer), answer["trending"], strict=True)
        ]
    return {name: value for name, value in answer.items() if name != "countedUntil"}


def rows(answer: dict[str, Any]) -> list[tuple[str, int, int]]:
    return [(row["hashtag"], row["count"], row["authors"]) for row in answer.get("top") or answer["trending"]]


def is_exact(answer: dict[str, Any], period: str, scope: dict[str, str], posts: list[dict]) -> bool:
    if "trending" in answer:
        start, end = _milliseconds(answer["from"]), _milliseconds(answer["computedAt"])
    elif "year" in answer:
        start, end = (_milliseconds(f"{int(period) + later}-01-01") for later in (0, 1))
    else:
        start, end = _milliseconds(period), _milliseconds(period) + DAY
    exact = exact_top(posts, 100, start, end, **scope)
    return bool(exact) and rows(answer) == exact


def _milliseconds(moment: str) -> int:
    return round(datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp() * 1000)
