"""The batch layer beside a plain Spark SQL job and DuckDB, all from the same archived messages.

python -m benchmarks.batch [--events 10000000 100000000] [--engines upswell spark duckdb]
python -m benchmarks.batch --history [--events-per-day 100000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import polars as pl
from deltalake import WriterProperties, write_deltalake

from batch_layer.archive import FILE_MESSAGES
from batch_layer.tables import HOURLY, MESSAGES
from benchmarks.load import Load
from benchmarks.memory import PeakMemory
from tests.support.servers import given_servers, started_servers
from upswell.core.windows import DAY, HOUR, SECOND, floor
from upswell.settings import Settings
from upswell.storage.delta import Lake

ENGINES = {"upswell": "Upswell", "spark": "Spark SQL", "duckdb": "DuckDB"}
EVENTS_PER_SECOND = 11_600
PLAIN_SPARK_HEAP = "4g"
HOURLY_RUNS = 3


def archive(settings: Settings, load: Load) -> None:
    """Writes the load as the archive would, without the way through Kafka."""
    lake = Lake(settings)
    table = lake.open(MESSAGES)
    offset = int(lake.listing(MESSAGES)["rows"].sum())
    waiting: list[pl.DataFrame] = []
    left = load.posts
    for chunk in load.chunks():
        left -= chunk.height
        waiting.append(pl.DataFrame({"value": load.messages(chunk), "received": chunk["time"]}))
        if (size := sum(map(len, waiting))) >= FILE_MESSAGES or not left:
            rows = pl.concat(waiting).with_columns(
                topic=pl.lit(settings.kafka_topic),
                log=pl.lit("load"),
                partition=pl.lit("0"),
                offset=pl.int_range(offset, offset + size),
                key=None,
            )
            stored = rows.select(MESSAGES.to_disk(name, pl.col(name)) for name in MESSAGES.columns)
            write_deltalake(
                table, stored, mode="append", writer_properties=WriterProperties(compression="SNAPPY")
            )
            waiting, offset = [], offset + size


def timed(settings: Settings, *command: str, **more: str) -> tuple[float, int]:
    """Seconds and the peak of memory, from the process's start to its end."""
    given = {name: str(getattr(settings, name)) for name in settings.model_fields_set} | more
    environment = os.environ | {f"UPSWELL_{name.upper()}": value for name, value in given.items()}
    began = time.perf_counter()
    job = subprocess.Popen([sys.executable, "-m", *command], env=environment, stdout=sys.stderr)
    with job, PeakMemory(job.pid) as memory:
        if job.wait():
            raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - began, memory.bytes


def checksum(settings: Settings, engine: str) -> tuple:
    files = (
        Lake(settings).open(HOURLY).file_uris()
        if engine == "upswell"
        else settings.home / engine / "*.parquet"
    )
    count, authors = pl.col("count").cast(pl.Int64), pl.col("authors").cast(pl.Int64)
    sums = pl.scan_parquet(files).select(
        pl.len(), count.sum(), authors.sum(), (count * authors).sum().alias("x")
    )
    return sums.collect().row(0)


def compare(sizes: list[int], engines: list[str]) -> None:
    print("| Events | Engine | Seconds | Events/s | Against Upswell | Peak memory | Same counts |")
    print("|--:|---|--:|--:|--:|--:|---|")
    for events in sizes:
        with tempfile.TemporaryDirectory() as home:
            settings = Settings(home=Path(home))
            archive(
                settings, Load(posts=events // 2, span=events * SECOND // EVENTS_PER_SECOND, repeats=0.01)
            )
            first = None
            for engine in engines:
                heap = {"spark_memory": PLAIN_SPARK_HEAP} if engine == "spark" else {}
                seconds, memory = timed(settings, "benchmarks.batch_jobs", engine, **heap)
                sums = checksum(settings, engine)
                first = first or (seconds, sums)
                row(
                    *(f"{events:,}", ENGINES[engine], f"{seconds:.1f}", f"{events / seconds:,.0f}"),
                    *(
                        f"{seconds / first[0]:.2f}×",
                        f"{memory / 1e9:.1f} GB",
                        "yes" if sums == first[1] else "NO",
                    ),
                )


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def history(servers, events_per_day: int) -> None:
    """`upswell batch` for the whole history, and then for one new hour at a time."""
    print("| History | Events | First run, s | An hourly run, s (median) | Against a day's |")
    print("|---|--:|--:|--:|--:|")
    first = None
    for name, days in (("A day", 1), ("A year", 365)):
        with tempfile.TemporaryDirectory() as home:
            label = f"bench_{uuid.uuid4().hex[:12]}"
            settings = Settings(
                home=Path(home),
                kafka_servers=servers.kafka,
                kafka_topic=label,
                cassandra_hosts=servers.cassandra,
                cassandra_keyspace=label,
            )
            end, posts = floor(time.time_ns() // 10**6, HOUR), events_per_day // 2
            archive(settings, Load(posts=posts * days, start=end - days * DAY, span=days * DAY))
            backfill, runs = timed(settings, "upswell", "batch")[0], []
            for seed in range(1, HOURLY_RUNS + 1):
                archive(settings, Load(posts=posts // 24, start=end, span=SECOND, seed=seed))
                runs.append(timed(settings, "upswell", "batch")[0])
            hourly = sorted(runs)[HOURLY_RUNS // 2]
            first = first or hourly
            row(
                name,
                f"{events_per_day * days:,}",
                f"{backfill:.1f}",
                f"{hourly:.1f}",
                f"{hourly / first:.2f}×",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, nargs="+", default=[10_000_000, 100_000_000])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--history", action="store_true", help="time an hourly run on a day and on a year")
    parser.add_argument("--events-per-day", type=int, default=100_000)
    options = parser.parse_args()
    if not options.history:
        compare(options.events, options.engines)
    elif given := given_servers():
        history(given, options.events_per_day)
    else:
        with (
            tempfile.TemporaryDirectory() as folder,
            started_servers(Path(folder), Settings().cache) as servers,
        ):
            history(servers, options.events_per_day)


if __name__ == "__main__":
    main()
