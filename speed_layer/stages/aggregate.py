"""Stage 3, on the owner of each tag: adds signed uses to the summaries, and refreshes the pages that changed.

A shard has its tags in every scope, `global` too, so all shards have about the same work. A micro-batch
usually only adds to the changes on top of the base. Once a minute, they are folded into a new base.
"""

from collections.abc import Iterator
from itertools import chain

import msgspec
import numpy as np
import pyarrow as pa

from speed_layer.micro_batch import MicroBatch, ScopeReport, SummaryReport
from speed_layer.stages.candidates import LONGEST_LIST, share_of
from speed_layer.stages.crowds import CROWD, Crowds
from speed_layer.stages.curves import LATE_USE, late_uses
from speed_layer.stages.views import LEADER, TooFewLeaders, Views
from speed_layer.state.post_log import chunk, column, joined
from speed_layer.state.scopes import Scopes, ScopeTable, Traffic
from speed_layer.state.segments import Segment, SegmentStore, new_segment
from speed_layer.state.windows import Windows, WindowState, ranges_at
from upswell.core.live_pages import NO_TAIL, TAIL_BITS, VIEW_BITS, page_of
from upswell.core.sketches.kernel import read_only
from upswell.core.sketches.misra_gries import Size
from upswell.core.sketches.summary import keys_only
from upswell.core.sketches.uses import Places, Uses
from upswell.core.windows import HOUR
from upswell.settings import Settings
from upswell.storage.cassandra.live import TAILS, tail_address
from upswell.storage.cassandra.store import Store
from upswell.storage.packing import pack

CHUNK_USES = 1_000_000
# Past either of these, a shard makes its next base before the minute is over.
PENDING_USES, LATE_USES = 2_000_000, 200_000


class Manifest(msgspec.Struct):
    """Names every segment of a shard's summaries."""

    scopes: ScopeTable = msgspec.field(default_factory=ScopeTable)
    windows: WindowState = msgspec.field(default_factory=WindowState)
    tails: dict[int, int] = {}  # by tail page, the name of the last that was written
    # The rest is derived, and no part of a snapshot.
    pending: list[Segment] = []  # the `CHANGES` since the base
    pending_uses: int = 0
    leaders: Segment | None = None  # `LEADER` rows, in order of scope
    late: Segment | None = None  # `LATE_USE` rows since the base, in order of key
    crowds: dict[int, tuple[Segment, Segment]] = {}  # by view page, its `Crowds` at the last refresh
    short_tails: set[int] = set()  # pages with leaders only, as a backlog was being read

    def derived(self) -> list[Segment]:
        crowds = chain(*self.crowds.values())
        return [*self.windows.derived(), *self.pending, *crowds, *filter(None, [self.leaders, self.late])]


def aggregate(
    settings: Settings,
    micro_batch: MicroBatch,
    shard: int,
    segments: SegmentStore,
    blocks: list[pa.Table],
    traffic: list[Traffic],
    store: Store,
) -> Iterator[ScopeReport | SummaryReport]:
    last = micro_batch.summaries[shard] if micro_batch.summaries else None
    manifest = segments.manifest(last, Manifest) if last else Manifest()
    if micro_batch.restored:
        manifest = Manifest(manifest.scopes, manifest.windows.restored(), manifest.tails)
        segments.verify(manifest.windows.lasting())
    used = [*manifest.windows.lasting(), *manifest.derived(), *filter(None, [last])]
    segments.sweep(used, stored=micro_batch.sweep)

    scopes = Scopes(manifest.scopes)
    replaced = scopes.update(traffic, micro_batch.now, settings.max_scopes, micro_batch.sequence)
    pages = _Shard(settings, micro_batch, shard, segments, store, manifest, scopes).refresh(blocks, replaced)
    saved = segments.commit(manifest, manifest.windows.lasting(), manifest.derived(), micro_batch.snapshot)
    yield SummaryReport(shard, saved, pages)
    if shard == 0:
        names = scopes.admitted_names() if len(replaced) or micro_batch.republish else None
        yield ScopeReport(len(scopes.admitted), names, *scopes.refusals(micro_batch.now))


class _Shard:
    def __init__(
        self,
        settings: Settings,
        micro_batch: MicroBatch,
        shard: int,
        segments: SegmentStore,
        store: Store,
        manifest: Manifest,
        scopes: Scopes,
    ) -> None:
        self._micro_batch, self._shard, self._segments, self._store = micro_batch, shard, segments, store
        self._manifest, self._scopes, self._admitted = manifest, scopes, scopes.admitted
        self._cutoff = micro_batch.batch.cutoff if micro_batch.batch else None
        size = Size(
            settings.summary_size, settings.sketch_width, share_of(LONGEST_LIST, settings.shards) // 2
        )
        self._windows = Windows(manifest.windows, segments, size, np.ascontiguousarray(self._admitted["id"]))
        rules = micro_batch.rules
        blocked, aliased = (
            np.fromiter(tags, np.uint64) for tags in (rules.blocked, chain(*rules.aliases.items()))
        )
        self._views = Views(settings, self._windows, micro_batch.now, blocked, np.union1d(blocked, aliased))

    def refresh(self, blocks: list[pa.Table], replaced: np.ndarray) -> dict[int, bytes]:
        """Returns the view pages that have changed. `replaced` has the scopes that came or went."""
        if self._needs_base(sum(map(len, blocks))):
            return self._pages(self._rebase(blocks, replaced))
        changed = self._add_changes(joined(blocks)) if blocks else []
        try:
            return self._pages(np.unique(page_of(np.concatenate([replaced, *changed]), VIEW_BITS)))
        except TooFewLeaders:
            return self._pages(self._rebase([], replaced))

    def _needs_base(self, uses: int) -> bool:
        micro_batch, manifest = self._micro_batch, self._manifest
        return (
            micro_batch.republish
            or micro_batch.snapshot
            or micro_batch.batch_is_new
            or ranges_at(micro_batch.now, self._cutoff) != manifest.windows.ranges
            or bool(manifest.short_tails and not micro_batch.backlog)
            or manifest.pending_uses + 3 * uses
            > PENDING_USES  # a large micro-batch is cheaper to fold at once
            or (manifest.late is not None and manifest.late.size > LATE_USES * LATE_USE.itemsize)
        )

    def _add_changes(self, changes: pa.Table) -> list[np.ndarray]:
        manifest, now, leaders = (
            self._manifest,
            self._micro_batch.now,
            self._array(self._manifest.leaders, LEADER),
        )
        guide, touched = keys_only(leaders["scope"], leaders["tag"], count=1), []
        for corrections, uses, places in self._uses(changes):
            touched.append(self._windows.add_changes(uses, places, now, corrections, guide))
            if not corrections and len(late := late_uses(uses, places, now)):
                late = np.concatenate([self._array(manifest.late, LATE_USE), late])
                manifest.late = new_segment(late[late["key"].argsort()])
        manifest.pending.append(new_segment(changes))
        manifest.pending_uses += len(changes)
        return touched

    def _rebase(self, blocks: list[pa.Table], replaced: np.ndarray) -> np.ndarray:
        """Folds all changes into a new base, and writes the tails that change. Returns their view pages."""
        micro_batch, manifest, now = self._micro_batch, self._manifest, self._micro_batch.now
        if micro_batch.batch_is_new:
            manifest.windows.corrections = {}
        pending, touched = list(map(self._segments.table, manifest.pending)), [replaced]
        for tables, is_pending in ((pending, True), (blocks, False)):
            for changes in _chunks(tables):
                for corrections, uses, places in self._uses(changes):
                    if not (corrections and is_pending and micro_batch.batch_is_new):
                        touched.append(self._windows.add(uses, places, now, corrections))
        manifest.pending, manifest.pending_uses, manifest.late, manifest.crowds = [], 0, None, {}
        days = [own for own in manifest.windows.ranges.values() if own.bucket == HOUR]
        touched.append(self._windows.rebase(now, self._cutoff))
        changed = {*page_of(np.concatenate(touched), TAIL_BITS).tolist(), *manifest.short_tails}
        moved = days != [own for own in manifest.windows.ranges.values() if own.bucket == HOUR]
        if moved or micro_batch.republish or micro_batch.batch_is_new:
            changed = set(range(1 << TAIL_BITS))
        self._write_tails(np.array(sorted(changed), np.int64))
        manifest.short_tails = changed if micro_batch.backlog else set()
        return np.flatnonzero(np.isin(np.arange(1 << VIEW_BITS) >> VIEW_BITS - TAIL_BITS, list(changed)))

    def _write_tails(self, numbers: np.ndarray) -> None:
        micro_batch, manifest = self._micro_batch, self._manifest
        old = self._array(manifest.leaders, LEADER)
        leaders = [old[~np.isin(page_of(old["scope"], TAIL_BITS), numbers)]]
        scopes = self._admitted[np.isin(page_of(self._admitted["id"], TAIL_BITS), numbers)]
        for chosen, pages in self._views.tails(scopes, micro_batch.backlog):
            leaders.append(chosen)
            for number, page in pages.items():
                page.tail = manifest.tails[number] = micro_batch.tail | ~manifest.tails.get(number, 1) & 1
            addresses = (
                tail_address(micro_batch.generation, n, self._shard, page.tail) for n, page in pages.items()
            )
            self._store.put_many(
                TAILS, ((*at, page) for at, page in zip(addresses, pages.values(), strict=True))
            )
        every = np.concatenate(leaders)
        manifest.leaders = new_segment(every[every["scope"].argsort(kind="stable")])

    def _pages(self, numbers: np.ndarray) -> dict[int, bytes]:
        manifest, packed = self._manifest, dict.fromkeys(numbers.tolist(), b"")
        scopes = self._admitted[np.isin(page_of(self._admitted["id"], VIEW_BITS), numbers)]
        leaders, late = self._array(manifest.leaders, LEADER), self._array(manifest.late, LATE_USE)
        for number, page, crowds in self._views.views(scopes, leaders, late, self._crowds):
            manifest.crowds[number] = new_segment(crowds.rows), new_segment(crowds.text)
            page.tail = manifest.tails.get(number >> VIEW_BITS - TAIL_BITS, NO_TAIL)
            packed[number] = pack(page)
        return packed

    def _crowds(self, numbers: list[int]) -> Crowds:
        stored = [self._manifest.crowds[number] for number in numbers if number in self._manifest.crowds]
        rows, text = (
            [np.empty(0, np.uint8), *(self._segments.read(pair[side]) for pair in stored)] for side in (0, 1)
        )
        return Crowds(np.concatenate(rows).view(CROWD), np.concatenate(text))

    def _uses(self, changes: pa.Table) -> Iterator[tuple[bool, Uses, Places]]:
        """The changes to the counts, and then those to the corrections."""
        places = self._scopes.places(chunk(changes, "place").dictionary.to_pylist())
        for sign in ("count", "correction"):
            signed = column(changes, sign) != 0
            if signed.any():
                yield (
                    sign == "correction",
                    _as_uses(changes if signed.all() else changes.filter(signed), sign),
                    places,
                )

    def _array(self, segment: Segment | None, dtype: np.dtype) -> np.ndarray:
        return self._segments.array(segment, dtype) if segment else np.empty(0, dtype)


def _chunks(tables: list[pa.Table]) -> Iterator[pa.Table]:
    """Joins them into chunks of about `CHUNK_USES`, oldest first, so that each fills few buckets."""
    tables.sort(key=lambda table: table["time"][len(table) // 2].as_py(), reverse=True)
    while tables:
        some = [tables.pop()]
        while tables and sum(map(len, some)) < CHUNK_USES:
            some.append(tables.pop())
        yield joined(some)


def _as_uses(changes: pa.Table, sign: str) -> Uses:
    spellings = chunk(changes, "spelling")
    _, offsets, text = spellings.buffers()
    columns = {
        "tags": column(changes, "tag"),
        "counts": column(changes, sign),
        "times": column(changes, "time"),
        "places": chunk(changes, "place").indices.to_numpy(),
        "authors": column(changes, "author"),
        "traits": column(changes, "traits"),
        "text_offsets": np.frombuffer(offsets, np.int32, len(spellings) + 1, 4 * spellings.offset),
        "text": np.frombuffer(text, np.uint8),
    }
    return Uses(**{name: read_only(values) for name, values in columns.items()})
