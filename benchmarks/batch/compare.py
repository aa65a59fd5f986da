"""The batch layer beside a plain Spark SQL job and DuckDB, all from the same archived messages.

python -m benchmarks.batch [--events 10000000 100000000] [--engines upswell duckdb spark]
python -m benchmarks.batch --history [--events-per-day 100000]

With --folder the inputs are kept and used again, and --prepare only makes them.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

import polars as pl
import psutil
from deltalake import WriterProperties, write_deltalake

from batch_layer.archive.query import FILE_MESSAGES
from batch_layer.tables import HOURLY, MESSAGES
from benchmarks.support.load import Load
from benchmarks.support.memory import PeakMemory, process_tree
from tests.support.services.servers import Servers, given_servers, started_servers
from upswell.clock import now
from upswell.core.hashing import hash_text
from upswell.core.scopes import GLOBAL, LANGUAGE, REGION
from upswell.core.windows import DAY, HOUR, SECOND, floor
from upswell.settings import Settings
from upswell.storage.delta.catalog import DeltaCatalog

ENGINES = {"upswell": "Upswell", "duckdb": "DuckDB", "spark": "Spark SQL"}
HISTORIES = {"A day": 1, "A year": 365}
EVENTS_PER_SECOND = 11_600
HOURLY_RUNS = 3


class Unfinished(Exception):
    pass


def archive(settings: Settings, load: Load) -> None:
    chunks = (
        pl.DataFrame({"value": load.messages(chunk), "received": chunk["time"]}) for chunk in load.chunks()
    )
    archive_messages(settings, chunks)


def archive_messages(settings: Settings, chunks: Iterable[pl.DataFrame]) -> None:
    """Writes each `value` and `received` as the archive would, without the way through Kafka."""
    catalog = DeltaCatalog(settings)
    table = catalog.open(MESSAGES)
    offset = int(catalog.listing(MESSAGES)["rows"].sum())
    waiting: list[pl.DataFrame] = []
    for chunk in chain(chunks, [None]):
        waiting += [] if chunk is None else [chunk]
        if (size := sum(map(len, waiting))) >= (1 if chunk is None else FILE_MESSAGES):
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


def prepared(settings: Settings, load: Load) -> Settings:
    """Archives the load, unless an earlier run has."""
    if not (ready := settings.home / "ready").exists():
        shutil.rmtree(settings.home, ignore_errors=True)
        archive(settings, load)
        ready.touch()
    return settings


def timed(settings: Settings, *command: str, limit: float | None = None, **more: str) -> tuple[float, int]:
    """Seconds and the peak of memory, from the process's start to its end."""
    given = {name: str(getattr(settings, name)) for name in settings.model_fields_set} | more
    environment = os.environ | {f"UPSWELL_{name.upper()}": value for name, value in given.items()}
    began = time.perf_counter()
    job = subprocess.Popen([sys.executable, "-m", *command], env=environment, stdout=sys.stderr)
    with job, PeakMemory(job.pid) as memory:
        try:
            if job.wait(limit):
                raise Unfinished("failed")
        except subprocess.TimeoutExpired:
            for process in process_tree(psutil.Process(job.pid)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            raise Unfinished(f"over {limit:g}") from None
        seconds = time.perf_counter() - began
    return seconds, memory.bytes


def digest(settings: Settings, engine: str) -> str:
    """Of every row's hour, scope, tag, count and authors, in any order."""
    if engine == "upswell":
        rows = pl.scan_delta(DeltaCatalog(settings).location(HOURLY))
    else:
        scope = pl.coalesce(REGION + pl.col("region"), LANGUAGE + pl.col("lang"), pl.lit(GLOBAL))
        rows = pl.scan_parquet(settings.home / engine / "*.parquet").with_columns(scope=scope, key="tag")
    cells = pl.struct(
        pl.col("hour").dt.epoch("ms"), "scope", "key", pl.col("count", "authors").cast(pl.Int64)
    )
    return f"{rows.select(cells.hash().sum()).collect(engine='streaming').item():016x}"


def clear(settings: Settings) -> None:
    """Removes all but the archive."""
    data = Path(settings.data)
    for path in {*settings.home.iterdir(), *data.iterdir()} - {
        data,
        data / MESSAGES.name,
        settings.home / "logs",
    }:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)  # a JVM that is ending removes its own files


def compare(folder: Path, options: argparse.Namespace) -> None:
    inputs = {
        events: prepared(
            Settings(home=folder / f"events-{events}"),
            Load(posts=events // 2, span=events * SECOND // EVENTS_PER_SECOND, repeats=0.01),
        )
        for events in options.events
    }
    if options.prepare:
        return
    row("Events", "Engine", "Seconds", "Events/s", "Against the first", "Peak memory", "Digest of the counts")
    print("|--:|---|--:|--:|--:|--:|---|")
    faults = []
    for events, settings in inputs.items():
        times, digests = [], []
        for engine in options.engines:
            heap = {} if engine == "upswell" else {"spark_memory": options.peer_memory}
            clear(settings)
            try:
                seconds, memory = timed(
                    settings, "benchmarks.batch.jobs", engine, limit=options.limit, **heap
                )
            except Unfinished as outcome:
                row(f"{events:,}", ENGINES[engine], str(outcome), "", "", "", "")
                faults.append(f"{ENGINES[engine]} did not finish {events:,} events.")
                continue
            times.append(seconds)
            digests.append(digest(settings, engine))
            speed = f"{seconds:.1f}", f"{events / seconds:,.0f}", f"{seconds / times[0]:.2f}×"
            row(f"{events:,}", ENGINES[engine], *speed, f"{memory / 1e9:.1f} GB", digests[-1])
        clear(settings)
        if len(set(digests)) > 1:
            faults.append(f"The counts of {events:,} events differ.")
    if faults:
        raise SystemExit("\n".join(faults))


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def history(folder: Path, servers: Servers, options: argparse.Namespace) -> None:
    """`upswell batch` for the whole history, and then for one new hour at a time."""
    posts, sites = options.events_per_day // 2, {}
    for name, days in HISTORIES.items():
        home = folder / f"history-{days}-days-of-{options.events_per_day}"
        settings = Settings(
            home=home,
            kafka_servers=servers.kafka,
            kafka_topic="bench_history",
            cassandra_hosts=servers.cassandra,
            cassandra_keyspace=f"bench_{hash_text(str(home)):016x}",
        )
        sites[name] = prepared(
            settings, Load(posts=posts * days, start=_hour() - days * DAY, span=days * DAY)
        )
        # Where the tables were prepared before, this only fills a new Cassandra.
        seconds, memory = timed(settings, "upswell", "batch")
        print(f"{name}: the first run took {seconds:.1f} s and {memory / 1e9:.1f} GB.", flush=True)
    if options.prepare:
        return
    row("Command", "History", "Events", "Seconds, each run", "Median", "Against a day's", "Peak memory")
    print("|---|---|--:|--:|--:|--:|--:|")
    for command in (("upswell", "batch", "hourly"), ("upswell", "batch")):
        medians = []
        for name, settings in sites.items():
            runs = []
            for _ in range(HOURLY_RUNS):
                seed = DeltaCatalog(settings).open(MESSAGES).version() + 1  # so that the posts are new ones
                archive(settings, Load(posts=posts // 24, start=_hour(), span=SECOND, seed=seed))
                runs.append(timed(settings, *command))
            times, memories = zip(*runs, strict=True)
            medians.append(statistics.median(times))
            row(
                *(f"`{' '.join(command)}`", name, f"{options.events_per_day * HISTORIES[name]:,}"),
                *(", ".join(f"{seconds:.1f}" for seconds in times), f"{medians[-1]:.1f}"),
                *(f"{medians[-1] / medians[0]:.2f}×", f"{max(memories) / 1e9:.1f} GB"),
            )


def _hour() -> int:
    return floor(now(), HOUR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, nargs="+", default=[10_000_000, 100_000_000])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--peer-memory", default="8g", help="for DuckDB, and as the plain job's heap")
    parser.add_argument("--limit", type=float, help="seconds after which an engine is stopped")
    parser.add_argument("--history", action="store_true", help="time an hourly run on a day and on a year")
    parser.add_argument("--events-per-day", type=int, default=100_000)
    parser.add_argument("--folder", type=Path, help="where the inputs are kept")
    parser.add_argument("--prepare", action="store_true", help="make the inputs and measure nothing")
    options = parser.parse_args()
    if options.prepare and not options.folder:
        parser.error("--prepare needs --folder")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = (options.folder or scratch).resolve()
        if options.history:
            servers = given_servers() or stack.enter_context(started_servers(scratch, Settings().cache))
            history(folder, servers, options)
        else:
            compare(folder, options)
