"""Fault injection into an installation of its own, under load. Every acknowledged post must count once."""

import random
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import click

from benchmarks.drill.disk import is_small_disk, small_disk
from benchmarks.drill.faults import FAULTS
from benchmarks.drill.run import run_drill
from tests.support.services.platform import Platform
from upswell.local.home import isolate
from upswell.settings import Settings

FRESH_SECONDS = 60


@click.command()
@click.option("--faults", default=30, type=click.IntRange(1), show_default=True, help="How many faults.")
@click.option("--seed", default=0, show_default=True)
@click.option("--rate", default=100, type=click.IntRange(10), show_default=True, help="Posts a second.")
@click.option("--only", multiple=True, type=click.Choice(list(FAULTS)), help="Draw from these faults alone.")
def drill(faults: int, seed: int, rate: int, only: tuple[str, ...]) -> None:
    """Prints a row for each fault and each check. The exit code is 1 if a check fails."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="upswell-drill-"))
    home, slow = folder / "home", []
    home.mkdir()
    with small_disk(home):
        names = [name for name in only or FAULTS if name != "fill-disk" or is_small_disk(home)]
        if len(names) < len(only or FAULTS):
            click.echo("fill-disk is left out: it needs the right to mount a tmpfs.", err=True)
        if not names:
            sys.exit(1)
        isolate(home, Settings().cache)
        platform = Platform(home)
        print("| Fault or check | Result |\n|---|---|", flush=True)
        try:
            for step in run_drill(platform, list(islice(_shuffled(names, seed), faults)), seed, rate):
                print(f"| {step.name} | {step.result} |", flush=True)
                slow += [step.name] * (step.fresh_after > FRESH_SECONDS)
            assert not slow, f"lists were not fresh within {FRESH_SECONDS} s after {', '.join(slow)}"
        except (TimeoutError, AssertionError) as error:
            sys.exit(f"The drill failed: {error}\nIts logs are in {folder / 'logs'}")
        finally:
            platform.run("down")
            shutil.copytree(home / "logs", folder / "logs")
    shutil.rmtree(folder)


def _shuffled(names: Sequence[str], seed: int) -> Iterator[str]:
    """Each comes once before any comes again."""
    chance = random.Random(seed)
    while True:
        yield from chance.sample(names, len(names))


if __name__ == "__main__":
    drill()
