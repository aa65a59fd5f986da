"""Times `upswell batch` for one new hour after another, on a history of days.

python -m benchmarks.batch.hourly [--events-per-day 1000000000] [--days 2 30] [--history-per-day 10000000]

One message in a hundred of each hour is a delete, an edit or a late post, anywhere in the history. The runs
see a clock that stands just after their hour, which lies in the past.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.batch.compare import archive_messages, row, timed
from benchmarks.support.load import CHUNK, Load
from tests.support.services.servers import Servers, given_servers, remove_data, started_servers
from upswell.clock import now
from upswell.core.hashing import hash_text
from upswell.core.windows import DAY, HOUR, floor
from upswell.settings import Settings

CORRECTED = 0.01


def posts(load: Load, first: int, times: np.ndarray, suffix: str) -> Iterator[pl.DataFrame]:
    for start in range(0, len(times), CHUNK):
        chunk = load.chunk(first + start, times[start : start + CHUNK])
        values = (
            load.messages(chunk)
            .cast(pl.String)
            .str.replace('","hashtags"', f'{suffix}","hashtags"', literal=True)
        )
        yield pl.DataFrame({"value": values.cast(pl.Binary), "received": chunk["time"]})


def one_hour(load: Load, first: int, size: int, hour: int, began: int, suffix: str) -> Iterator[pl.DataFrame]:
    random, each = np.random.default_rng(first), round(size * CORRECTED / 3)
    yield from posts(load, first, hour + np.arange(size - each) * HOUR // size, suffix)
    for late in posts(load, first + size - each, random.integers(began, hour, each), suffix):
        yield late.with_columns(received=pl.lit(hour + HOUR - 1, pl.Int64))
    for change in ('"kind":"delete"', '"kind":"edit","hashtags":["Topic1"]'):
        value = pl.format(f'"postId":"p0_{{}}{suffix}",{change}', "post")
        yield pl.DataFrame({"post": random.integers(0, first, each)}).select(
            value=pl.concat_str(pl.lit("{"), value, pl.lit("}")).cast(pl.Binary),
            received=pl.lit(hour + HOUR - 1, pl.Int64),
        )


def measure(folder: Path, servers: Servers, days: int, options: argparse.Namespace) -> None:
    home = folder / f"{days}-days"
    name = f"bench_{hash_text(str(home)):016x}"
    settings = Settings(
        home=home,
        kafka_servers=servers.kafka,
        kafka_topic=name,
        cassandra_hosts=servers.cassandra,
        cassandra_keyspace=name,
    )
    load, suffix = Load(), "x" * options.unordered
    # At 07:00, so that the next four runs cross neither midnight nor the baselines' clock.
    hour = floor(now(), DAY) - DAY + 7 * HOUR
    began, sent, size = hour - days * DAY, 0, options.events_per_day // 48
    earlier = (options.history_per_day or options.events_per_day) // 48
    try:
        for start in range(began, hour, DAY):
            archive_messages(
                settings, posts(load, sent, start + np.arange(24 * earlier) * HOUR // earlier, suffix)
            )
            sent += 24 * earlier
        for number in range(options.hours + 1):
            if number:
                archive_messages(settings, one_hour(load, sent, size, hour, began, suffix))
                sent, hour = sent + size, hour + HOUR
            seconds, memory = timed(settings, "benchmarks.batch.jobs", "at", str(hour + 1))
            stored = sum(file.stat().st_size for file in Path(settings.data).rglob("*") if file.is_file())
            what, events = (f"Hour {number}", 2 * size) if number else ("The history", 2 * sent)
            row(
                f"{days} days",
                what,
                f"{events:,}",
                f"{seconds:.1f}",
                f"{memory / 1e9:.1f} GB",
                f"{stored / sent:.0f}",
            )
    finally:
        remove_data([settings])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events-per-day", type=int, default=1_000_000_000, help="the rate of the new hours")
    parser.add_argument("--history-per-day", type=int, help="the rate of the history, if it is lower")
    parser.add_argument("--days", type=int, nargs="+", default=[2])
    parser.add_argument("--hours", type=int, default=2, help="how many new hours are timed")
    parser.add_argument("--unordered", action="store_true", help="post ids don't rise with time")
    options = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = given_servers() or stack.enter_context(started_servers(scratch, Settings().cache))
        row("History", "Run", "Events", "Seconds", "Peak memory", "Bytes stored a post")
        print("|---|---|--:|--:|--:|--:|")
        for days in options.days:
            measure(scratch, servers, days, options)


if __name__ == "__main__":
    main()
