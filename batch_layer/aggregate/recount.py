"""Counts stale hours and days again, all in one Spark job, and overwrites their rows."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import gcd

import numpy as np
import polars as pl

from batch_layer.aggregate.exact_count import ExactCount
from batch_layer.aggregate.skew import SPLITS_PER_SHARD, Splits, hot_tags, route, sample_uses
from batch_layer.aggregate.uses import (
    Interval,
    UsePart,
    counted,
    scope_shard,
    tag_shard,
    under_rules,
    use_parts,
)
from batch_layer.checks import require
from batch_layer.days import date_of, day_of, day_start, hours_of
from batch_layer.runtime.engine import Engine, Frames, ShuffleBlock, by_shard, join_blocks
from batch_layer.runtime.job_state import Change, JobState
from batch_layer.tables import DAILY, HOURLY
from upswell.core.events.membership import in_scopes
from upswell.core.events.spellings import best_spellings
from upswell.core.events.tags import tag_keys
from upswell.core.moderation.rules import Rules
from upswell.core.scopes import GLOBAL, SEARCH
from upswell.core.scoring.history import SLOT
from upswell.core.windows import HOUR, iso
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import DataFile, Table

SHARD_USES = 1_000_000
SENT = ("time", "author", "search", "region", "lang", "tag", "spelling")
CELL = "scope", "tag", "period"


@dataclass
class Block:
    """Neighbouring days. Small ones share a task and a file; a large one is split by tag."""

    hours: list[int] = field(default_factory=list)  # to count
    days: list[int] = field(default_factory=list)
    needed: set[int] = field(default_factory=set)  # hours to read
    uses: int = 0
    shards: range = range(0)
    hot: Splits = field(default_factory=dict)

    @property
    def interval(self) -> Interval:
        return min(self.needed), max(self.needed) + HOUR

    def periods(self, zone: str) -> Iterator[tuple[Table, list[int], np.ndarray]]:
        """For each table to fill: its periods, and a row each of their starts and ends."""
        if self.hours:
            yield HOURLY, self.hours, np.array(self.hours) + np.array([[0], [HOUR]])
        if self.days:
            yield (
                DAILY,
                self.days,
                np.array([[day_start(day + n, zone) for day in self.days] for n in (0, 1)]),
            )


def recount(
    engine: Engine, catalog: DeltaCatalog, job_state: JobState, hours: set[int], days: set[int]
) -> None:
    """Notes the new files and totals in the job state."""
    blocks, rules = _plan(engine, job_state, hours, days), job_state.rules()
    large = [block for block in blocks if len(block.shards) > 1 and block.uses > SHARD_USES]
    sample = sample_uses(engine, catalog, rules, _intervals(large), SHARD_USES)
    for block in large:
        block.hot = hot_tags(sample, *block.interval)
    job = partial(
        engine.exchange,
        use_parts(catalog, _intervals(blocks), engine, job_state=job_state),
        partial(_scatter, blocks, rules, job_state.zone),
        blocks[-1].shards.stop if blocks else 0,
    )
    count, finish = partial(_count, catalog, blocks, job_state.zone), partial(_finish, catalog)
    if any(block.hot for block in blocks):
        results = job(finish, relay=count)
    else:  # with nothing to add up, a stage is spared
        results = job(
            lambda shard, frames: finish(shard, join_blocks(sent for _, sent in count(shard, frames)))
        )
    totals: Counter[tuple[str, int]] = Counter()  # (what, hour or day) → how many
    for sums, files in results:
        totals.update(sums)
        for table, *file in files:
            job_state.pending.setdefault(table, Change()).added.append(DataFile(*file))
    for hour in _needed(blocks):
        noted = job_state.hours[hour]
        require(f"uses in the hour from {iso(hour)}", totals["stored", hour], noted.uses)
        require(f"posts in the hour from {iso(hour)}", totals["posts", hour], noted.posts)
        noted.retracted = noted.posts - totals["standing posts", hour]
        noted.counted_uses = totals["sent", hour]
    for hour in hours:
        require(f"counted uses in the hour from {iso(hour)}", totals[HOURLY.name, hour], totals["sent", hour])
    for day in days:
        require(f"counted uses on {date_of(day)}", totals[DAILY.name, day], totals["parts", day])
    _clear(engine, catalog, job_state, hours, days)


def _plan(engine: Engine, job_state: JobState, hours: set[int], days: set[int]) -> list[Block]:
    singles: dict[int, Block] = {}
    for hour in sorted(hours):
        block = singles.setdefault(day_of(hour, job_state.zone), Block())
        block.hours.append(hour)
        block.needed.add(hour)
    for day in days:
        if held := {hour for hour in hours_of(day, job_state.zone) if hour in job_state.hours}:
            block = singles.setdefault(day, Block())
            block.days.append(day)
            block.needed |= held
    for block in singles.values():
        block.uses = sum(job_state.hours[hour].uses for hour in block.needed)
    total = sum(block.uses for block in singles.values())
    size = max(1, -(-total // engine.shards(total, SHARD_USES)))

    blocks: list[Block] = []
    for _, block in sorted(singles.items()):
        if blocks and blocks[-1].uses < size and blocks[-1].uses + block.uses <= 1.25 * size:
            last = blocks[-1]
            last.hours += block.hours
            last.days += block.days
            last.needed |= block.needed
            last.uses += block.uses
        else:
            blocks.append(block)
    first = 0
    for block in blocks:
        block.shards = range(first, first + max(1, round(block.uses / size)))
        first = block.shards.stop
    return blocks


def _needed(blocks: Sequence[Block]) -> list[int]:
    return sorted({hour for block in blocks for hour in block.needed})


def _intervals(blocks: Sequence[Block]) -> list[Interval]:
    intervals: list[Interval] = []
    for hour in _needed(blocks):
        start = intervals.pop()[0] if intervals and intervals[-1][1] == hour else hour
        intervals.append((start, hour + HOUR))
    return intervals


def _scatter(blocks: list[Block], rules: Rules, zone: str, part: UsePart) -> Iterator[ShuffleBlock]:
    stored = part.stored()
    uses = counted(stored, rules).sort("time")
    stored = stored.clear() if part.of_edits else stored
    hour, post = pl.col("time") // HOUR * HOUR, ~pl.col("search")
    # An alias can take away a post's first row, so the posts that stand are found before aliases.
    posts = under_rules(stored.filter("first", post, ~pl.col("deleted")), Rules(banned=rules.banned))
    totals = [
        rows.group_by(period=hour).len().with_columns(what=pl.lit(what))
        for what, rows in {
            "stored": stored.select("time"),
            "posts": stored.lazy().filter("first", post).select("time").collect(),
            "standing posts": posts,
            "sent": uses,
        }.items()
    ]
    times = uses["time"].to_numpy()
    for block in blocks:
        start, end = np.searchsorted(times, block.interval).tolist()
        if start == end:
            continue
        grain = SLOT
        for table, periods, edges in block.periods(zone):
            grain = gcd(grain, *edges.flat)
            if table is DAILY:
                sizes = np.diff(np.searchsorted(times, edges), axis=0)[0]
                parts = {"period": periods, "len": sizes, "what": ["parts"] * len(periods)}
                totals.append(pl.DataFrame(parts, totals[0].schema))
        yield from route(uses.select(SENT).slice(start, end - start), block.hot, block.shards, grain)
    yield 0, {"totals": pl.concat(totals).cast({"len": pl.Int64})}


def _count(
    catalog: DeltaCatalog, blocks: list[Block], zone: str, shard: int, frames: Frames
) -> Iterator[ShuffleBlock]:
    """Writes the rows of whole tags, and sends on the sums of its splits of hot ones."""
    block = next(block for block in blocks if shard in block.shards)
    if "totals" in frames:
        yield shard, {"totals": frames["totals"]}
    if "uses" in frames:
        times, counter = frames["uses"]["time"].to_numpy(), ExactCount(frames.pop("uses"))
        for table, periods, edges in block.periods(zone):
            slots = (times % HOUR // SLOT).astype(np.uint8) if table is HOURLY else None
            if levels := list(counter.cells(_period(times, *edges), slots)):
                rows = pl.concat(levels)
                yield (
                    shard,
                    _write(
                        catalog, table, rows.with_columns(period=pl.Series(periods).gather(rows["period"]))
                    ),
                )
    if "splits" in frames:
        # Sums are far fewer than uses, so fewer shards take them, and write fewer files.
        takers = block.shards[: -(-sum(block.hot.values()) // SPLITS_PER_SHARD)]
        taker = (scope_shard(len(takers)) + tag_shard(len(takers))) % len(takers)
        for name, sums in _split_sums(frames["splits"], block, zone):
            yield from ((takers[number], {name: part}) for number, part in by_shard(sums, taker))


def _split_sums(splits: pl.DataFrame, block: Block, zone: str) -> Iterator[tuple[str, pl.DataFrame]]:
    count, authors = pl.sum("count"), pl.col("author").n_unique().cast(pl.Int64).alias("authors")
    for table, periods, edges in block.periods(zone):
        period = _period(splits["time"].to_numpy(), *edges)
        for rows in in_scopes(splits.with_columns(period=np.array(periods)[period]).filter(period >= 0)):
            yield f"{table.name} authors", rows.group_by(CELL).agg(authors)
            yield f"{table.name} spellings", rows.group_by(*CELL, "spelling").agg(count)
            if table is HOURLY:
                yield "slots", rows.group_by(*CELL, slot=pl.col("time") // SLOT).agg(count, authors)


def _finish(catalog: DeltaCatalog, _: int, frames: Frames) -> tuple[dict[tuple[str, int], int], list[tuple]]:
    """Writes the rows of hot tags. Returns the totals and the files of both stages."""
    written = [{name: frames[name] for name in frames.keys() & {"totals", "files"}}]
    for table in (HOURLY, DAILY):
        if (spellings := frames.get(f"{table.name} spellings")) is None:
            continue
        rows = frames[f"{table.name} authors"].group_by(CELL).sum()
        rows = rows.join(spellings.group_by(CELL).agg(pl.sum("count")), CELL)
        rows = rows.join(best_spellings(spellings, *CELL).select(*CELL, hashtag="spelling"), CELL)
        if table is HOURLY:
            slots = frames["slots"].group_by(*CELL, "slot").sum().group_by(CELL)
            measures = slots.agg(
                slot_squares=pl.col("count").pow(2).sum(),
                slot_authors=pl.sum("authors"),
                slot_peak=pl.max("authors"),
            )
            rows = rows.join(measures, CELL)
        written.append(_write(catalog, table, rows.with_columns(key=tag_keys(rows["hashtag"]))))
    done = join_blocks(written)
    sums = done["totals"].group_by("what", "period").sum().rows() if "totals" in done else []
    return {(what, period): size for what, period, size in sums}, done[
        "files"
    ].rows() if "files" in done else []


def _write(catalog: DeltaCatalog, table: Table, rows: pl.DataFrame) -> Frames:
    everyone = rows.select("scope", "period", "count").filter(pl.col("scope").is_in(_EVERYONE))
    files = catalog.write(table, rows.rename({"period": table.order}))
    return {
        "totals": everyone.group_by("period").agg(len=pl.sum("count")).with_columns(what=pl.lit(table.name)),
        "files": pl.DataFrame([(table.name, *file) for file in files], orient="row"),
    }


_EVERYONE = [GLOBAL, SEARCH + GLOBAL]


def _period(times: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The stretch that holds each time, or -1."""
    found = np.searchsorted(starts, times, "right") - 1
    return np.where(times < ends[found], found, -1)


def _clear(
    engine: Engine, catalog: DeltaCatalog, job_state: JobState, hours: set[int], days: set[int]
) -> None:
    """Removes the old rows of these periods. A file that holds others too is written again."""
    mixed: list[tuple[Table, DataFile, list[int]]] = []
    for table, stale, known in (
        (HOURLY, hours, job_state.hours.keys()),
        (DAILY, days, job_state.days.keys()),
    ):
        periods, others = sorted(stale), sorted(known - stale)
        for file in catalog.files(table) if stale else []:
            if replaced := _within(periods, file):
                job_state.pending.setdefault(table.name, Change()).removed.append(file)
                if _within(others, file):
                    mixed.append((table, file, replaced))
    for name, files in engine.run_sized(
        mixed, [file.rows for _, file, _ in mixed], partial(_rewrite, catalog)
    ):
        job_state.pending[name].added += files


def _within(periods: list[int], file: DataFile) -> list[int]:
    return periods[bisect_left(periods, file.low) : bisect_right(periods, file.high)]


def _rewrite(catalog: DeltaCatalog, task: tuple[Table, DataFile, list[int]]) -> tuple[str, list[DataFile]]:
    table, file, replaced = task
    return table.name, catalog.write(
        table, catalog.read(table, [file]).filter(~pl.col(table.order).is_in(replaced))
    )
