"""Counts stale hours and days again, all in one Spark job, and replaces their rows."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from batch_layer.checks import require
from batch_layer.days import date_of, day_of, day_start, hours_of
from batch_layer.engine import Engine, Frames, Parcel, by_shard
from batch_layer.ledger import Change, Ledger
from batch_layer.tables import DAILY, HOURLY
from batch_layer.tally import SLOT, Tally, with_slots
from batch_layer.uses import Span, UsePart, standing, tag_shard, use_parts
from upswell.core.moderation import Rules
from upswell.core.scopes import GLOBAL, SEARCH
from upswell.core.windows import HOUR, iso
from upswell.storage.delta import DataFile, Lake, Table

SHARD_USES = 1_000_000
SENT = ("time", "author", "search", "region", "lang", "tag", "spelling")


@dataclass
class Block:
    """Neighbouring days. Small ones share a task and a file; a large one is split by tag."""

    hours: list[int] = field(default_factory=list)  # to count
    days: list[int] = field(default_factory=list)
    needed: set[int] = field(default_factory=set)  # hours to read
    uses: int = 0
    shards: range = range(0)


@dataclass
class Counted:
    files: dict[str, list[DataFile]] = field(default_factory=dict)
    totals: Counter[tuple[str, int]] = field(default_factory=Counter)  # (what, hour or day) → how many


def recount(engine: Engine, lake: Lake, ledger: Ledger, hours: set[int], days: set[int]) -> None:
    """Notes the new files and totals in the ledger."""
    blocks = _plan(engine, ledger, hours, days)
    needed = sorted({hour for block in blocks for hour in block.needed})
    results = engine.exchange(
        use_parts(lake, _spans(needed), engine),
        partial(_scatter, blocks, ledger.rules(), ledger.zone),
        blocks[-1].shards.stop if blocks else 0,
        partial(_gather, lake, blocks, ledger.zone),
    )
    totals: Counter[tuple[str, int]] = Counter()
    for counted in results:
        totals.update(counted.totals)
        for table, files in counted.files.items():
            ledger.pending.setdefault(table, Change()).added += files
    for hour in needed:
        noted = ledger.hours[hour]
        require(f"uses in the hour from {iso(hour)}", totals["stored", hour], noted.uses)
        require(f"posts in the hour from {iso(hour)}", totals["posts", hour], noted.posts)
        noted.taken_back = noted.posts - totals["standing posts", hour]
        noted.counted_uses = totals["sent", hour]
    for hour in hours:
        require(f"counted uses in the hour from {iso(hour)}", totals["hourly", hour], totals["sent", hour])
    for day in days:
        require(f"counted uses on {date_of(day)}", totals["daily", day], totals["parts", day])
    _clear(engine, lake, ledger, hours, days)


def _plan(engine: Engine, ledger: Ledger, hours: set[int], days: set[int]) -> list[Block]:
    singles: dict[int, Block] = {}
    for hour in sorted(hours):
        block = singles.setdefault(day_of(hour, ledger.zone), Block())
        block.hours.append(hour)
        block.needed.add(hour)
    for day in days:
        if held := {hour for hour in hours_of(day, ledger.zone) if hour in ledger.hours}:
            block = singles.setdefault(day, Block())
            block.days.append(day)
            block.needed |= held
    for block in singles.values():
        block.uses = sum(ledger.hours[hour].uses for hour in block.needed)
    total = sum(block.uses for block in singles.values())
    size = -(-total // engine.shards(total, SHARD_USES)) if total else 0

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


def _spans(hours: Sequence[int]) -> list[Span]:
    spans: list[Span] = []
    for hour in hours:
        start = spans.pop()[0] if spans and spans[-1][1] == hour else hour
        spans.append((start, hour + HOUR))
    return spans


def _scatter(blocks: list[Block], rules: Rules, zone: str, part: UsePart) -> Iterator[Parcel]:
    stored = part.stored()
    uses = standing(stored, rules).sort("time")
    hour, post = pl.col("time") // HOUR * HOUR, ~pl.col("search")
    # An alias can take away a post's first row, so the posts that stand are found before aliases.
    posts = standing(stored.filter("first", post), Rules(banned=rules.banned))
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
        start, end = np.searchsorted(times, [min(block.needed), max(block.needed) + HOUR]).tolist()
        if start == end:
            continue
        edges = np.searchsorted(
            times, [[day_start(day + step, zone) for day in block.days] for step in (0, 1)]
        )
        parts = {"period": block.days, "len": edges[1] - edges[0], "what": ["parts"] * len(block.days)}
        totals.append(pl.DataFrame(parts, totals[0].schema))
        rows = uses.select(SENT).slice(start, end - start)
        for shard, frame in by_shard(rows, tag_shard(len(block.shards))):
            yield block.shards[shard], {"uses": frame}
    yield 0, {"totals": pl.concat(totals)}


def _gather(lake: Lake, blocks: list[Block], zone: str, shard: int, frames: Frames) -> Counted:
    counted = Counted()
    if "totals" in frames:
        sums = frames["totals"].group_by("what", "period").agg(pl.col("len").cast(pl.Int64).sum())
        counted.totals.update({(what, period): size for what, period, size in sums.iter_rows()})
    if "uses" not in frames:
        return counted
    block = next(block for block in blocks if shard in block.shards)
    times, tally = frames["uses"]["time"].to_numpy(), Tally(frames.pop("uses"))

    def write(table: Table, what: str, periods: list[int], levels: Iterator[pl.DataFrame]) -> None:
        rows = pl.concat([*levels] or [pl.DataFrame()])
        if rows.height:
            rows = rows.with_columns(pl.Series(table.order, periods).gather(rows["period"]))
            everyone = rows.select("scope", table.order, "count").filter(pl.col("scope").is_in(_EVERYONE))
            sums = everyone.group_by(table.order).agg(pl.col("count").sum())
            counted.totals.update({(what, period): size for period, size in sums.iter_rows()})
            counted.files[table.name] = lake.write(table, rows)

    if block.hours:
        starts = np.array(block.hours)
        cells = tally.cells(_period(times, starts, starts + HOUR), (times % HOUR // SLOT).astype(np.uint8))
        write(HOURLY, "hourly", block.hours, map(with_slots, cells))
    if block.days:
        starts, ends = (np.array([day_start(day + step, zone) for day in block.days]) for step in (0, 1))
        write(
            DAILY, "daily", block.days, (level.table for level in tally.cells(_period(times, starts, ends)))
        )
    return counted


_EVERYONE = [GLOBAL, SEARCH + GLOBAL]


def _period(times: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The stretch that holds each time, or -1."""
    found = np.searchsorted(starts, times, "right") - 1
    return np.where(times < ends[found], found, -1)


def _clear(engine: Engine, lake: Lake, ledger: Ledger, hours: set[int], days: set[int]) -> None:
    """Removes the old rows of these periods. A file that holds others too is written again."""
    mixed: list[tuple[Table, DataFile, list[int]]] = []
    for table, stale, counted in ((HOURLY, hours, ledger.hours.keys()), (DAILY, days, ledger.days.keys())):
        periods, others = sorted(stale), sorted(counted - stale)
        for file in lake.files(table) if stale else []:
            if replaced := _within(periods, file):
                ledger.pending.setdefault(table.name, Change()).removed.append(file)
                if _within(others, file):
                    mixed.append((table, file, replaced))
    for name, files in engine.run(mixed, partial(_rewrite, lake)):
        ledger.pending[name].added += files


def _within(periods: list[int], file: DataFile) -> list[int]:
    return periods[bisect_left(periods, file.low) : bisect_right(periods, file.high)]


def _rewrite(lake: Lake, task: tuple[Table, DataFile, list[int]]) -> tuple[str, list[DataFile]]:
    table, file, replaced = task
    return table.name, lake.write(
        table, lake.read(table, [file]).filter(~pl.col(table.order).is_in(replaced))
    )
