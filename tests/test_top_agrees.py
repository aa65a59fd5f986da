"""`upswell top` and a running platform give the same lists for the same posts."""

import json
import time

import polars as pl
import pytest

from tests.support import wait_for
from tests.support.scenes import CLIENTS, posts, steady
from upswell.core.answer import SORTS
from upswell.core.windows import DAY, HOUR, MINUTE, SECOND, WINDOWS

REGION = "agreement"


def scene(now):
    """Four days of regulars, then a new story, a surge of a regular tag, and a farm of new accounts."""
    end, crowd = now - 5 * SECOND, {"client": CLIENTS, "region": REGION}
    regulars = tuple(f"Coffee-{number}" for number in range(90))
    frames = [
        steady("Coffee", 15, 4, end, authors=90, **crowd),
        steady("Trains", 6, 4, end, userId=regulars[:40], authors=40, **crowd),
        posts("Trains", 30, now - 2 * DAY, HOUR, userId=regulars, **crowd),
        posts("Trains", 70, end, MINUTE, userId=regulars, **crowd),
        posts("Quake", 40, end, MINUTE, userId=regulars, **crowd),
        posts("Light", 50, end, MINUTE, userId=regulars, userWeight=0.4, **crowd),
        posts("Farm", 60, end, MINUTE, userId=regulars, client="bot", region=REGION, userCreatedAt=now - DAY),
    ]
    return pl.concat(frames, how="diagonal").sort("timestamp")


def test_top_and_the_platform_agree(platform, tmp_path):
    file, events = tmp_path / "posts.jsonl", scene(int(time.time() * 1000))
    events.write_ndjson(file)
    assert platform.send(events.to_dicts())["accepted"] == len(events)
    platform.run("batch")

    def live(window, sort):
        return platform.get("/api/v1/trending", window=window, sort=sort, region=REGION)

    def settled():
        rows = live("24h", "authors")["trending"]
        return len(rows) == 5 and rows[0]["expected"] is not None

    wait_for(settled)
    for window, sort in [
        *(("1h", sort) for sort in SORTS),
        *((name, "trending") for name in WINDOWS if name != "1h"),
    ]:
        shown = live(window, sort)
        options = "--region", REGION, "--window", window, "--sort", sort, "--at", shown["computedAt"]
        replayed = json.loads(platform.run("top", file, "--json", *options).stdout)
        assert replayed["from"] == shown["from"]
        # `computedAt` is given to the second, and a second is a three-hundredth of the shortest window.
        close = [
            row | {name: pytest.approx(row[name], rel=0.01, abs=0.011) for name in ("expected", "score")}
            for row in replayed["trending"]
        ]
        assert shown["trending"] == close, (window, sort)
        if sort == "trending" and window == "1h":
            assert [row["hashtag"] for row in close] == ["Quake", "Light", "Trains"]
