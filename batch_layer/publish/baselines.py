"""Makes each scope's baseline, and the filter of known authors, from the weeks before the cutoff."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from batch_layer.aggregate.scope_cap import busiest
from batch_layer.aggregate.uses import UsePart, scope_shard, tag_shard, use_parts
from batch_layer.days import day_of, day_start
from batch_layer.ingest.results import distinct_authors
from batch_layer.runtime.context import RunContext, Sink
from batch_layer.runtime.engine import Frames, ShuffleBlock, by_shard
from batch_layer.runtime.versions import note_scopes
from batch_layer.tables import BASELINES, DAILY, HOURLY, SLOT_COLUMNS
from upswell.core.hashing import hashed
from upswell.core.moderation.rules import Rules
from upswell.core.scopes import scopes_of
from upswell.core.scoring.baselines import FLOOR, MAX_TAGS, make_baseline
from upswell.core.scoring.history import HISTORY, History, observed_hours
from upswell.core.scoring.known_authors import KnownAuthors
from upswell.core.windows import DAY, HOUR
from upswell.storage.cassandra.baselines import BASELINE, save_known_authors
from upswell.storage.cassandra.views import view_key
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import DataFile, Table

TASK_ROWS = 2_000_000
WEEK = 7 * DAY
CELL = "scope", "tag"
FILE_ROWS = 200_000
_N = pl.Int64
PAST: dict[str, dict] = {
    "hours": {"tag": pl.UInt64, **dict.fromkeys(("hour", "count", "authors", *SLOT_COLUMNS), _N)},
    "days": {"tag": pl.UInt64, "day": _N, "authors": _N},
    "totals": {"hour": _N, "count": _N},
    "sources": {"region": pl.String, "client": pl.String, "count": _N},
}


@dataclass(frozen=True)
class Job:
    catalog: DeltaCatalog
    sink: Sink
    version: int
    cutoff: int
    observed: np.ndarray
    day_starts: dict[int, int]
    rules: Rules
    authors: int
    shards: int


def write_baselines(run: RunContext, version: int, cutoff: int, gaps: list[tuple[int, int]]) -> bool:
    """False, with nothing stored, until the platform has a day of history."""
    engine, catalog, job_state, start = run.engine, run.catalog, run.job_state, cutoff - HISTORY
    # A stray post from years back doesn't make the platform that old.
    totals = {
        time: hour.counted_uses for time, hour in job_state.hours.items() if start - WEEK <= time < cutoff
    }
    first = min((time for time, uses in totals.items() if uses), default=None)
    counts = pl.DataFrame(list(totals.items()), PAST["totals"], orient="row")
    observed = observed_hours(counts, cutoff, first, gaps)
    change = job_state.change(BASELINES)
    change.removed = catalog.files(BASELINES)
    if observed.sum() < DAY // HOUR:
        return False

    days = range(day_of(start, job_state.zone), day_of(cutoff, job_state.zone))
    hourly, daily = catalog.files(HOURLY, start, cutoff - 1), catalog.files(DAILY, days[0], days[-1])
    uses = sum(totals.values())
    job = Job(
        *(catalog, run.sink, version, cutoff, observed),
        day_starts={day: day_start(day, job_state.zone) for day in days},
        rules=Rules(banned=job_state.rules().banned),
        authors=min(distinct_authors(job_state), uses),
        shards=engine.shards(3 * uses, TASK_ROWS),
    )
    tasks = [
        *(partial(_hours, job, files) for files in engine.bundles(hourly, TASK_ROWS)),
        *(partial(_days, job, files) for files in engine.bundles(daily, TASK_ROWS)),
        *(partial(_people, job, part) for part in use_parts(catalog, [(start, cutoff)], engine)),
    ]
    written = engine.exchange(
        tasks, lambda task: task(), job.shards, partial(_gather, job), relay=partial(_above_floor, job)
    )
    change.added = [file for files in written for file in files]
    return True


def _counts(job: Job, table: Table, files: list[DataFile], low: int, high: int) -> pl.DataFrame:
    columns = [name for name in table.columns if name != "hashtag"]
    return job.catalog.read(table, files, low, high, columns).with_columns(tag=hashed(pl.col("key")))


def _send(name: str, rows: pl.DataFrame, shard: pl.Expr) -> Iterator[ShuffleBlock]:
    return ((number, {name: part}) for number, part in by_shard(rows, shard))


def _hours(job: Job, files: list[DataFile]) -> Iterator[ShuffleBlock]:
    rows = _counts(job, HOURLY, files, job.cutoff - HISTORY, job.cutoff - 1)
    yield from _send("totals", rows.group_by("scope", "hour").agg(pl.sum("count")), scope_shard(job.shards))
    yield from _send("hours", rows, tag_shard(job.shards))


def _days(job: Job, files: list[DataFile]) -> Iterator[ShuffleBlock]:
    rows = _counts(job, DAILY, files, min(job.day_starts), max(job.day_starts))
    days = rows.select(*CELL, "authors", pl.col("day").replace_strict(job.day_starts, return_dtype=pl.Int64))
    yield from _send("days", days, tag_shard(job.shards))


def _people(job: Job, part: UsePart) -> Iterator[ShuffleBlock]:
    place = "region", "lang", "search"
    uses = part.counted(job.rules, ("time", "post", "author", "has_author", "client", *place))
    authors = uses.select(pl.col("author").filter("first", "has_author").unique())
    # By their high bits, which choose their word of the filter.
    yield from _send("authors", authors, (pl.col("author") // 2**32 * job.shards // 2**32).cast(pl.Int32))

    sources = uses.filter(pl.col("time") >= job.cutoff - WEEK).group_by(*place, "client").agg(count=pl.len())
    places = sources.select(place).unique()
    scopes = [
        scopes_of(region, lang, "search" if search else "post") for region, lang, search in places.rows()
    ]
    places = places.with_columns(scope=pl.Series(scopes, dtype=pl.List(pl.String))).explode("scope")
    sources = sources.join(places, place, nulls_equal=True).cast({"count": pl.Int64})
    yield from _send("sources", sources.drop("lang", "search"), scope_shard(job.shards))


def _above_floor(job: Job, shard: int, frames: Frames) -> Iterator[ShuffleBlock]:
    for name in frames.keys() & {"totals", "sources"}:
        yield shard, {name: frames[name]}
    if "authors" in frames:
        known = KnownAuthors.sized(job.authors)
        known.add(frames["authors"]["author"].to_numpy())
        words = np.flatnonzero(known.bits)
        yield 0, {"known": pl.DataFrame({"word": words.astype(np.uint32), "bits": known.bits[words]})}
    if "hours" in frames:
        uses = (
            frames["hours"]
            .group_by(CELL)
            .agg(pl.sum("count"), pl.first("key"))
            .filter(pl.col("count") >= FLOOR)
        )
        # Tags are spread evenly over the shards, so each offers its share, and as many again.
        rank = pl.col("count").rank("ordinal", descending=True).over("scope")
        kept = uses.sort("tag").filter(rank <= min(MAX_TAGS, 2 * MAX_TAGS // job.shards + 100))
        yield from _send("keys", kept.drop("count"), scope_shard(job.shards))
        for name in {"hours", "days"} & frames.keys():
            rows = frames[name].select("scope", *PAST[name]).join(kept, CELL, "semi")
            yield from _send(name, rows, scope_shard(job.shards))


def _with_history(job: Job, totals: pl.DataFrame) -> list[str]:
    """This shard's share of the busiest scopes. One with less than a day of history has no baseline."""
    scopes = totals.group_by("scope").agg(pl.min("hour"), uses=pl.sum("count"))
    old = scopes.filter(pl.col("hour") <= job.cutoff - DAY)
    most = job.sink.settings.max_scopes
    return busiest(old, min(most, 2 * most // job.shards + 100)).to_list()


def _gather(job: Job, shard: int, frames: Frames) -> list[DataFile]:
    catalog, files, tables = job.catalog, [], []
    with job.sink.open() as store:
        scopes = _with_history(job, frames["totals"]) if "totals" in frames else []
        note_scopes(store, BASELINE, job.version, shard, scopes)
        if (words := frames.pop("known", None)) is not None:
            known = KnownAuthors.sized(job.authors)
            np.bitwise_or.at(known.bits, words["word"].to_numpy(), words["bits"].to_numpy())
            save_known_authors(store, job.version, known)
        by_scope = {
            name: frames.pop(name).filter(pl.col("scope").is_in(scopes)).partition_by("scope", as_dict=True)
            for name in list(frames)
        }
        for scope in scopes:
            own = {name: parts.pop((scope,)) for name, parts in by_scope.items() if (scope,) in parts}
            history = History(**{name: own.get(name, pl.DataFrame(schema=PAST[name])) for name in PAST})
            if baseline := make_baseline(history, job.observed, job.cutoff):
                store.put(BASELINE, baseline, view_key(job.version, scope))
                if "keys" in own:
                    tables.append(baseline.table().join(own["keys"], "tag").with_columns(cutoff=job.cutoff))
            if tables and (scope == scopes[-1] or sum(map(len, tables)) >= FILE_ROWS):
                files += catalog.write(BASELINES, pl.concat(tables))
                tables = []
    return files
