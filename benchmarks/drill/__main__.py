"""Breaks an installation of its own under load, and checks that every acknowledged post counts once."""

import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path

import click
import httpx

from benchmarks.drill.faults import FAULTS, drop_unread
from benchmarks.drill.traffic import BANNED, BLOCKED, Traffic
from tests.support import wait_for
from tests.support.oracle import Row, exact_counts
from tests.support.platform import Platform
from upswell.clock import now
from upswell.core.windows import DAY, iso
from upswell.local.home import isolate
from upswell.settings import Settings

PATIENCE = 600


@click.command()
@click.option("--faults", default=30, show_default=True, help="How many faults.")
@click.option("--seed", default=0, show_default=True)
@click.option("--rate", default=200, show_default=True, help="Posts a second.")
@click.option("--only", multiple=True, type=click.Choice(list(FAULTS)), help="Draw from these faults alone.")
def drill(faults: int, seed: int, rate: int, only: tuple[str, ...]) -> None:
    """Prints a row for each fault and each check. The exit code is 1 if a check fails."""
    folder = Path(tempfile.mkdtemp(prefix="upswell-drill-"))
    isolate(folder, Settings().cache)
    platform, chance, passed = Platform(folder), random.Random(seed), True
    print("| Fault or check | Result |\n|---|---|", flush=True)
    try:
        platform.run("up", "--detach")
        platform.run("moderate", "block", BLOCKED)
        platform.run("moderate", "ban", BANNED)
        time.sleep(5)  # so that the ban covers every post, in the live counts too
        traffic = Traffic(platform, seed, rate)
        traffic.start()
        for number, name in enumerate(islice(_shuffled(only or tuple(FAULTS), chance), faults), 1):
            time.sleep(chance.uniform(3, 8))
            FAULTS[name](platform, chance)
            print(f"| {number}. {name} | {_recovery(platform, traffic, number)} |", flush=True)
        traffic.finish()
        _show_marker(platform, traffic, "end")
        for check, fault in _checks(platform, traffic):
            print(f"| {check} | {fault or 'yes'} |", flush=True)
            passed = passed and not fault
    except (TimeoutError, AssertionError) as error:
        print(f"| Recovery | {error} |")
        passed = False
    finally:
        platform.run("down")
    if not passed:
        sys.exit(f"The drill failed. Its logs are in {folder / 'logs'}")
    shutil.rmtree(folder)


def _shuffled(names: tuple[str, ...], chance: random.Random) -> Iterator[str]:
    """Each comes once before any comes again."""
    while True:
        yield from chance.sample(names, len(names))


def _recovery(platform: Platform, traffic: Traffic, number: int) -> str:
    def all_running() -> bool:
        return all(service["state"] == "running" for service in platform.status()["services"].values())

    began = time.monotonic()
    wait_for(all_running, PATIENCE, every=1)
    back = time.monotonic()
    _show_marker(platform, traffic, str(number))
    return f"running after {back - began:.0f} s, fresh {time.monotonic() - back:.0f} s later"


def _show_marker(platform: Platform, traffic: Traffic, name: str) -> None:
    def shown() -> bool:
        try:
            answer = platform.get("/api/v1/trending", region=f"marker-{name}", sort="count")
        except httpx.HTTPError:
            return False
        return bool(answer["trending"]) and not answer["stale"]

    traffic.send([{"postId": name, "hashtags": ["marker"], "region": f"marker-{name}", "timestamp": now()}])
    wait_for(shown, PATIENCE, every=0.5)


def _checks(platform: Platform, traffic: Traffic) -> Iterator[tuple[str, str | None]]:
    """Each check with what is wrong, if anything is."""
    posts = traffic.acknowledged

    def exact(start: float, end: float) -> dict[str, Row]:
        counts = exact_counts(posts, start, end, region="drill", banned={BANNED})
        return {tag: row for tag, row in counts.items() if tag != BLOCKED}

    def compare(window: str, agrees: Callable[[dict, Row], bool]) -> str | None:
        answer = platform.get("/api/v1/trending", window=window, region="drill", sort="count", k=100)
        period = (datetime.fromisoformat(answer[name]).timestamp() * 1000 for name in ("from", "computedAt"))
        return _difference(answer["trending"], exact(*period), agrees)

    time.sleep(5)
    yield "Live bounds hold the true counts", compare("1h", _within_bounds)
    platform.run("batch")
    fates = platform.status()["batch"]["messages"]
    taken = fates.get("counted", 0) + fates.get("taken_back", 0)
    yield (
        f"Batch has each of {len(posts):,} acknowledged posts once",
        None if taken == len(posts) else str(fates),
    )
    report = platform.get(f"/api/v1/reports/daily/{iso(traffic.old_day)[:10]}", region="drill", k=100)["top"]
    wanted = exact(traffic.old_day, traffic.old_day + DAY)
    yield "The daily report is exact, with the block and the ban", _difference(report, wanted, _equal)
    yield "The merged 24h bounds hold the true counts", compare("24h", _within_bounds)
    yield "Status reports no problem", " ".join(platform.status()["problems"])
    drop_unread(platform)
    wait_for(lambda: platform.status()["gaps"], PATIENCE, every=1)
    wait_for(lambda: platform.get("/api/v1/trending")["stale"], PATIENCE)
    yield "Messages that Kafka drops unread show in status and the API", None


def _difference(listed: list[dict], exact: dict[str, Row], agrees: Callable[[dict, Row], bool]) -> str | None:
    if odd := {row["hashtag"] for row in listed} ^ set(exact):
        return f"no: missing or extra tags {sorted(odd)[:5]}"
    wrong = ((row, exact[row["hashtag"]]) for row in listed if not agrees(row, exact[row["hashtag"]]))
    return next((f"no: {row} should be {true}" for row, true in wrong), None)


def _within_bounds(row: dict, true: Row) -> bool:
    return row["countBounds"][0] <= true.count <= row["countBounds"][1]


def _equal(row: dict, true: Row) -> bool:
    return (row["count"], row["authors"]) == (true.count, true.authors)


if __name__ == "__main__":
    drill()
