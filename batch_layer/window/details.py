"""The leaders' exact hours and spellings, and their authors by distinct sampling, under signed changes.

A tag's sample is its authors whose hash is at most its `limit`, each with its posts by hour. The limit falls
when the sample outgrows its size. While it has never fallen, the tag's authors are exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from batch_layer.aggregate.uses import scope_shard
from batch_layer.runtime.context import Sink
from batch_layer.runtime.engine import Engine, Frames, ShuffleBlock, join_blocks, shuffle_blocks
from batch_layer.runtime.job_state import Files
from batch_layer.runtime.private_files import LEADER_AUTHORS, LEADER_COUNTS, LEADERS, SCOPE_HOURS
from batch_layer.runtime.versions import note_scopes
from batch_layer.window.plan import CELL, EVERY_AUTHOR, Plan, Source
from batch_layer.window.views import views
from upswell.core.events.membership import in_scopes
from upswell.core.events.spellings import best_spellings
from upswell.core.views import BATCH_AUTHOR_HASHES
from upswell.core.windows import DAY
from upswell.storage.cassandra.views import RECENT_HOURS, view_key
from upswell.storage.delta.table import DataFile

# The most pairs of a tag and an author that all shards together send for one scope.
SENT_PAIRS = 2_000_000
_COUNTS = {"cell": pl.UInt32, "hour": pl.Int64, "variant": pl.Int64, "spelling": pl.String, "count": pl.Int64}
_AUTHORS = {"cell": pl.UInt32, "hour": pl.Int64, "author": pl.UInt64, "count": pl.Int64}
_FILES = dict.fromkeys(("table", "path"), pl.String) | dict.fromkeys(DataFile._fields[1:], pl.Int64)
_SPELLING = pl.col("spelling").first(ignore_nulls=True)  # a retraction has only its `variant`
count, author, cell = pl.col("count"), pl.col("author"), pl.col("cell")


@dataclass(frozen=True)
class Details:
    plan: Plan
    leader_files: list[DataFile]
    sums: pl.DataFrame  # the rows of `SCOPE_HOURS` of the scopes that get a view

    def leaders(self) -> pl.DataFrame:
        """Numbered alike in every task, as `cell`."""
        rows = self.plan.catalog.read(LEADERS, self.leader_files)
        return rows.filter(pl.col("scope").is_in(self.sums["scope"].unique().implode())).with_row_index(
            "cell"
        )


def write_views(
    engine: Engine, details: Details, changes: list[Source], of_fresh: list[Source], sink: Sink, version: int
) -> tuple[Files, list[pl.DataFrame]]:
    """`of_fresh` are uses before `plan.since`. Returns the state, and the views' rows of `SCOPE_HOURS`."""
    plan, fresh = details.plan, pl.col("fresh")
    tasks = [
        *(partial(_of_uses, source, ~fresh | (pl.col("hour") >= plan.since)) for source in changes),
        *(partial(_of_uses, source, fresh) for source in of_fresh),
        *(partial(_of_state, source, "counts") for source in plan.stored(LEADER_COUNTS)),
        *(partial(_of_state, source, "authors") for source in plan.stored(LEADER_AUTHORS)),
    ]
    results = engine.exchange(
        tasks,
        lambda task: shuffle_blocks(task(details.leaders()), cell % plan.shards),
        plan.shards,
        partial(_publish, details, sink, version),
        relay=partial(_add_up, details),
    )
    state: Files = {}
    for table, *file in (row for files, _ in results for row in files):
        state.setdefault(table, []).append(DataFile(*file))
    return state, [sums for _, sums in results]


def _of_uses(source: Source, wanted: pl.Expr, leaders: pl.DataFrame) -> Frames:
    uses = source().filter(pl.col("tag").is_in(leaders["tag"].unique().implode()))
    cells = leaders.select(*CELL, "cell", "fresh")
    return join_blocks(_summed(rows.join(cells, CELL).filter(wanted), leaders) for rows in in_scopes(uses))


def _summed(rows: pl.DataFrame, leaders: pl.DataFrame) -> Frames:
    authors, limits = _sample(rows, leaders)
    return {"counts": _by_spelling(rows), "authors": authors, "limits": limits}


def _of_state(source: Source, name: str, leaders: pl.DataFrame) -> Frames:
    rows = source().join(leaders.filter(~pl.col("fresh")).select(*CELL, "cell"), CELL)
    return {name: rows.select(*(_COUNTS if name == "counts" else _AUTHORS))}


def _by_spelling(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("cell", "hour", "variant").agg(_SPELLING, count.sum()).filter(count != 0)


def _sample(rows: pl.DataFrame, leaders: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each cell's smallest authors, and the new `limit` of the cells that had more than their `size`."""
    limit, size = (pl.lit(leaders[name]).gather(cell) for name in ("limit", "size"))
    rows = rows.select(*_AUTHORS).filter(author <= limit)
    rows = rows.group_by("cell", "hour", "author").sum().filter(count != 0)
    most = np.bincount(rows["cell"].to_numpy(), minlength=leaders.height)
    large = pl.lit(pl.Series((leaders["size"].to_numpy() > 0) & (most > leaders["size"].to_numpy()))).gather(
        cell
    )
    ordered = rows.filter(large).select("cell", "author").unique().sort("author")
    limits = ordered.filter(pl.int_range(pl.len()).over("cell") == size).select("cell", limit=author - 1)
    if limits.height:
        rows = rows.filter(author <= pl.lit(_lowered(leaders, limits)["limit"]).gather(cell))
    return rows, limits


def _lowered(leaders: pl.DataFrame, limits: pl.DataFrame) -> pl.DataFrame:
    lowest = leaders["limit"].to_numpy().copy()
    np.minimum.at(lowest, limits["cell"].to_numpy(), limits["limit"].to_numpy())
    return leaders.with_columns(limit=lowest)


def _add_up(details: Details, _: int, frames: Frames) -> Iterator[ShuffleBlock]:
    """A shard holds all rows of its cells. It writes their state, and sends on what the views need."""
    plan, leaders = details.plan, details.leaders()
    if "limits" in frames:
        leaders = _lowered(leaders, frames["limits"])
    counts = _by_spelling(frames.get("counts", pl.DataFrame(schema=_COUNTS)))
    authors, limits = _sample(frames.get("authors", pl.DataFrame(schema=_AUTHORS)), leaders)
    leaders = _lowered(leaders, limits)
    hours = counts.group_by("cell", "hour").agg(count.sum()).filter(count > 0)
    pairs = authors.group_by("cell", "author").agg(pl.max("hour"))
    own = leaders.join(hours, "cell", "semi").join(
        pairs.group_by("cell").agg(sampled=pl.len()), "cell", "left"
    )
    own = own.with_columns(size=pl.col("sampled").fill_null(0).cast(pl.Int64))

    written = []
    if plan.carried:
        named = own.select("cell", *CELL)
        state = (
            (LEADERS, own),
            (LEADER_COUNTS, counts.join(named, "cell")),
            (LEADER_AUTHORS, authors.join(named, "cell")),
        )
        written = [(table.name, *file) for table, rows in state for file in plan.catalog.write(table, rows)]
    yield 0, {"files": pl.DataFrame(written, _FILES, orient="row")}

    most = min(BATCH_AUTHOR_HASHES, SENT_PAIRS // plan.shards)
    small = ((pl.sum("size") <= most) & (pl.min("limit") == EVERY_AUTHOR)).over("scope")
    own = own.with_columns(small=small).join(_names(counts, hours, plan.cutoff), "cell")
    scopes, seen = own.select("cell", "scope"), pairs.group_by("cell", "hour").agg(last_seen=pl.len())
    sent = {
        "leaders": own.select("cell", *CELL, "spelling", "limit", "size", "small"),
        "hours": hours.join(seen, ["cell", "hour"], "left").fill_null(0).join(scopes, "cell"),
        "pairs": pairs.join(own.filter("small").select("cell", "scope"), "cell"),
    }
    yield from shuffle_blocks(sent, scope_shard(plan.shards))


def _names(counts: pl.DataFrame, hours: pl.DataFrame, cutoff: int) -> pl.DataFrame:
    """A tag is named by its uses of the last day, if it has any."""
    late = pl.col("hour") >= cutoff - DAY
    voting = late | ~cell.is_in(hours.filter(late)["cell"].unique().implode())
    spelled = counts.with_columns(count * voting).group_by("cell", "variant").agg(_SPELLING, count.sum())
    spelled = spelled.drop_nulls("spelling").select("cell", "spelling", "count")
    alone = cell.is_unique()  # most tags have one spelling, and need no vote
    return pl.concat([spelled.filter(alone), best_spellings(spelled.filter(~alone), "cell")]).drop("count")


def _publish(
    details: Details, sink: Sink, version: int, shard: int, frames: Frames
) -> tuple[list, pl.DataFrame]:
    files, sums = frames["files"].rows() if "files" in frames else [], details.sums.clear()
    if "leaders" in frames:
        scopes = frames["leaders"]["scope"].unique()
        listed = frames["hours"].group_by("scope", "hour").agg(count.sum())
        sums = details.sums.filter(pl.col("scope").is_in(scopes.implode())).join(
            listed, ["scope", "hour"], "left"
        )
        rest = pl.col("total") - count.fill_null(0)  # no tag that is left out has more than all of them
        sums = sums.with_columns(ceiling=pl.min_horizontal("ceiling", rest)).select(*SCOPE_HOURS.columns)
        with sink.open() as store:
            note_scopes(store, RECENT_HOURS, version, shard, scopes.to_list())
            made = views(details.plan.start, frames["leaders"], frames["hours"], frames["pairs"], sums)
            store.put_many(RECENT_HOURS, ((view_key(version, scope), "", view) for scope, view in made))
    return files, sums
