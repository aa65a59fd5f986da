"""Merge-on-read of the uses: first copies and their last edits, less deletes and bans, with aliases followed.

The tables keep all first copies and the rules apply as they are read, so a ban or an alias can be lifted.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from batch_layer.index.history import variant
from batch_layer.runtime.engine import Engine, bundles
from batch_layer.runtime.job_state import JobState
from batch_layer.runtime.private_files import CORRECTIONS
from batch_layer.tables import DELETED, EDITED_USES, USES
from upswell.core.events.parsing import Messages
from upswell.core.hashing import hashed
from upswell.core.moderation.rules import Rules, apply_rules
from upswell.core.windows import HOUR
from upswell.storage.delta.catalog import DeltaCatalog, overlapping
from upswell.storage.delta.table import DataFile

TASK_ROWS = 1_000_000
COUNTED_COLUMNS = ("time", "post", "author", "search", "region", "lang", "tag", "spelling")
Interval = tuple[int, int]  # its end is not in it
post = pl.col("post")
_FIRST = post.ne_missing(post.shift()).alias("first")


@dataclass(frozen=True)
class UsePart:
    """What one task reads: files of `uses` or of `edited_uses`, and all that can retract their rows."""

    catalog: DeltaCatalog
    files: list[DataFile]
    of_edits: bool
    deleted: list[DataFile]
    edited: list[DataFile]
    intervals: Sequence[Interval]

    def stored(self, columns: Sequence[str] = COUNTED_COLUMNS, where: pl.Expr | None = None) -> pl.DataFrame:
        """With `first` on each post's first row, `deleted`, and `replaced` by an edit."""
        low, high = self.intervals[0][0], self.intervals[-1][1] - 1
        edited = self.catalog.read(EDITED_USES, self.edited, low, high, ["post", "revision"])
        if self.of_edits:
            rows = self.catalog.read(EDITED_USES, self.files, low, high, where=where).drop_nulls("tag")
            latest = edited.group_by("post").max()
            rows = rows.join(latest, ["post", "revision"], "semi", maintain_order="left").select(columns)
            edited = edited.clear()
        else:
            rows = self.catalog.read(USES, self.files, low, high, columns, where)
        if len(self.intervals) > 1:
            starts, ends = (pl.Series(edges, dtype=pl.Int64) for edges in zip(*self.intervals, strict=True))
            begun, ended = (edges.search_sorted(rows["time"], side="right") for edges in (starts, ends))
            rows = rows.filter(begun > ended)
        gone = self.catalog.read(DELETED, self.deleted, low, high, ["post"])
        return rows.with_columns(
            _FIRST, deleted=post.is_in(gone["post"].implode()), replaced=post.is_in(edited["post"].implode())
        )

    def counted(
        self, rules: Rules, columns: Sequence[str] = COUNTED_COLUMNS, where: pl.Expr | None = None
    ) -> pl.DataFrame:
        return counted(self.stored(columns, where), rules)


def counted(stored: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    gone = stored["deleted"] | stored["replaced"]
    return under_rules((stored.filter(~gone) if gone.any() else stored).drop("deleted", "replaced"), rules)


def under_rules(rows: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """Takes uses of which a post's are adjacent."""
    if not (rules.banned or rules.aliases):
        return rows
    first = rows.select(_FIRST).to_series()
    posts, uses = rows.select("author").filter(first), rows.with_columns(row=first.cum_sum() - 1)
    return apply_rules(Messages(posts, uses), rules).uses.drop("row")


def as_corrections(changes: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    rows = under_rules(changes, rules).with_columns(
        pl.col("count").cast(pl.Int64), pl.coalesce(variant(), "variant")
    )
    return rows.select(*CORRECTIONS.columns)


def use_parts(
    catalog: DeltaCatalog,
    intervals: Sequence[Interval],
    engine: Engine,
    rows: int = TASK_ROWS,
    job_state: JobState | None = None,
) -> list[UsePart]:
    """Tasks that together read these stretches of time, which are in order and apart."""
    starts, ends = [start for start, _ in intervals], [end for _, end in intervals]

    def within(files: list[DataFile]) -> list[DataFile]:
        return [file for file in files if bisect_right(starts, file.high) > bisect_right(ends, file.low)]

    found, deleted, edited = (within(catalog.files(table)) for table in (USES, DELETED, EDITED_USES))
    tasks = engine.bundles(found, rows)
    if job_state and found:
        # A backfill's files each span a whole day, and a few hours of them don't need a task per file.
        uses = job_state.uses_in(time for time in job_state.hours if starts[0] - HOUR < time < ends[-1])
        if uses <= rows:
            tasks = list(bundles(found, -(-sum(file.rows for file in found) // engine.shards(uses, rows))))

    def part(files: list[DataFile], of_edits: bool) -> UsePart:
        times = files[0].low, max(file.high for file in files)
        retracting = overlapping(deleted, *times), overlapping(edited, *times)
        return UsePart(catalog, files, of_edits, *retracting, intervals)

    return [*(part(files, False) for files in tasks), *(part(files, True) for files in bundles(edited, rows))]


def tag_shard(shards: int) -> pl.Expr:
    return (pl.col("tag") % shards).cast(pl.Int32)


def scope_shard(shards: int) -> pl.Expr:
    return (hashed(pl.col("scope")) % shards).cast(pl.Int32)
