"""A real `upswell up` under a steady load: whether it keeps up, and how soon a post shows in the API.

python -m benchmarks.sustain [--rate 120000] [--minutes 10] [--hot 0.1]
"""

import argparse
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.load import Load, send_steadily
from benchmarks.memory import PeakMemory
from tests.support import wait_for
from tests.support.platform import Platform
from upswell.storage.cassandra import Store
from upswell.storage.shelves import HEARTBEAT

WARM_UP = 30
PARTS = 5


def seconds_to_show(platform: Platform, number: int) -> float:
    """From before a post is sent until a list that is in the API's cache has it."""

    def listed() -> list[str]:
        answer = platform.get("/api/v1/trending", region="probe", window="5m", sort="count", k=100)
        return [entry["hashtag"] for entry in answer["trending"]]

    listed()
    # Ties go by tag, so each probe's name sorts before those of the earlier ones.
    tag, began = f"probe{999_999 - number}", time.monotonic()
    platform.send([{"postId": tag, "hashtags": [tag], "region": "probe"}])
    wait_for(lambda: tag in listed(), 600)
    return time.monotonic() - began


def measure(platform: Platform, rate: int, seconds: float, hot: float) -> None:
    samples = []
    stream = platform.status()["services"]["stream"]["pid"]
    with ThreadPoolExecutor(1) as thread, Store(platform.settings) as store, PeakMemory(stream, 5) as memory:
        chunks = send_steadily(platform.settings, Load(hot=hot), rate, WARM_UP + seconds)
        sent = thread.submit(sum, (2 * len(chunk) for chunk in chunks))
        time.sleep(WARM_UP)
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            shown, beat = seconds_to_show(platform, len(samples)), store.get(HEARTBEAT)
            behind = time.time() - beat.read_until / 1000
            samples.append((elapsed * PARTS // seconds, shown, behind, beat.seconds, memory.bytes / 1e9))
            time.sleep(random.uniform(0, 2))
    table = np.array(samples)
    print(f"Sent {sent.result() / (WARM_UP + seconds):,.0f} events/s, one tag being {hot:.0%}.\n")
    print(
        "| Minutes | Posts timed | Shows in, p50 | p95 | Most behind | Median round | Stream's peak memory |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    step = seconds / 60 / PARTS
    stretches = {f"{part * step:g} to {(part + 1) * step:g}": table[:, 0] == part for part in range(PARTS)}
    for name, rows in (stretches | {"All": table[:, 0] >= 0}).items():
        if rows.any():
            _, shown, behind, rounds, peak = table[rows].T
            print(
                f"| {name} | {len(shown)} | {np.median(shown):.1f} s | {np.percentile(shown, 95):.1f} s "
                f"| {behind.max():.1f} s | {np.median(rounds):.2f} s | {peak.max():.1f} GB |"
            )
    print(f"\nStatus at the end: {platform.run('status', check=False).stdout}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=120_000, help="events a second")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--hot", type=float, default=0.1, help="the share of the most used tag")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        platform = Platform(Path(folder))
        try:
            platform.run("up", "--detach")
            measure(platform, options.rate, options.minutes * 60, options.hot)
        finally:
            platform.run("down")


if __name__ == "__main__":
    main()
