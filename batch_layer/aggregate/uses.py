"""Merge-on-read of the `uses` table: first copies, less deletes and bans, with aliases followed.

The table keeps all first copies and the rules apply as it is read, so a ban or an alias can be lifted.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from batch_layer.runtime.engine import Engine, bundles
from batch_layer.runtime.job_state import JobState
from batch_layer.tables import DELETED, USES
from upswell.core.events.parsing import Messages
from upswell.core.hashing import hashed
from upswell.core.moderation.rules import Rules, apply_rules
from upswell.core.windows import HOUR
from upswell.storage.delta.catalog import DataFile, DeltaCatalog, overlapping

TASK_ROWS = 1_000_000
COUNTED_COLUMNS = ("time", "post", "author", "search", "region", "lang", "tag", "spelling")
Interval = tuple[int, int]  # its end is not in it


@dataclass(frozen=True)
class UsePart:
    """What one task reads of `uses`."""

    catalog: DeltaCatalog
    files: list[DataFile]
    deleted: list[DataFile]
    spans: Sequence[Interval]

    def stored(self, columns: Sequence[str] = COUNTED_COLUMNS) -> pl.DataFrame:
        """Every first copy, with `first` on each post's first row and `deleted`."""
        starts, ends = (pl.Series(edges, dtype=pl.Int64) for edges in zip(*self.spans, strict=True))
        low, high = self.spans[0][0], self.spans[-1][1] - 1
        rows = self.catalog.read(USES, self.files, low, high, columns)
        if len(self.spans) > 1:
            begun, ended = (edges.search_sorted(rows["time"], side="right") for edges in (starts, ends))
            rows = rows.filter(begun > ended)
        gone = self.catalog.read(DELETED, self.deleted, low, high, ["post"])["post"]
        post = pl.col("post")
        return rows.with_columns(first=post.ne_missing(post.shift()), deleted=post.is_in(gone.implode()))

    def counted(self, rules: Rules, columns: Sequence[str] = COUNTED_COLUMNS) -> pl.DataFrame:
        return under_rules(self.stored(columns), rules)


def under_rules(stored: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    rows = stored.filter(~pl.col("deleted")) if stored["deleted"].any() else stored
    if rules.banned or rules.aliases:
        uses = rows.with_columns(row=pl.col("first").cum_sum() - 1)
        rows = apply_rules(Messages(posts=rows.select("author").filter(rows["first"]), uses=uses), rules).uses
    return rows.select(name for name in stored.columns if name != "deleted")


def use_parts(
    catalog: DeltaCatalog,
    spans: Sequence[Interval],
    engine: Engine,
    rows: int = TASK_ROWS,
    job_state: JobState | None = None,
) -> list[UsePart]:
    """Tasks that together read these stretches of time, which are in order and apart."""
    starts, ends = [start for start, _ in spans], [end for _, end in spans]

    def within(files: list[DataFile]) -> list[DataFile]:
        return [file for file in files if bisect_right(starts, file.high) > bisect_right(ends, file.low)]

    deleted, found = within(catalog.files(DELETED)), within(catalog.files(USES))
    if job_state and found:
        # A backfill's files each span its whole time, and a few hours of them don't need a task per file.
        uses = sum(hour.uses for time, hour in job_state.hours.items() if starts[0] - HOUR < time < ends[-1])
        if uses <= rows:
            size = -(-sum(file.rows for file in found) // engine.shards(uses, rows))
            return _parts(catalog, bundles(found, size), deleted, spans)
    return _parts(catalog, engine.bundles(found, rows), deleted, spans)


def _parts(
    catalog: DeltaCatalog, tasks: Iterable[list[DataFile]], deleted: list[DataFile], spans: Sequence[Interval]
) -> list[UsePart]:
    return [
        UsePart(catalog, files, overlapping(deleted, files[0].low, max(file.high for file in files)), spans)
        for files in tasks
    ]


def tag_shard(shards: int) -> pl.Expr:
    return (pl.col("tag") % shards).cast(pl.Int32)


def scope_shard(shards: int) -> pl.Expr:
    return (hashed(pl.col("scope")) % shards).cast(pl.Int32)
