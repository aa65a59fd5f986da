"""From `upswell ingest` of a file, through a real `upswell up` with its archive, to the API's list.

python -m benchmarks.whole_way [--events 10000000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import polars as pl

from batch_layer.archive.end_offsets import EndOffsets, wait_for_archive
from benchmarks.speed import recent_load
from benchmarks.support.load import HOT_TAG, Load, uses
from tests.support import wait_for
from tests.support.services.platform import Platform


def write(load: Load, path: Path) -> int:
    """Returns the true count of the most used tag."""
    count, stands = 0, ~pl.col("post").is_in(load.deleted(load.posts).implode())
    with path.open("wb") as file:
        for chunk in load.chunks():
            file.write(b"\n".join(load.messages(chunk).to_list()) + b"\n")
            count += len(uses(chunk).filter(stands, tag=HOT_TAG))
    return count


def measure(platform: Platform, load: Load, path: Path) -> None:
    count = write(load, path)

    def is_listed() -> bool:
        leaders = platform.get("/api/v1/trending", window="24h", sort="count", k=1)["trending"]
        return bool(leaders) and leaders[0]["count"] == count

    def report(step: str) -> None:
        seconds = time.monotonic() - began
        print(f"| {step} | {seconds:.1f} | {load.events / seconds:,.0f} |", flush=True)

    print("| Until | Seconds | Events/s |\n|---|--:|--:|")
    began = time.monotonic()
    platform.run("ingest", str(path))
    report("Kafka has every post")
    wait_for(is_listed, 1_200, every=0.25)
    report("The list has the true count")
    wait_for_archive(platform.settings, EndOffsets.now(platform.settings), lambda _: None)
    report("The archive has every post too")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        platform = Platform(Path(folder, "home"))
        try:
            platform.run("up", "--detach")
            load = recent_load(options.events, regions=600, cities=True, long_tags=True)
            measure(platform, load, Path(folder, "posts.jsonl"))
        finally:
            platform.run("down")


if __name__ == "__main__":
    main()
