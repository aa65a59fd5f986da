"""Lays out each scope's leaders and hours as its `RecentHours`."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from batch_layer.days import RECENT_HOURS_LENGTH
from batch_layer.window.plan import EVERY_AUTHOR
from upswell.core.scoring.signals import author_hash
from upswell.core.views import BATCH_AUTHOR_HASHES, RecentHours
from upswell.core.windows import HOUR

HOURS = RECENT_HOURS_LENGTH // HOUR


def views(
    start: int, leaders: pl.DataFrame, hours: pl.DataFrame, pairs: pl.DataFrame, sums: pl.DataFrame
) -> Iterator[tuple[str, RecentHours]]:
    leaders = leaders.sort("scope", "tag").with_row_index("row")
    scopes = leaders.group_by("scope", maintain_order=True).agg(
        pl.first("row"), small=pl.col("small").all() & (pl.sum("size") <= BATCH_AUTHOR_HASHES)
    )
    rows, column = leaders.select("cell", "row"), (pl.col("hour") - start) // HOUR
    hours = hours.join(rows, "cell").select("row", column, "count", "last_seen").sort("row")
    pairs = pairs.join(rows, "cell").select("row", column.cast(pl.UInt8), author_hash(pl.col("author")))
    pairs = pairs.sort("row", "author", "hour")
    sums = sums.join(scopes.with_row_index("number"), "scope").with_columns(column)
    totals, ceilings = np.zeros((2, scopes.height, HOURS), np.int64)
    for grid, name in ((totals, "total"), (ceilings, "ceiling")):
        grid[sums["number"].to_numpy(), sums["hour"].to_numpy()] = sums[name].to_numpy()

    edges = np.append(scopes["row"].to_numpy(), leaders.height).astype(np.uint32)
    of_hours, of_pairs = (
        {name: frame[name].to_numpy() for name in frame.columns} for frame in (hours, pairs)
    )
    cuts = (
        pairwise(edge.tolist())
        for edge in (edges, of_hours["row"].searchsorted(edges), of_pairs["row"].searchsorted(edges))
    )
    tags, names, limits = (
        leaders["tag"].to_numpy(),
        leaders["spelling"].to_list(),
        leaders["limit"].to_numpy(),
    )
    for number, (scope, small, *ends) in enumerate(zip(scopes["scope"], scopes["small"], *cuts, strict=True)):
        own, filled, paired = (slice(*pair) for pair in ends)
        counts, last_seen = np.zeros((2, own.stop - own.start, HOURS), np.int32)
        for grid, name in ((counts, "count"), (last_seen, "last_seen")):
            grid[of_hours["row"][filled] - own.start, of_hours["hour"][filled]] = of_hours[name][filled]
        if (sampled := limits[own] < EVERY_AUTHOR).any():
            last_seen[sampled] = _estimated(last_seen[sampled], counts[sampled], limits[own][sampled])
        yield (
            scope,
            RecentHours(
                start=start,
                tags=tags[own],
                names=names[own],
                counts=counts,
                last_seen=last_seen,
                ceilings=ceilings[number],
                totals=totals[number],
                author_rows=of_pairs["row"][paired] - np.uint32(own.start) if small else None,
                author_hashes=of_pairs["author"][paired] if small else None,
                author_hours=of_pairs["hour"][paired] if small else None,
            ),
        )


def _estimated(seen: np.ndarray, counts: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Scales samples up. From any hour on, a tag with posts has at least one author, and at most one each."""
    since, posts = (grid[:, ::-1].cumsum(axis=1) for grid in (seen, counts))
    authors = np.clip(np.rint(since * (EVERY_AUTHOR / limits.astype(float))[:, None]), posts > 0, posts)
    return np.diff(authors, axis=1, prepend=0)[:, ::-1]
