"""`upswell simulate`."""

import gzip
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from upswell.cli.durations import duration
from upswell.core.errors import UpswellError
from upswell.core.windows import DAY, SECOND, iso

if TYPE_CHECKING:
    from upswell.simulation.plants import Plant

EARLIEST, LATEST = 978_307_200_000, 7_258_118_400_000


def _moment(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2026-03-01 or 2026-03-01T14:30:00Z") from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * SECOND)


def _number(low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        with suppress(ValueError):
            if low <= float(text) <= high:
                return float(text)
        raise ValueError(f"{text!r} is not a number from {low:g} to {high:g}")

    return number


@click.command()
@click.option("-o", "--output", metavar="FILE", help="Write JSON Lines here; .gz is gzipped, - is stdout.")
@click.option("--kafka", is_flag=True, help="Send to the installation's Kafka instead.")
@click.option(
    "--history",
    type=duration,
    metavar="DURATION",
    help="How far back to start.  [default: 1d; with --live, none]",
)
@click.option("--from", "start", type=_moment, metavar="TIME", help="When to start, instead of --history.")
@click.option("--to", "end", type=_moment, metavar="TIME", help="When to end.  [default: now]")
@click.option("--live", is_flag=True, help="After the history, go on in real time until Ctrl-C.")
@click.option("--for", "length", type=duration, metavar="DURATION", help="Go on in real time for this long.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Picks the traffic.")
@click.option(
    "--rate",
    type=_number(0.001, 100_000),
    default=1,
    metavar="N",
    show_default=True,
    help="Everyday posts a second.",
)
@click.option(
    "--stories",
    type=_number(0, 1_000),
    default=144,
    metavar="N",
    show_default=True,
    help="Breaking stories a day.",
)
@click.option(
    "--bots", type=_number(0, 1_000), default=24, metavar="N", show_default=True, help="Bot campaigns a day."
)
@click.option(
    "--attacks",
    type=_number(0, 1_000),
    default=0,
    metavar="N",
    show_default=True,
    help="Attacks a day by a few accounts: to push their tags, or to suppress a story.",
)
@click.option("--planted", type=Path, metavar="FILE", help="Write what was planted here, as JSON Lines.")
def simulate(
    output: str | None,
    kafka: bool,
    history: int | None,
    start: int | None,
    end: int | None,
    live: bool,
    length: int | None,
    seed: int,
    rate: float,
    stories: float,
    bots: float,
    attacks: float,
    planted: Path | None,
) -> None:
    """Makes seeded synthetic traffic, for a file or for Kafka.

    The same options give the same posts for the same stretch of time, so runs join up exactly.
    Times without a zone are UTC.

    \b
    Examples:
      upswell simulate --history 14d -o posts.jsonl.gz --planted planted.jsonl
      upswell simulate --kafka --history 2h --live
    """
    live = live or length is not None
    if kafka and output:
        raise click.UsageError("Give --kafka or -o, not both.")
    if not kafka and not output and sys.stdout.isatty():
        raise click.UsageError("Say where the posts go: -o FILE, --kafka, or a pipe.")
    if start is not None and history is not None:
        raise click.UsageError("Give --from or --history, not both.")
    if live and end is not None:
        raise click.UsageError("--to ends a history. To end live traffic, give --for.")

    from upswell.simulation.flow import flow
    from upswell.simulation.traffic import Simulation, messages

    now = time.time_ns() // 1_000_000
    until = now if end is None else end
    if start is None:
        start = until - (history or (0 if live else DAY))
    if not EARLIEST <= start <= until <= LATEST:
        raise click.UsageError("The start must be before the end, and both in the years 2001 to 2199.")
    if kafka and until > now:
        raise click.UsageError("--to is in the future, and Kafka's posts count no later than they arrive.")
    last = None if live and length is None else until + (length or 0)

    simulation, count = Simulation(seed, rate, stories, bots, attacks), 0
    try:
        with ExitStack() as stack:
            truth = stack.enter_context(planted.open("w", encoding="utf-8")) if planted else None
            send = stack.enter_context(_kafka() if kafka else _file(output or "-"))
            past = (messages(posts).to_list() for posts in simulation.posts(start, until))
            with suppress(*[KeyboardInterrupt] * live):  # Ctrl-C is how live traffic ends
                for values in flow(simulation, start, last) if live else past:
                    send(values)
                    count += len(values)
            if truth:
                reached = min(last or LATEST, time.time_ns() // 1_000_000) if live else until
                truth.writelines(map(_describe, simulation.planted(start, reached)))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UpswellError(f"Can't write {error.filename or output}: {error.strerror}") from None
    click.echo(f"{'Sent' if kafka else 'Wrote'} {count:,} messages, from {iso(start)}.", err=True)


@contextmanager
def _kafka() -> Iterator[Callable[[list[bytes]], None]]:
    from upswell.settings import load_settings
    from upswell.storage.kafka import Sender, ensure_topics

    settings = load_settings()
    ensure_topics(settings)
    with Sender(settings) as sender:
        yield sender.send


@contextmanager
def _file(name: str) -> Iterator[Callable[[list[bytes]], None]]:
    with click.open_file(name, "wb") as file:

        def write(values: list[bytes]) -> None:
            lines = b"\n".join(values) + b"\n"
            # A gzip member to each chunk keeps the file readable while it grows.
            file.write(gzip.compress(lines, compresslevel=1, mtime=0) if name.endswith(".gz") else lines)
            file.flush()

        yield write


def _describe(plant: "Plant") -> str:
    line: dict[str, object] = {"kind": plant.kind, "hashtag": plant.tag, "region": plant.region}
    if plant.start and plant.end:
        line |= {"start": iso(plant.start), "peak": iso(plant.start + plant.rise), "end": iso(plant.end)}
        line |= {"peakPerMinute": plant.peak_per_minute, "usualPerMinute": plant.usual_per_minute}
    return json.dumps(line | ({"style": plant.style} if plant.style else {}), ensure_ascii=False) + "\n"
