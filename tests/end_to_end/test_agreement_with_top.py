"""`upswell top` and a running platform give the same lists for the same posts."""

import pytest

from tests.end_to_end.scenes import AGREEMENT
from tests.support.files import Top, write
from upswell.core.answer import SORTS
from upswell.core.windows import WINDOWS

LISTS = [*(("1h", sort) for sort in SORTS), *((name, "trending") for name in WINDOWS if name != "1h")]


@pytest.fixture(scope="module")
def file(first_run, tmp_path_factory):
    return write(tmp_path_factory.mktemp("agreement") / "posts.jsonl", first_run.compared)


@pytest.mark.parametrize(("window", "sort"), LISTS)
def test_top_and_the_platform_agree(platform, file, window, sort):
    shown = platform.get("/api/v1/trending", window=window, sort=sort, region=AGREEMENT)
    options = "--region", AGREEMENT, "--window", window, "--sort", sort, "--at", shown["computedAt"]
    replayed = Top(file, *options).answer
    assert replayed["from"] == shown["from"]
    # `computedAt` is given to the second, and a second is a three-hundredth of the shortest window.
    close = [
        row | {name: pytest.approx(row[name], rel=0.01, abs=0.011) for name in ("expected", "score")}
        for row in replayed["trending"]
    ]
    assert shown["trending"] == close


def test_the_story_and_the_surge_trend_and_the_farm_does_not(platform, first_run):
    rows = platform.get("/api/v1/trending", region=AGREEMENT)["trending"]
    assert [row["hashtag"] for row in rows] == ["Quake", "Light", "Trains"]
    assert all(row["expected"] is not None for row in rows)
