"""`upswell top` on each format, beside another installation of Upswell, such as the last release.

python -m benchmarks.formats --against PYTHON [--posts 500000]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from benchmarks.files import write_file
from benchmarks.support.load import Load

PROJECT = Path(__file__).parents[1]
# A platform's record is far larger than an event, so their files have this share of the posts.
PLATFORM_SHARE = 0.2
FILLER = {f"other_{number}": pl.lit("what else a platform says of a post") for number in range(20)}
POST, AUTHOR = pl.col("post").cast(pl.String), pl.col("author").cast(pl.String)
TIME = pl.col("time").cast(pl.Datetime("ms"))
ISO = TIME.dt.to_string("%FT%T%.3fZ")


def tags(key: str, **more: pl.Expr) -> pl.Expr:
    return pl.concat_list(pl.struct(**{key: pl.col(tag)}, **more) for tag in ("tag1", "tag2"))


FLAT = {"tweet_id": POST, "created_at": ISO, "author": AUTHOR, "tags": pl.concat_list("tag1", "tag2")}
FEATURES = tags("tag", **{"$type": pl.lit("app.bsky.richtext.facet#tag")})
PLATFORMS = {
    "Tweets": {
        "id_str": POST,
        "created_at": TIME.dt.to_string("%a %b %d %T +0000 %Y"),
        "user": pl.struct(id_str=AUTHOR, created_at=pl.lit("Mon Jun 30 19:12:38 +0000 2008"), **FILLER),
        "entities": pl.struct(hashtags=tags("text")),
        **FILLER,
    },
    "Mastodon": {
        "id": POST,
        "created_at": ISO,
        "visibility": pl.lit("public"),
        "account": pl.struct(id=AUTHOR, **FILLER),
        "tags": tags("name"),
        **FILLER,
    },
    "Jetstream": {
        "did": AUTHOR,
        "time_us": pl.col("time") * 1000,
        "commit": pl.struct(
            operation=pl.lit("create"),
            collection=pl.lit("app.bsky.feed.post"),
            rkey=POST,
            record=pl.struct(createdAt=ISO, facets=pl.concat_list(pl.struct(features=FEATURES))),
        ),
    },
}
FORMS = ["JSON Lines", "JSON Lines with `text`", "CSV", "JSON with other keys", "Parquet", *PLATFORMS]


def write(path: Path, form: str, posts: int) -> None:
    if form in FORMS[:3]:
        return write_file(path, form, 2 * posts)
    table = pl.concat(Load(posts=posts).chunks()).select(**PLATFORMS.get(form, FLAT))
    table.write_parquet(path) if form == "Parquet" else table.write_ndjson(path)


def run(python: str, path: Path) -> tuple[float, float, bytes]:
    """Seconds, CPU seconds and the answer."""
    variables = os.environ | {"PYTHONPATH": str(PROJECT) if python == sys.executable else ""}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installation has its bytecode
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [python, "-m", "upswell", "top", "--json", str(path)]
    done = subprocess.run(command, env=variables, cwd=path.parent, capture_output=True, check=True)
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", required=True, metavar="PYTHON", help="that of the other installation")
    parser.add_argument("--posts", type=int, default=500_000, help="in the larger file of each format")
    parser.add_argument("--runs", type=int, default=3, help="the fastest of these is shown")
    options = parser.parse_args()
    print("| File | Posts | Seconds | The other's | CPU, s | The other's |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for form in FORMS:
            for posts in (500, int(options.posts * (PLATFORM_SHARE if form in PLATFORMS else 1))):
                write(path := Path(folder, "posts"), form, posts)
                pairs = [
                    [run(one, path) for one in (sys.executable, options.against)] for _ in range(options.runs)
                ]
                ours, theirs = (
                    [min(column) for column in zip(*runs, strict=True)] for runs in zip(*pairs, strict=True)
                )
                if json.loads(ours[2])["trending"] != json.loads(theirs[2])["trending"]:
                    sys.exit(f"The answers differ for {form}.")
                figures = " | ".join(f"{one[n]:.2f}" for n in (0, 1) for one in (ours, theirs))
                print(f"| {form} | {posts:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
