"""What one version of the recent hours reads: the last version's state, the corrections, and the new hours.

With no state, every hour is new. So a small window and a first run take the same way as any other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl

from batch_layer.aggregate.uses import UsePart, use_parts
from batch_layer.index.history import variant
from batch_layer.runtime.engine import Engine, bundles
from batch_layer.runtime.job_state import Files, JobState
from batch_layer.runtime.private_files import CORRECTIONS
from upswell.core.moderation.rules import Rules
from upswell.core.windows import HOUR
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import DataFile, Table

SHARD_ROWS = 1_000_000
CELL = "scope", "tag"
EVERY_AUTHOR = 2**64 - 1
Source = Callable[[], pl.DataFrame]
_USE = (pl.col("time") // HOUR * HOUR).alias("hour"), "author", "search", "region", "lang", "tag", "spelling"


@dataclass(frozen=True)
class Plan:
    catalog: DeltaCatalog
    rules: Rules
    start: int
    since: int  # the state holds the hours before this
    cutoff: int
    state: Files
    carried: bool  # whether the next version will build on this one. If not, no author is sampled.
    pairs: int  # of a scope and a tag, up to which all are listed
    shards: int

    def changes(self, engine: Engine, job_state: JobState) -> list[Source]:
        """Signed uses: hour, author, place, tag, spelling, variant and count."""
        return [
            *self.uses(engine, job_state, self.since, self.cutoff),
            *(partial(self._corrections, files) for files in bundles(self.state.get(CORRECTIONS.name, []))),
        ]

    def uses(
        self, engine: Engine, job_state: JobState, start: int, end: int, tags: pl.Series | None = None
    ) -> list[Source]:
        where, rows = None, SHARD_ROWS
        if tags is not None:
            stored = pl.concat([tags, pl.Series(list(self.rules.aliases), dtype=pl.UInt64)])
            where, rows = pl.col("tag").is_in(stored.reinterpret(signed=True).implode()), 4 * SHARD_ROWS
        parts = use_parts(self.catalog, [(start, end)], engine, rows, job_state) if start < end else []
        return [partial(self._uses, part, where) for part in parts]

    def stored(self, table: Table) -> list[Source]:
        """The state, without the hours that have left the window."""
        low = {"low": self.start} if table.order == "hour" else {}
        files = self.state.get(table.name, [])
        return [partial(self.catalog.read, table, some, **low) for some in bundles(files, SHARD_ROWS)]  # type: ignore[arg-type]

    def _uses(self, part: UsePart, where: pl.Expr | None) -> pl.DataFrame:
        return part.counted(self.rules, where=where).select(*_USE, variant(), count=pl.lit(1, pl.Int64))

    def _corrections(self, files: list[DataFile]) -> pl.DataFrame:
        return self.catalog.read(CORRECTIONS, files, self.start, self.since - 1).select(
            *_USE, "variant", "count"
        )
