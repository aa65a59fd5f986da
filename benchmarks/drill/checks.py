"""The invariants that the drill checks after a fault. Each raises AssertionError or TimeoutError."""

import json
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

import httpx
import polars as pl

from benchmarks.drill.faults import Scene
from benchmarks.drill.traffic import BANNED, BLOCKED, PATIENCE, REGION
from tests.support import wait_for
from tests.support.oracle import Row, exact_counts
from upswell.clock import now
from upswell.core.windows import DAY, iso
from upswell.local.home import read_record


def await_running(scene: Scene, *names: str) -> None:
    """A server that is not the launcher's own is taken to be running."""

    def services_running() -> bool:
        states, alive = read_record(scene.platform.home).services, scene.children()
        own = [name for name in names if name in states or not states]
        return all(name in alive and states[name].state == "running" for name in own)

    wait_for(services_running, PATIENCE)


def await_fresh(scene: Scene, name: str) -> None:
    """Until a post that is sent now shows in a list that is not stale."""
    marker = {"postId": name, "hashtags": ["marker"], "region": name, "timestamp": now()}
    scene.traffic.send([marker])
    _await(scene, "/api/v1/trending", lambda got: got["trending"] and not got["stale"], region=name)


def check_live(scene: Scene, window: str) -> None:
    """The bounds hold the true counts, and no list so far has shown what is blocked or banned."""
    with scene.traffic.paused():
        began = now()

        def has_read_all(status: dict) -> bool:
            stream = status["stream"]
            return stream and not stream["lag"] and _time(stream["computedAt"]) > began

        read = _await(scene, "/api/v1/status", has_read_all)["stream"]["computedAt"]
        answer = _await(
            scene, "/api/v1/trending", lambda got: got["computedAt"] >= read, window=window, region=REGION
        )
        exact = _exact(scene, _time(answer["from"]), _time(answer["computedAt"]))
    _compare(answer["trending"], exact, _within_bounds)
    assert not scene.traffic.leaks, f"lists have shown {set(scene.traffic.leaks)}"


def check_views_return(scene: Scene) -> None:
    """Without anyone running `upswell batch`."""
    _await(scene, "/api/v1/status", lambda status: status["batch"])
    report = _await(scene, _report_path(scene.traffic.old_day), lambda got: got["top"], region=REGION)
    assert BLOCKED not in [row["hashtag"] for row in report["top"]], "the report shows the blocked tag"


def check_archive(scene: Scene) -> None:
    messages = pl.read_delta(f"{scene.platform.settings.data}/messages")
    assert not messages.select("log", "partition", "offset").is_duplicated().any(), "an offset is there twice"
    archived = {json.loads(value).get("postId") for value in messages["value"]}
    lost = {post["postId"] for post in scene.traffic.acknowledged} - archived
    assert not lost, f"{len(lost)} acknowledged posts are not in the archive"


def check_outcomes(scene: Scene) -> str:
    """For a platform that has had no posts but the drill's."""
    posts, outcomes = scene.traffic.acknowledged, scene.platform.status()["batch"]["messages"]
    banned = sum(post.get("userId") == BANNED for post in posts)
    wanted = len(posts) - banned, banned
    assert (outcomes["counted"], outcomes["taken_back"]) == wanted, (
        f"batch has {outcomes}, and should count {wanted}"
    )
    return f"{len(posts):,} posts, {banned:,} of them banned; {outcomes['repeat']:,} repeats left out"


def check_reports(scene: Scene) -> None:
    in_region = [post for post in scene.traffic.acknowledged if post["region"] == REGION]
    for day in {post["timestamp"] // DAY * DAY for post in in_region}:
        report = scene.platform.get(_report_path(day), region=REGION, k=100)
        _compare(report["top"], _exact(scene, day, day + DAY), _equal)


def check_no_loss_reported(scene: Scene) -> None:
    gaps = scene.platform.status()["gaps"]
    assert not gaps, f"status reports {gaps}"


def check_loss_reported(scene: Scene, lost_at: int) -> None:
    """By both layers, and as the only problem."""
    status = scene.platform.status()
    assert any(_time(gap["from"]) <= lost_at <= _time(gap["to"]) + 1000 for gap in status["gaps"]), status
    served = _await(scene, "/api/v1/status", lambda got: got["batch"]["gaps"])
    for problems in (status["problems"], served["problems"]):
        assert problems and all("Kafka dropped" in problem for problem in problems), problems
    assert scene.platform.get("/api/v1/trending")["stale"], "a list that lacks messages is not marked stale"


def _await(scene: Scene, path: str, holds: Callable[[dict], Any], **query: str) -> dict:
    if path.endswith("trending"):
        query |= {"sort": "count", "k": "100"}
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            if holds(answer := scene.platform.get(path, **query)):
                return answer
        except httpx.HTTPError as error:
            answer = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"after {PATIENCE} s, {path} still gives {str(answer)[:500]}")
        time.sleep(0.3)


def _exact(scene: Scene, start: int, end: int) -> dict[str, Row]:
    counts = exact_counts(scene.traffic.acknowledged, start, end, region=REGION, banned={BANNED})
    return {tag: row for tag, row in counts.items() if tag != BLOCKED}


def _compare(listed: list[dict], exact: dict[str, Row], agrees: Callable[[dict, Row], bool]) -> None:
    assert exact, "there are no posts to compare"
    odd = {row["hashtag"] for row in listed} ^ set(exact)
    assert not odd, f"missing or extra tags: {sorted(odd)[:5]}"
    for row in listed:
        assert agrees(row, exact[row["hashtag"]]), f"{row} should be {exact[row['hashtag']]}"


def _within_bounds(row: dict, true: Row) -> bool:
    """So few tags fit any summary, so both bounds must be the true count."""
    return row["countBounds"] == [true.count] * 2


def _equal(row: dict, true: Row) -> bool:
    return (row["count"], row["authors"]) == (true.count, true.authors)


def _report_path(day: int) -> str:
    return f"/api/v1/reports/daily/{iso(day)[:10]}"


def _time(text: str) -> int:
    return round(datetime.fromisoformat(text).timestamp() * 1000)
