"""How the speed layer's CPU time spreads over shards. It needs no server, and leaves out Spark's own cost.

python -m benchmarks.scaling [--shards 1 2 8] [--rate 120000] [--seconds 120]
"""

import argparse
import os
import tempfile
from pathlib import Path

os.environ["POLARS_MAX_THREADS"] = "1"  # as in Spark's workers

import numpy as np

from benchmarks.speed import compile_kernels
from benchmarks.support.load import Load, with_corrections
from tests.support.shards import Shards
from upswell.core.windows import SECOND
from upswell.settings import Settings

STAGES = ("parse", "deduplicate", "aggregate")


def measure(shards: Shards, rate: int, seconds: int, step: int) -> None:
    load, posts = with_corrections(Load()), rate * step // 2
    for number, start in enumerate(range(load.start, load.start + seconds * SECOND, step * SECOND)):
        chunk = load.chunk(number * posts, start + np.arange(posts) * step * SECOND // posts)
        shards.micro_batch(start + step * SECOND - 1, load.messages(chunk))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 2, 8])
    parser.add_argument("--rate", type=int, default=120_000, help="events a second")
    parser.add_argument("--seconds", type=int, default=120, help="of traffic")
    parser.add_argument("--step", type=int, default=4, help="seconds of traffic in a micro-batch")
    options, usual = parser.parse_args(), Settings()
    with tempfile.TemporaryDirectory() as folder:
        compile_kernels(Path(folder))
    print(
        "| Shards | Slowest shard | All shards | Parse | Deduplicate | Aggregate | Driver |\n|--:|"
        + "--:|" * 6
    )
    for count in options.shards:
        with tempfile.TemporaryDirectory() as folder:
            # The same room in all, and so the same accuracy, as the default settings give.
            size = {
                name: getattr(usual, name) * usual.shards // count
                for name in ("summary_size", "sketch_width")
            }
            shards = Shards(Path(folder), shards=count, **size)
            measure(shards, options.rate, options.seconds, options.step)
        cpu = np.array([[shards.cpu[stage, shard] for shard in range(count)] for stage in STAGES])
        seconds = [cpu.sum(axis=0).max(), cpu.sum(), *cpu.sum(axis=1), shards.cpu["driver", 0]]
        print(f"| {count} | " + " | ".join(f"{one:.1f} s" for one in seconds) + " |", flush=True)


if __name__ == "__main__":
    main()
