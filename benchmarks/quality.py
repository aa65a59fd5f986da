"""How well `sort=trending` finds news, against raw count, `zscore`, `velocity` and Mastodon's formula.

    python -m benchmarks.quality [bursts] [simulated] [attacks] [congress] [--corpus FOLDER] [--seeds 1,2]

`bursts` and `congress` need the public data, in --corpus or UPSWELL_CORPUS. docs/trends.md gives the method.
"""

import os
from pathlib import Path

import click

from benchmarks.trends import attacks, bursts, congress, simulated

PARTS = ("bursts", "simulated", "attacks", "congress")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option(
    "--corpus", type=click.Path(exists=True, path_type=Path), default=os.environ.get("UPSWELL_CORPUS")
)
@click.option("--seeds", default="101,102,103", help="One simulated platform for each.")
@click.option("--days", default=7, help="Simulated days that are scored, after three weeks of history.")
def main(parts: tuple[str, ...], corpus: Path | None, seeds: str, days: int) -> None:
    for part in parts or PARTS:
        if part in ("simulated", "attacks"):
            rows = (simulated if part == "simulated" else attacks).table(
                [int(seed) for seed in seeds.split(",")], days
            )
        elif corpus is None:
            raise click.UsageError(f"{part} needs --corpus or UPSWELL_CORPUS.")
        else:
            rows = (bursts if part == "bursts" else congress).table(corpus)
        head, *body = rows
        for row in (head, ["---"] * len(head), *body):
            click.echo(f"| {' | '.join(row)} |")
        click.echo()


if __name__ == "__main__":
    main()
