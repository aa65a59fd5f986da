"""A real `upswell up` under a steady load: its lag, latency, memory and CPU over time.

python -m benchmarks.sustain [--rate 120000] [--minutes 10] [--hot 0.1]
"""

import argparse
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.support.load import Load, send_steadily, with_corrections
from benchmarks.support.memory import bytes_written, cpu_seconds, memory_of
from tests.support import wait_for
from tests.support.services.platform import Platform
from upswell.core.windows import WINDOWS
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import HEARTBEAT

WARM_UP = 30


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


def seconds_to_read(platform: Platform) -> float:
    """Of some region's list, which is seldom in the API's cache."""
    region, window = f"r{random.randrange(Load.regions)}", random.choice(list(WINDOWS))
    began = time.monotonic()
    platform.get("/api/v1/trending", region=region, window=window, sort="count", k=50)
    return time.monotonic() - began


def sample(platform: Platform, store: Store, services: dict[str, psutil.Process], number: int) -> dict:
    shown, beat = seconds_to_show(platform, number), store.get(HEARTBEAT)
    return {
        "shown": shown,
        "behind": time.time() - beat.read_until / 1000,
        "micro-batch": beat.seconds,
        "reads": [1000 * seconds_to_read(platform) for _ in range(5)],
        **{name: memory_of(process) / 1e9 for name, process in services.items()},
    }


def measure(platform: Platform, rate: int, seconds: float, hot: float, parts: int) -> None:
    services = {name: psutil.Process(one["pid"]) for name, one in platform.status()["services"].items()}
    print(
        "| Minutes | Posts timed | Shows in, p50 | p95 | Most behind | Median micro-batch | Read, p50 | p95 ",
        end="",
    )
    print("".join(f"| {name} " for name in services) + "|\n|---|" + "--:|" * (7 + len(services)))
    samples: list[dict] = []
    with ThreadPoolExecutor(1) as thread, Store(platform.settings) as store:
        chunks = send_steadily(platform.settings, with_corrections(Load(hot=hot)), rate, WARM_UP + seconds)
        sent = thread.submit(sum, (2 * len(chunk) for chunk in chunks))
        time.sleep(WARM_UP)
        began, spent = time.monotonic(), {name: cpu_seconds(one) for name, one in services.items()}
        written = bytes_written(services["stream"])
        for start, end in pairwise(np.linspace(0, seconds, parts + 1)):
            first = len(samples)
            while time.monotonic() - began < end or len(samples) == first:
                samples.append(sample(platform, store, services, len(samples)))
                time.sleep(random.uniform(0, 2))
            print(row(f"{start / 60:g} to {end / 60:g}", samples[first:], list(services)), flush=True)
        cores = {name: (cpu_seconds(one) - spent[name]) / seconds for name, one in services.items()}
        written = (bytes_written(services["stream"]) - written) / seconds * 86_400
    print(row("All", samples, list(services)))
    print(f"\nSent {sent.result() / (WARM_UP + seconds):,.0f} events/s, one tag being {hot:.0%}.")
    print("Cores used:", ", ".join(f"{name} {used:.2f}" for name, used in cores.items()))
    print(f"The stream writes {written / 1e9:,.0f} GB a day to disk.")
    logs = (log.read_text(errors="replace").lower() for log in (platform.home / "logs").glob("*.log"))
    print("Tombstones named in the logs:", sum(log.count("tombstone") for log in logs))
    print(f"Status at the end: {platform.run('status', check=False).stdout}")


def row(name: str, samples: list[dict], services: list[str]) -> str:
    """Memory is each service's highest sample."""
    table = pl.DataFrame(samples)
    shown, reads = table["shown"], table["reads"].explode()
    return (
        f"| {name} | {len(table)} | {shown.median():.1f} s | {shown.quantile(0.95):.1f} s "
        f"| {table['behind'].max():.1f} s | {table['micro-batch'].median():.2f} s "
        f"| {reads.median():.1f} ms | {reads.quantile(0.95):.1f} ms |"
    ) + "".join(f" {table[service].max():.2f} GB |" for service in services)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=120_000, help="events a second")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--hot", type=float, default=0.1, help="the share of the most used tag")
    parser.add_argument("--rows", type=int, default=5, help="stretches to report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        platform = Platform(Path(folder))
        try:
            platform.run("up", "--detach")
            measure(platform, options.rate, options.minutes * 60, options.hot, options.rows)
        finally:
            platform.run("down")


if __name__ == "__main__":
    main()
