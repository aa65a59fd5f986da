"""Upswell, ClickHouse, Spark SQL and Flink SQL on one Kafka topic, one after the other.

python -m benchmarks.speed [--events 24000000] [--peers clickhouse spark flink] [--shapes NAME...] [--more]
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

from benchmarks.peers.run import run_clickhouse, run_flink, run_spark
from benchmarks.support.load import Load, fill_topic, uses, with_corrections
from benchmarks.support.memory import PeakMemory
from tests.support.services.servers import started_servers
from tests.support.shards import Shards
from upswell.core.windows import DAY, MINUTE, ONE_DAY, floor
from upswell.settings import Settings
from upswell.storage.cassandra.live import LiveScope
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import HEARTBEAT

EVENTS_PER_MINUTE = 11_600 * 60
REGIONS = 350
PEERS = {
    "clickhouse": ("ClickHouse", run_clickhouse),
    "spark": ("Spark SQL streaming", run_spark),
    "flink": ("Flink SQL", run_flink),
}
SHAPES = {
    "cities": ("5,000 cities", {"regions": 5_000, "cities": True}),
    "hot": ("one tag in every post", {"hot": 0.5}),
    "region": ("one region", {"regions": 1}),
    "text": ("tags in `text`", {"text": True}),
    "long": ("long non-Latin tags", {"long_tags": True}),
    "bad": ("1% bad messages, 1% repeats", {"bad": 0.01, "repeats": 0.01}),
}
CHECKED_REGION = "r7"


def recent_load(events: int, span: int = 0, **options) -> Load:
    """A load that ends now; by default at the design's rate."""
    span = span or events * MINUTE // EVENTS_PER_MINUTE
    start = floor(time.time_ns() // 10**6, MINUTE) - span
    return with_corrections(Load(events // 2, start, span, **{"regions": REGIONS} | options))


def run_upswell(settings: Settings, query: str = "live") -> tuple[float, int]:
    given = ("home", "kafka_servers", "kafka_topic", "cassandra_hosts", "cassandra_keyspace")
    environment = os.environ | {f"UPSWELL_{name.upper()}": str(getattr(settings, name)) for name in given}
    command = [sys.executable, "-m", "benchmarks.support.stream_job", query]
    with (
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as job,
        PeakMemory(job.pid) as memory,
    ):
        printed = job.communicate()[0]
    return float(printed), memory.bytes


def true_counts(load: Load, start: int, deletes: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    stands = ~pl.col("post").is_in(load.deleted(load.posts * deletes).implode())
    for chunk in load.chunks():
        tags = uses(chunk).filter(pl.col("time") >= start, stands, region=CHECKED_REGION)["tag"]
        counts.update(dict(tags.str.to_lowercase().value_counts().iter_rows()))
    return counts


def check_upswell(settings: Settings, load: Load) -> None:
    with Store(settings) as store:
        found = (
            LiveScope.read(store, store.get(HEARTBEAT), f"region:{CHECKED_REGION}")
            .counts()
            .candidates(ONE_DAY)
        )
    bounds = {name.lower(): pair for name, *pair in zip(found.names, found.low, found.high, strict=True)}
    for tag, count in true_counts(load, 0, deletes=True).most_common(5):
        if not 0.98 * count <= bounds[tag][0] <= count <= bounds[tag][1]:
            raise SystemExit(f"Upswell has {bounds[tag]} for {tag}, and an exact count {count}.")


def compare(
    settings: Settings, events: int, peers: list[str], more: bool
) -> Iterator[tuple[str, int, float, int]]:
    load = recent_load(events)
    fill_topic(settings, load)
    yield "Upswell", load.events, *run_upswell(settings)
    check_upswell(settings, load)
    for name, run in map(PEERS.get, peers):
        result = run(settings, load)
        true = true_counts(load, result.end - 5 * MINUTE, deletes=False)
        if result.lists[CHECKED_REGION][:5] != sorted(true.items(), key=lambda pair: (-pair[1], pair[0]))[:5]:
            raise SystemExit(f"The leaders of {name} differ from an exact count.")
        yield name, load.events, result.seconds, result.peak_bytes
    if more:
        yield "Upswell's archive alone", load.events, *run_upswell(settings, "archive")
        fill_topic(settings, recent_load(events, DAY, seed=1))
        run_upswell(settings)
        fill_topic(settings, replace(recent_load(events), seed=2))
        yield "Upswell, with a day in its windows", load.events, *run_upswell(settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=24_000_000)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument(
        "--shapes", nargs="*", choices=SHAPES, default=[], help="other loads, for Upswell alone"
    )
    parser.add_argument(
        "--more", action="store_true", help="also the archive, and a stream with a day's state"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, started_servers(Path(folder), Settings().cache) as servers:

        def fresh(name: str) -> Settings:
            addresses = {"kafka_servers": servers.kafka, "cassandra_hosts": servers.cassandra}
            return Settings(home=Path(folder, name), kafka_topic=name, cassandra_keyspace=name, **addresses)

        def rows() -> Iterator[tuple[str, int, float, int]]:
            yield from compare(fresh("speed"), options.events, options.peers, options.more)
            for name in options.shapes:
                title, shape = SHAPES[name]
                fill_topic(fresh(name), load := recent_load(options.events, **shape))
                yield f"Upswell, {title}", load.events, *run_upswell(fresh(name))

        compile_kernels(Path(folder, "warm"))
        print("| Engine | Events/s | Seconds | Peak memory |\n|---|--:|--:|--:|")
        for name, events, seconds, peak in rows():
            print(f"| {name} | {events / seconds:,.0f} | {seconds:.1f} | {peak / 1e9:.1f} GB |", flush=True)


def compile_kernels(folder: Path) -> None:
    """Numba compiles once per installation, which is no part of a run."""
    small, shards = with_corrections(Load(posts=2_000)), Shards(folder, summary_size=50)
    for seed in range(2):
        load = replace(small, seed=seed)
        shards.micro_batch(small.start + small.span + seed, load.messages(*load.chunks()))


if __name__ == "__main__":
    main()
