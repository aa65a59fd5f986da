"""Upswell, Flink SQL and Spark SQL on one Kafka topic, one after the other.

python -m benchmarks.speed [--events 32000000] [--peers spark flink] [--shapes]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from benchmarks.load import Load, fill_topic, uses
from benchmarks.memory import PeakMemory
from benchmarks.peers.run import run_flink, run_spark
from serving_layer.query.merge import merge_views
from tests.support.servers import started_servers
from tests.support.shards import Shards
from upswell.core.windows import DAY, MINUTE, ONE_DAY, floor
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import HEARTBEAT, LIVE_VIEW, view_key

EVENTS_PER_MINUTE = 11_600 * 60
PEERS = {"spark": ("Spark SQL streaming", run_spark), "flink": ("Flink SQL", run_flink)}
SHAPES = {
    "one tag in every post": {"hot": 0.5},
    "one region": {"regions": 1},
    "5,000 cities": {"regions": 5_000, "cities": True},
    "tags in `text`": {"text": True},
    "long non-Latin tags": {"long_tags": True},
    "1% bad messages, 1% repeats": {"bad": 0.01, "repeats": 0.01},
}
CHECKED_REGION = "r7"


def recent_load(events: int, span: int = 0, **options) -> Load:
    """A load that ends now; by default at the design's rate."""
    span = span or events * MINUTE // EVENTS_PER_MINUTE
    return Load(posts=events // 2, start=floor(time.time_ns() // 10**6, MINUTE) - span, span=span, **options)


def run_upswell(settings: Settings, query: str = "live") -> tuple[float, int]:
    given = ("home", "kafka_servers", "kafka_topic", "cassandra_hosts", "cassandra_keyspace")
    environment = os.environ | {f"UPSWELL_{name.upper()}": str(getattr(settings, name)) for name in given}
    command = [sys.executable, "-m", "benchmarks.stream_job", query]
    with (
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as job,
        PeakMemory(job.pid) as memory,
    ):
        printed = job.communicate()[0]
    return float(printed), memory.bytes


def true_leaders(load: Load, start: int) -> list[tuple[str, int]]:
    counts: Counter[str] = Counter()
    for chunk in load.chunks():
        tags = uses(chunk).filter(pl.col("time") >= start, region=CHECKED_REGION)["tag"]
        counts.update(dict(tags.str.to_lowercase().value_counts().iter_rows()))
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:5]


def check_upswell(settings: Settings, load: Load) -> None:
    with Store(settings) as store:
        beat = store.get(HEARTBEAT)
        view = store.get(LIVE_VIEW, view_key(beat.generation, f"region:{CHECKED_REGION}"))
    found = merge_views(ONE_DAY, beat, view, None, None).candidates
    counts = {name.lower(): low for name, low in zip(found.names, found.low, strict=True)}
    if any(counts.get(tag) != count for tag, count in true_leaders(load, 0)):
        raise SystemExit("Upswell's leaders differ from an exact count.")


def compare(settings: Settings, events: int, peers: list[str]) -> Iterator[tuple[str, int, float, int]]:
    load = recent_load(events)
    fill_topic(settings, load)
    yield "Upswell", events, *run_upswell(settings)
    check_upswell(settings, load)
    for name, run in map(PEERS.get, peers):
        result = run(settings)
        if result.lists[CHECKED_REGION][:5] != true_leaders(load, result.end - 5 * MINUTE):
            raise SystemExit(f"The leaders of {name} differ from an exact count.")
        yield name, events, result.seconds, result.peak_bytes
    yield "Upswell's archive alone", events, *run_upswell(settings, "archive")
    fill_topic(settings, recent_load(events, DAY, seed=1))
    run_upswell(settings)
    fill_topic(settings, replace(recent_load(events), seed=2))
    yield "Upswell, with a day in its rings", events, *run_upswell(settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=32_000_000)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--shapes", action="store_true", help="run Upswell alone, on loads of other shapes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, started_servers(Path(folder), Settings().cache) as servers:

        def fresh(name: str) -> Settings:
            addresses = {"kafka_servers": servers.kafka, "cassandra_hosts": servers.cassandra}
            return Settings(home=Path(folder, name), kafka_topic=name, cassandra_keyspace=name, **addresses)

        def shapes() -> Iterator[tuple[str, int, float, int]]:
            for number, (name, shape) in enumerate(SHAPES.items()):
                fill_topic(fresh(f"shape{number}"), recent_load(options.events, **shape))
                yield f"Upswell, {name}", options.events, *run_upswell(fresh(f"shape{number}"))

        # Numba compiles once per installation, which is no part of a run.
        small = Load(posts=2_000)
        Shards(Path(folder, "warm"), summary_size=50).round(
            small.start + small.span, small.messages(*small.chunks())
        )
        print("| Engine | Events/s | Seconds | Peak memory |\n|---|--:|--:|--:|")
        rows = shapes() if options.shapes else compare(fresh("speed"), options.events, options.peers)
        for name, events, seconds, peak in rows:
            print(f"| {name} | {events / seconds:,.0f} | {seconds:.1f} | {peak / 1e9:.1f} GB |", flush=True)


if __name__ == "__main__":
    main()
