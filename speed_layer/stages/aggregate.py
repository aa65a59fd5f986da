"""Stage 2: one round on one shard of the scopes. It folds the packets in, and makes the views that changed.

Every shard reads every packet, so that it finds repeats by itself and a round needs only one shuffle.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import msgspec
import numpy as np

from speed_layer.micro_batch import MicroBatch
from speed_layer.stages.deduplicate import Run, deduplicate
from speed_layer.stages.parse import ParsedBatch, Place
from speed_layer.stages.publish import live_series, live_views
from speed_layer.state.scopes import ScopeRegistry, memberships
from speed_layer.state.segments import Segment, SegmentStore, StateLost
from speed_layer.state.windows import SETTLED, Windows, WindowState
from upswell.core.sketches.kernel import offsets_of
from upswell.core.sketches.misra_gries import Size
from upswell.core.sketches.records import single_records
from upswell.core.sketches.uses import Uses
from upswell.core.views import LiveSeries, LiveView
from upswell.core.windows import MINUTE, ONE_DAY
from upswell.settings import Settings

# Series cost a pass over all buckets, so a shard with more state than this makes them once a minute.
SMALL_STATE = 8 * 1024 * 1024
CHUNK_USES = 2_000_000


class Manifest(msgspec.Struct):
    """Names every piece of a shard's state."""

    ring: WindowState = msgspec.field(default_factory=WindowState)
    seen: list[Run] = []
    registry: ScopeRegistry = msgspec.field(default_factory=ScopeRegistry)
    old_series: list[int] = []  # scopes whose series is older than their view

    def segments(self) -> Iterator[Segment]:
        yield from self.ring.segments()
        yield from (run.ids for run in self.seen)


@dataclass
class Outcome:
    manifest: Segment
    registry: ScopeRegistry
    scopes: list[str] | None  # all of the shard's, if they changed
    views: dict[str, LiveView]
    series: dict[str, LiveSeries]
    uses: int
    repeats: int


def aggregate(
    settings: Settings,
    micro_batch: MicroBatch,
    shard: int,
    segments: SegmentStore,
    last: Segment | None,
    batches: list[ParsedBatch],
) -> Outcome:
    manifest = _read_manifest(segments, last) if last else Manifest()
    segments.sweep([*manifest.segments(), *filter(None, [last])])
    now, registry, spans = micro_batch.now, manifest.registry, manifest.ring.spans
    ring = Windows(manifest.ring, segments, Size(settings.summary_size, settings.sketch_width))
    changed = [ring.advance(now, micro_batch.cutoff)]

    known = list(registry.last_seen)
    registry.expire(now)
    counted = repeats = 0
    for chunk, first in _chunks(manifest, segments, batches, settings.repeat_minutes * MINUTE):
        places = list(dict.fromkeys(place for parsed in chunk for place in parsed.place_names))
        uses = _uses(chunk, places, first, now)
        by_place = np.bincount(uses.places, uses.counted * np.diff(uses.offsets), len(places))
        counted, repeats = counted + int(by_place.sum()), repeats + int(np.count_nonzero(~first))
        # History and repeats claim no scope.
        registry.admit([places[index] for index in np.flatnonzero(by_place)], now, settings.max_scopes)
        changed.append(ring.add(uses, memberships(places, registry.owned(shard, settings.shards)), now))
        del uses  # before the next are made

    owned = registry.owned(shard, settings.shards)
    ids = np.array(list(owned.values()), np.uint64)
    everything = micro_batch.republish or spans.get(SETTLED) != manifest.ring.spans[SETTLED]
    with_series = (
        spans != manifest.ring.spans
        or sum(segment.size for segment in manifest.ring.segments()) < SMALL_STATE
    )
    old_series = np.array(manifest.old_series, np.uint64)
    due = everything | np.isin(ids, np.concatenate([*changed, old_series[: len(old_series) * with_series]]))
    names = [name for name, is_due in zip(owned, due.tolist(), strict=True) if is_due]
    views = live_views(ring, ids[due], now, micro_batch.rules.blocked) if names else []
    series = list(live_series(ring, ids[due], views, now)) if names and with_series else []
    manifest.old_series = [] if with_series else np.union1d(old_series, ids[due]).tolist()

    segments.save(manifest.segments())
    saved = SegmentStore.new(np.frombuffer(msgspec.msgpack.encode(manifest), np.uint8))
    segments.save([saved])
    return Outcome(
        manifest=saved,
        registry=registry,
        scopes=list(owned) if everything or known != list(registry.last_seen) else None,
        views=dict(zip(names, views, strict=True)),
        series=dict(zip(names, series, strict=False)),
        uses=counted,
        repeats=repeats,
    )


def _read_manifest(segments: SegmentStore, last: Segment) -> Manifest:
    try:
        return msgspec.msgpack.decode(segments.read(last).data, type=Manifest)
    except msgspec.DecodeError as error:
        raise StateLost(f"{last.file} can't be read: {error}") from None


def _chunks(
    manifest: Manifest, segments: SegmentStore, batches: list[ParsedBatch], horizon: int
) -> Iterator[tuple[list[ParsedBatch], np.ndarray]]:
    """The packets by time, a bounded amount at once, with the marks of the posts that are no repeats."""
    if not batches:
        return
    edges = offsets_of(np.array([len(parsed.ids) for parsed in batches]))
    firsts = np.split(deduplicate(manifest.seen, segments, batches, horizon), edges[1:-1])
    order = sorted(range(len(batches)), key=lambda index: batches[index].first_received)
    shares = np.cumsum([len(batches[index].tags) for index in order]) // CHUNK_USES
    for _, share in groupby(zip(shares, order, strict=True), itemgetter(0)):
        indexes = [index for _, index in share]
        yield [batches[index] for index in indexes], np.concatenate([firsts[index] for index in indexes])


def _uses(batches: list[ParsedBatch], places: list[Place], first: np.ndarray, now: int) -> Uses:
    """Those of the posts that are `first` and not too old for any window."""
    index = {place: number for number, place in enumerate(places)}
    # The brokers' clocks may be ahead of this one.
    times = np.minimum(np.concatenate([parsed.times for parsed in batches]), now)
    post_places = [
        np.array([index[name] for name in one.place_names], np.int32)[one.places] for one in batches
    ]
    words, starts = single_records(
        [(one.authors, one.traits, one.posts, one.text_offsets, one.text) for one in batches]
    )
    return Uses(
        counted=first & (times >= ONE_DAY.previous(now)[0]),
        times=times,
        places=np.concatenate(post_places),
        offsets=offsets_of(
            np.concatenate([np.bincount(one.posts, minlength=len(one.ids)) for one in batches])
        ),
        tags=np.concatenate([parsed.tags for parsed in batches]),
        starts=starts,
        words=words,
    )
