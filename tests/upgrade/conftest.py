"""One home, from release 0.2.0 to today's code. Each fixture is a stage, and gives what a user saw in it.

Nothing here may use a format's internals: only commands, HTTP and the documented Delta tables.
"""

import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import polars as pl
import pytest
from confluent_kafka import Producer

from tests.support import wait_for
from tests.support.services.platform import Platform
from tests.upgrade.release import OldPlatform
from tests.upgrade.scene import DECISIONS, SCOPES, YEAR, Scene, listed, true_list
from upswell.local.services.ports import Ports

LISTS = [(window, scope) for window in ("1h", "24h") for scope in [*SCOPES, {"kind": "search"}]]
TABLES = "messages starts set_aside post_ids uses deleted hourly_counts daily_counts baselines runs"


@pytest.fixture(scope="module")
def scene():
    return Scene(int(time.time() * 1000))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("upgrade")
    yield home
    Platform(home).run("down")


@pytest.fixture(scope="module")
def old(home, scene):
    """Release 0.2.0 fills the home, and is left running."""
    platform = OldPlatform(home)
    platform.run("up", "--detach")
    for method, path, body in DECISIONS:
        platform.admin(method, path, json=body)
    producer = Producer({"bootstrap.servers": platform.settings.kafka_servers})
    producer.produce("hashtag-events", b"no event")
    assert producer.flush(60) == 0
    send(platform, scene.before_batch)
    platform.run("batch")
    send(platform, scene.after_batch)
    events = scene.before_batch + scene.after_batch
    await_lists(platform, events)
    return look(platform, scene, events, tables=True)


@pytest.fixture(scope="module")
def api_only(home, scene, old):
    """Today's API on what the old stream has published, as when a deployment upgrades its API first."""
    ports = Ports(old.platform.settings.cache)
    platform = Platform(home, port=ports.choose())
    with subprocess.Popen(platform.command("serve"), env=platform.env) as server:

        def has_lists():
            assert server.poll() is None, "`upswell serve` has ended"
            with suppress(httpx.HTTPError):
                return platform.get("/api/v1/trending", sort="count")["trending"]

        try:
            wait_for(has_lists, 180)
            return look(platform, scene, old.events)
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def opened(home, scene, old, api_only):
    """The upgrade as the docs give it: `down` with the old release, and `up` with the new."""
    old.platform.run("down")
    platform = Platform(home)
    platform.run("up", "--detach")
    return look(platform, scene, old.events, tables=True)


@pytest.fixture(scope="module")
def continued(scene, opened):
    """New posts, and repeats of posts that the old stream counted."""
    send(opened.platform, scene.after_upgrade)
    events = opened.events + scene.after_upgrade
    with suppress(TimeoutError):  # the tests then show the difference
        await_lists(opened.platform, events)
    return look(opened.platform, scene, events)


@pytest.fixture(scope="module")
def corrected(scene, continued):
    """Deletes and repeats of old posts, late posts, and a batch run."""
    platform, events = continued.platform, continued.events + scene.corrections
    send(platform, scene.corrections)
    platform.run("batch")
    with suppress(TimeoutError):
        await_lists(platform, events)
    return look(platform, scene, events, tables=True)


@pytest.fixture
def seen(request):
    """The stage that a test's parameter names."""
    return request.getfixturevalue(request.param)


def send(platform, events):
    answer = platform.send(events)
    assert (answer["accepted"], answer["rejected"]) == (len(events), [])


def lists(platform):
    return [
        (scope, platform.get("/api/v1/trending", window=window, sort="count", k=100, **scope))
        for window, scope in LISTS
    ]


def await_lists(platform, events):
    def are_true():
        return all(listed(got) == true_list(events, got, **scope) for scope, got in lists(platform))

    wait_for(are_true, 240, every=0.5)


def look(platform, scene, events, tables=False):
    day = datetime.fromtimestamp(scene.day / 1000, UTC).date()
    return SimpleNamespace(
        platform=platform,
        events=events,
        tokens=(platform.ingest_token, platform.admin_token),
        lists=lists(platform),
        trends=platform.get("/api/v1/trending", region="spikes")["trending"],
        days=[platform.get(f"/api/v1/reports/daily/{day}", k=100, **scope) for scope in SCOPES],
        years=[platform.get(f"/api/v1/reports/year/{YEAR}", k=100, **scope) for scope in SCOPES],
        decisions={name: platform.admin("GET", name)[name] for name in ("blocks", "bans", "aliases")}
        | {"verdicts": platform.admin("GET", "review")["decided"]},
        tables={name: pl.read_delta(f"{platform.home}/data/{name}") for name in TABLES.split() if tables},
    )
