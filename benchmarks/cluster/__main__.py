"""Runs the same posts through one machine and a cluster, and then takes nodes of the cluster away."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.cluster.checks import Check, comparisons, losses, secrecy
from benchmarks.cluster.deployment import Deployment
from benchmarks.cluster.monitors import Memory
from benchmarks.cluster.results import results, seeded_posts
from tests.support.services.platform import Platform
from tests.support.services.servers import Processes
from upswell.clock import now
from upswell.local.home import isolate
from upswell.settings import Settings


@click.command()
@click.option("--posts", default=20_000, type=click.IntRange(2_000, 200_000), show_default=True)
@click.option("--seed", default=0, show_default=True)
def cluster(posts: int, seed: int) -> None:
    """Prints a row for each check. The exit code is 1 if one fails. Needs Linux, openssl and micromamba."""
    folder, cache = (
        Path(tempfile.mkdtemp(prefix="upswell-cluster-")),
        Settings().cache.expanduser().absolute(),
    )
    isolate(folder, cache)
    click.echo(f"Working in {folder}, which stays if a check fails.", err=True)
    memory, passed = Memory(), True
    memory.start()
    print("| Check | EndOffsets | Seen |\n|---|---|---|", flush=True)
    for check in _checks(folder, cache, posts, seed):
        print(f"| {check.name} | {'yes' if check.passed else 'NO'} | {check.seen} |", flush=True)
        passed = passed and check.passed
    click.echo(f"The cluster's processes took {memory.peak / 1e9:.1f} GB at most.", err=True)
    if not passed:
        sys.exit(1)
    shutil.rmtree(folder)


def _checks(folder: Path, cache: Path, count: int, seed: int) -> Iterator[Check]:
    began = now()
    posts = seeded_posts(seed, count, began)
    machine = Platform(folder / "one-machine")
    try:
        machine.run("up", "--detach")
        alone = results(machine, posts, began)
    finally:
        machine.run("down")
    with Processes(folder) as processes:
        deployment = Deployment(processes, cache)
        deployment.start()
        yield from comparisons(alone, results(deployment, posts, began), posts)
        yield from losses(deployment, seed, sorted({day for day, _ in alone["Daily reports"]}))
        yield secrecy(deployment)


if __name__ == "__main__":
    cluster()
