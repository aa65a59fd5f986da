"""The speed layer's lists against an exact count, in every scope and window. It needs no server.

python -m benchmarks.accuracy [--loads design changing fewer-tags] [--minutes 62] [--refresh-seconds 20]
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.support.load import Load, uses, with_corrections
from tests.support.shards import Shards
from upswell.core.windows import MINUTE, SECOND, WINDOWS

POSTS_PER_SECOND = 5_800
TOP = 50
CHECK_EVERY = 10 * MINUTE  # counted back from the end
LOADS = {
    "design": {},
    "changing": {"churn": 7 * MINUTE},
    "fewer-tags": {"one_offs": 0.019, "head": 10_000},
}


def play(shards: Shards, load: Load, step: int) -> Iterator[pl.DataFrame]:
    """Sends the load on a simulated clock. At each check, gives its uses so far as hashes."""
    sent, posts = [], POSTS_PER_SECOND * step // SECOND
    for number, start in enumerate(range(load.start, load.start + load.span, step)):
        chunk = load.chunk(number * posts, start + np.arange(posts) * step // posts)
        shards.micro_batch(start + step - 1, load.messages(chunk))
        sent.append(
            uses(chunk).with_columns(
                pl.col("tag").hash(),
                *(pl.format(f"{name}:{{}}", name).hash().alias(name) for name in ("region", "lang")),
            )
        )
        if (load.start + load.span - start - step) % CHECK_EVERY < step:
            deleted = load.deleted((number + 1) * posts).implode()
            yield pl.concat(part.filter(~pl.col("post").is_in(deleted)) for part in sent)


def compare(shards: Shards, sent: pl.DataFrame, window: str) -> pl.DataFrame:
    """A row for each tag that is listed or in a true top, with both counts."""
    listed = pl.concat(
        pl.DataFrame(
            {"tag": found.names, "low": found.low, "high": found.high, "estimate": found.authors}
        ).with_columns(scope=pl.lit(scope), shown=pl.col("low").rank("ordinal", descending=True) <= TOP)
        for scope in shards.views.scopes()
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


def scores(rows: pl.DataFrame) -> str:
    shown = rows.filter("shown").with_columns(found=pl.col("count") >= pl.col("last"))
    found = shown.group_by("scope", "at").agg(pl.col("found").sum() / TOP)
    by_scope = found.group_by("scope").mean()["found"]
    outside = len(rows.filter(~pl.col("count").is_between("low", "high")))
    error = shown.filter("everyone").select((1 - pl.col("low") / pl.col("count")).mean()).item()
    close = shown.select(((pl.col("estimate") / pl.col("authors") - 1).abs() <= 0.03).mean()).item()
    return (
        f"{by_scope.mean():.2%} | {by_scope.min():.1%} | {found['found'].min():.0%} "
        f"| {outside} of {len(rows):,} | {error:.3%} | {close:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=62)
    parser.add_argument("--refresh-seconds", type=int, default=20)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--seed", type=int, default=3)
    options = parser.parse_args()
    print("| Load | Window | Top 50 found | In the worst scope | In the worst list | Outside bounds ", end="")
    print("| Error in global top 50 | Authors within 3% | Distinct tags | State |\n|---|---|" + "--:|" * 8)
    for name in options.loads:
        with tempfile.TemporaryDirectory() as folder:
            shards, checks = Shards(Path(folder)), []
            load = with_corrections(Load(span=options.minutes * MINUTE, seed=options.seed, **LOADS[name]))
            for sent in play(shards, load, options.refresh_seconds * SECOND):
                checks += [
                    compare(shards, sent, window).with_columns(window=pl.lit(window), at=shards.now)
                    for window in WINDOWS
                ]
            size = f"{sent['tag'].n_unique():,} | {shards.state_bytes() / 1e6:,.0f} MB"
            for (window,), rows in pl.concat(checks).group_by("window", maintain_order=True):
                print(f"| {name} | {window} | {scores(rows)} | {size} |", flush=True)


if __name__ == "__main__":
    main()
