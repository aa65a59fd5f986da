"""The speed layer's lists against an exact count, in every scope and window. It needs no server.

python -m benchmarks.accuracy [--loads design changing fewer-tags] [--minutes 62] [--round-seconds 20]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.load import Load, uses
from tests.support.shards import Shards
from upswell.core.windows import MINUTE, SECOND, WINDOWS

POSTS_PER_SECOND = 5_800
TOP = 50
LOADS = {
    "design": {},
    "changing": {"churn": 7 * MINUTE},
    "fewer-tags": {"one_offs": 0.019, "head": 10_000},
}


def play(shards: Shards, load: Load, step: int) -> pl.DataFrame:
    """Sends the load round by round on a simulated clock, and returns all its uses, with texts as hashes."""
    sent, posts = [], POSTS_PER_SECOND * step // SECOND
    for number, start in enumerate(range(load.start, load.start + load.span, step)):
        chunk = load.chunk(number * posts, start + np.arange(posts) * step // posts)
        shards.round(start + step - 1, load.messages(chunk))
        sent.append(
            uses(chunk).with_columns(
                pl.col("tag").hash(),
                *(pl.format(f"{name}:{{}}", name).hash().alias(name) for name in ("region", "lang")),
            )
        )
    return pl.concat(sent)


def compare(shards: Shards, sent: pl.DataFrame, window: str) -> pl.DataFrame:
    """A row for each tag that is listed or in a true top, with both counts."""
    listed = pl.concat(
        pl.DataFrame(
            {"tag": found.names, "low": found.low, "high": found.high, "estimate": found.authors}
        ).with_columns(scope=pl.lit(scope), shown=pl.col("low").rank("ordinal", descending=True) <= TOP)
        for scope in shards.views
        if (found := shards.merged(window, scope).candidates).names
    )
    listed = listed.with_columns(pl.col("tag", "scope").hash(), everyone=pl.col("scope") == "global")
    within, parts = sent.lazy().filter(pl.col("time") >= WINDOWS[window].start(shards.now)), []
    for scope in (pl.lit("global").hash(), pl.col("region"), pl.col("lang")):
        scoped = within.with_columns(scope=scope)
        # A tag that ties for the last place has as good a claim to it.
        true = scoped.group_by("scope", "tag").len("count").collect()
        true = true.with_columns(last=pl.col("count").top_k(TOP).min().over("scope"))
        rows = listed.join(true, ["scope", "tag"])
        authors = scoped.join(rows.lazy(), ["scope", "tag"], how="semi").group_by("scope", "tag")
        parts.append(rows.join(authors.agg(authors=pl.col("author").n_unique()).collect(), ["scope", "tag"]))
    return pl.concat(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=62)
    parser.add_argument("--round-seconds", type=int, default=20)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    options = parser.parse_args()
    print(
        "| Load | Window | Top 50 found: mean, worst scope | Outside bounds | Error in global top 50 |",
        end="",
    )
    print(" Authors within 3% | Distinct tags | State |\n|---|---|--:|--:|--:|--:|--:|--:|")
    for name in options.loads:
        with tempfile.TemporaryDirectory() as folder:
            shards = Shards(Path(folder))
            sent = play(
                shards,
                Load(span=options.minutes * MINUTE, seed=3, **LOADS[name]),
                options.round_seconds * SECOND,
            )
            size = f"{sent['tag'].n_unique():,} | {shards.state_bytes() / 1e6:,.0f} MB"
            for window in WINDOWS:
                rows = compare(shards, sent, window)
                shown = rows.filter("shown")
                found = shown.group_by("scope").agg((pl.col("count") >= pl.col("last")).mean())["count"]
                outside = len(rows.filter(~pl.col("count").is_between("low", "high")))
                error = shown.filter("everyone").select((1 - pl.col("low") / pl.col("count")).mean()).item()
                close = shown.select(
                    ((pl.col("estimate") / pl.col("authors") - 1).abs() <= 0.03).mean()
                ).item()
                print(
                    f"| {name} | {window} | {found.mean():.2%}, {found.min():.0%} "
                    f"| {outside} of {len(rows):,} | {error:.3%} | {close:.1%} | {size} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
