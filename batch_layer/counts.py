"""Counts stale hours and days again, all in one Spark job, and replaces their rows."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import gcd

import numpy as np
import polars as pl

from batch_layer.checks import require
from batch_layer.days import date_of, day_of, day_start, hours_of
from batch_layer.engine import Engine, Frames, Parcel, by_shard, join_parcels
from batch_layer.hot_tags import PIECES_PER_SHARD, Pieces, hot_tags, in_scopes, route, sample_uses
from batch_layer.ledger import Change, Ledger
from batch_layer.tables import DAILY, HOURLY
from batch_layer.tally import Tally, with_slots
from batch_layer.uses import Span, UsePart, scope_shard, tag_shard, under_rules, use_parts
from upswell.core.exact import best_spellings
from upswell.core.history import SLOT
from upswell.core.moderation import Rules
from upswell.core.scopes import GLOBAL, SEARCH
from upswell.core.tags import tag_keys
from upswell.core.windows import HOUR, iso
from upswell.storage.delta import DataFile, Lake, Table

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
    hot: Pieces = field(default_factory=dict)

    @property
    def span(self) -> Span:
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


def recount(engine: Engine, lake: Lake, ledger: Ledger, hours: set[int], days: set[int]) -> None:
    """Notes the new files and totals in the ledger."""
    blocks, rules = _plan(engine, ledger, hours, days), ledger.rules()
    large = [block for block in blocks if len(block.shards) > 1 and block.uses > SHARD_USES]
    sample = sample_uses(engine, lake, rules, _spans(large), SHARD_USES)
    for block in large:
        block.hot = hot_tags(sample, *block.span)
    job = partial(
        engine.exchange,
        use_parts(lake, _spans(blocks), engine, ledger=ledger),
        partial(_scatter, blocks, rules, ledger.zone),
        blocks[-1].shards.stop if blocks else 0,
    )
    count, finish = partial(_count, lake, blocks, ledger.zone), partial(_finish, lake)
    if any(block.hot for block in blocks):
        results = job(finish, relay=count)
    else:  # with nothing to add up, a stage is spared
        results = job(
            lambda shard, frames: finish(shard, join_parcels(sent for _, sent in count(shard, frames)))
        )
    totals: Counter[tuple[str, int]] = Counter()  # (what, hour or day) → how many
    for sums, files in results:
        totals.update(sums)
        for table, *file in files:
            ledger.pending.setdefault(table, Change()).added.append(DataFile(*file))
    for hour in _needed(blocks):
        noted = ledger.hours[hour]
        require(f"uses in the hour from {iso(hour)}", totals["stored", hour], noted.uses)
        require(f"posts in the hour from {iso(hour)}", totals["posts", hour], noted.posts)
        noted.taken_back = noted.posts - totals["standing posts", hour]
        noted.counted_uses = totals["sent", hour]
    for hour in hours:
        require(f"counted uses in the hour from {iso(hour)}", totals[HOURLY.name, hour], totals["sent", hour])
    for day in days:
        require(f"counted uses on {date_of(day)}", totals[DAILY.name, day], totals["parts", day])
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


def _needed(blocks: Sequence[Block]) -> list[int]:
    return sorted({hour for block in blocks for hour in block.needed})


def _spans(blocks: Sequence[Block]) -> list[Span]:
    spans: list[Span] = []
    for hour in _needed(blocks):
        start = spans.pop()[0] if spans and spans[-1][1] == hour else hour
        spans.append((start, hour + HOUR))
    return spans


def _scatter(blocks: list[Block], rules: Rules, zone: str, part: UsePart) -> Iterator[Parcel]:
    stored = part.stored()
    uses = under_rules(stored, rules).sort("time")
    hour, post = pl.col("time") // HOUR * HOUR, ~pl.col("search")
    # An alias can take away a post's first row, so the posts that stand are found before aliases.
    posts = under_rules(stored.filter("first", post), Rules(banned=rules.banned))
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
        start, end = np.searchsorted(times, block.span).tolist()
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


def _count(lake: Lake, blocks: list[Block], zone: str, shard: int, frames: Frames) -> Iterator[Parcel]:
    """Writes the rows of whole tags, and sends on the sums of its pieces of hot ones."""
    block = next(block for block in blocks if shard in block.shards)
    if "totals" in frames:
        yield shard, {"totals": frames["totals"]}
    if "uses" in frames:
        times, tally = frames["uses"]["time"].to_numpy(), Tally(frames.pop("uses"))
        for table, periods, edges in block.periods(zone):
            if table is HOURLY:
                slots = (times % HOUR // SLOT).astype(np.uint8)
                levels = [*map(with_slots, tally.cells(_period(times, *edges), slots))]
            else:
                levels = [cells.table for cells in tally.cells(_period(times, *edges))]
            if levels:
                rows = pl.concat(levels)
                yield (
                    shard,
                    _write(lake, table, rows.with_columns(period=pl.Series(periods).gather(rows["period"]))),
                )
    if "pieces" in frames:
        # Sums are far fewer than uses, so fewer shards take them, and write fewer files.
        takers = block.shards[: -(-sum(block.hot.values()) // PIECES_PER_SHARD)]
        taker = (scope_shard(len(takers)) + tag_shard(len(takers))) % len(takers)
        for name, sums in _piece_sums(frames["pieces"], block, zone):
            yield from ((takers[number], {name: part}) for number, part in by_shard(sums, taker))


def _piece_sums(pieces: pl.DataFrame, block: Block, zone: str) -> Iterator[tuple[str, pl.DataFrame]]:
    count, authors = pl.sum("count"), pl.col("author").n_unique().cast(pl.Int64).alias("authors")
    for table, periods, edges in block.periods(zone):
        period = _period(pieces["time"].to_numpy(), *edges)
        for rows in in_scopes(pieces.with_columns(period=np.array(periods)[period]).filter(period >= 0)):
            yield f"{table.name} authors", rows.group_by(CELL).agg(authors)
            yield f"{table.name} spellings", rows.group_by(*CELL, "spelling").agg(count)
            if table is HOURLY:
                yield "slots", rows.group_by(*CELL, slot=pl.col("time") // SLOT).agg(count, authors)


def _finish(lake: Lake, _: int, frames: Frames) -> tuple[dict[tuple[str, int], int], list[tuple]]:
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
        written.append(_write(lake, table, rows.with_columns(key=tag_keys(rows["hashtag"]))))
    done = join_parcels(written)
    sums = done["totals"].group_by("what", "period").sum().rows() if "totals" in done else []
    return {(what, period): size for what, period, size in sums}, done[
        "files"
    ].rows() if "files" in done else []


def _write(lake: Lake, table: Table, rows: pl.DataFrame) -> Frames:
    everyone = rows.select("scope", "period", "count").filter(pl.col("scope").is_in(_EVERYONE))
    [file] = lake.write(table, rows.rename({"period": table.order}))
    return {
        "totals": everyone.group_by("period").agg(len=pl.sum("count")).with_columns(what=pl.lit(table.name)),
        "files": pl.DataFrame([(table.name, *file)], orient="row"),
    }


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
