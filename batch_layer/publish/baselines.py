"""Makes each scope's baseline, and the filter of known authors, from the weeks before the cutoff."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from batch_layer.aggregate.scope_cap import busiest
from batch_layer.aggregate.uses import scope_shard
from batch_layer.ingest.results import distinct_authors
from batch_layer.publish.baseline_inputs import CELL, TASK_ROWS, history_sources, leading, routed
from batch_layer.runtime.context import RunContext, Sink
from batch_layer.runtime.engine import Frames, ShuffleBlock, by_shard
from batch_layer.runtime.versions import note_scopes
from batch_layer.tables import BASELINES, SLOT_COLUMNS
from upswell.core.scoring.baselines import FLOOR, make_baseline
from upswell.core.scoring.history import HISTORY, History, observed_hours
from upswell.core.scoring.known_authors import KnownAuthors
from upswell.core.windows import DAY, HOUR
from upswell.storage.cassandra.baselines import BASELINE, save_known_authors
from upswell.storage.cassandra.views import view_key
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import DataFile

WEEK = 7 * DAY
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

    sources, rows = history_sources(run, cutoff)
    authors = min(distinct_authors(job_state), sum(totals.values()))
    job = Job(catalog, run.sink, version, cutoff, observed, authors, engine.shards(rows, TASK_ROWS))
    written = engine.exchange(
        sources,
        partial(routed, job.shards),
        job.shards,
        partial(_gather, job),
        relay=partial(_above_floor, job),
    )
    change.added = [file for files in written for file in files]
    return True


def _send(name: str, rows: pl.DataFrame, shard: pl.Expr) -> Iterator[ShuffleBlock]:
    return ((number, {name: part}) for number, part in by_shard(rows, shard))


def _above_floor(job: Job, shard: int, frames: Frames) -> Iterator[ShuffleBlock]:
    if "totals" in frames:
        yield shard, {"totals": frames["totals"]}
    if "sources" in frames:
        yield shard, {"sources": frames["sources"].filter(pl.col("hour") >= job.cutoff - WEEK)}
    if "authors" in frames:
        known = KnownAuthors.sized(job.authors)
        known.add(frames["authors"]["author"].to_numpy())
        words = np.flatnonzero(known.bits)
        yield 0, {"known": pl.DataFrame({"word": words.astype(np.uint32), "bits": known.bits[words]})}
    if "hours" in frames:
        kept = leading(frames["hours"], job.shards, least=FLOOR)
        yield from _send("keys", kept, scope_shard(job.shards))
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
