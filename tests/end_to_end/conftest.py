"""Two batch runs of a real `upswell up`, which all tests here share. Each fixture keeps what it showed."""

import json
import os
from types import SimpleNamespace

import psutil
import pytest

from benchmarks.drill.faults import paused
from benchmarks.drill.traffic import BANNED
from tests.end_to_end import scenes
from tests.support import wait_for
from upswell.clock import now
from upswell.core.windows import HOUR
from upswell.storage.cassandra.baselines import BASELINE
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_STATE, view_key
from upswell.storage.kafka import Sender


@pytest.fixture(scope="session")
def first_run(platform):
    """The launcher starts this run by itself, because old posts have come."""
    launcher = psutil.Process(platform.status()["launcher"]["pid"])
    with paused([launcher]):  # so that no run starts before the speed layer has answered alone
        platform.run("moderate", "block", "BadTag")
        early = send(platform, scenes.thirty_hours())
        await_stream(platform, len(early))
        speed_only = days(platform, early)
        moderated, compared = send(platform, scenes.to_moderate()), send(platform, scenes.four_days())
        events = early + moderated + compared
        await_stream(platform, len(events))
    wait_for(lambda: platform.get("/api/v1/status")["batch"], 600, every=0.5)
    platform.run("batch")  # returns once the launcher's run has ended
    return SimpleNamespace(
        events=events,
        compared=compared,
        speed_only=speed_only,
        merged=days(platform, events),
        published={region: published(platform, region) for region in scenes.MODERATED},
    )


@pytest.fixture(scope="session")
def second_run(platform, first_run):
    """After a late post, a bad message, the public posts, an alias, bans and deletes."""
    late = {"postId": "late", "hashtags": ["Late"], "timestamp": (now() - 5 * HOUR) // 1000, "region": "e2e"}
    platform.run("ingest", "-", input=json.dumps(late))
    with Sender(platform.settings) as sender:
        sender.send([b'{"postId": "bad", "hashtags": ["a"], "timestamp": "yesterday"}'])
    if corpus := os.environ.get("UPSWELL_CORPUS"):
        platform.run("ingest", f"{corpus}/posts/congress-2019-2020.jsonl.gz")
    platform.admin("PUT", "aliases/catala", json={"target": "català"})
    just_aliased = platform.get("/api/v1/trending", region="aliased", sort="count")["trending"]
    # The drill's ban too, or it would cost a run of its own.
    platform.run("moderate", "ban", BANNED, *(f"smear-{n}" for n in range(100)))
    smearing = [event for event in first_run.events if event["hashtags"] == ["smeared"]]
    send(platform, [{"postId": event["postId"], "kind": "delete"} for event in smearing])
    platform.run("batch")
    return SimpleNamespace(
        events=[*first_run.events, late],
        just_aliased=just_aliased,
        published={region: published(platform, region) for region in scenes.MODERATED},
    )


def send(platform, events):
    answer = platform.send(events)
    assert (answer["accepted"], answer["rejected"]) == (len(events), [])
    return events


def await_stream(platform, messages):
    wait_for(lambda: (platform.get("/api/v1/status")["stream"] or {}).get("messages", 0) >= messages, 300)


def days(platform, events):
    """The 24h lists of two regions, once they are as new as the stream's status."""
    read = platform.get("/api/v1/status")["stream"]["computedAt"]

    def day(region):
        answer = platform.get("/api/v1/trending", window="24h", sort="count", k=100, region=region)
        return answer["computedAt"] > read and answer

    answers = [wait_for(lambda region=region: day(region)) for region in ("global", "e2e/south")]
    return SimpleNamespace(events=events, answers=answers)


def published(platform, region):
    """What the batch layer has published of a region."""
    with Store(platform.settings, 60) as store:
        baseline = store.get(BASELINE, view_key(store.get(BATCH_STATE).baselines, f"region:{region}"))
    day = platform.get(f"/api/v1/reports/daily/{scenes.PAST.date()}", region=region, k=100)
    year = platform.get(f"/api/v1/reports/year/{scenes.PAST.year}", region=region, k=100)
    return SimpleNamespace(
        day={row["hashtag"]: row["count"] for row in day["top"]},
        year=[row["hashtag"] for row in year["top"]],
        year_text=str(year).lower(),
        baseline=set(baseline.tags.tolist()),
    )
