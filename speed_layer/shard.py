"""Stage 2: one round on one shard of the scopes. It folds the packets in, and makes the views that changed.

Every shard reads every packet, so that it finds repeats by itself and a round needs only one shuffle.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import msgspec
import numpy as np

from speed_layer.packets import Packet, Place
from speed_layer.pieces import Piece, Pieces, StateLost
from speed_layer.registry import Registry, memberships
from speed_layer.ring import SETTLED, Ring, RingState
from speed_layer.rounds import Round
from speed_layer.seen import Run, sift
from speed_layer.views import live_series, live_views
from upswell.core.summary.kernel import offsets_of
from upswell.core.summary.merging import Size
from upswell.core.summary.records import single_records
from upswell.core.summary.uses import Uses
from upswell.core.views import LiveSeries, LiveView
from upswell.core.windows import MINUTE, ONE_DAY
from upswell.settings import Settings

# Series cost a pass over all buckets, so a shard with more state than this makes them once a minute.
SMALL_STATE = 8 * 1024 * 1024
HELPING_USES = 2_000_000


class Head(msgspec.Struct):
    """Names every piece of a shard's state."""

    ring: RingState = msgspec.field(default_factory=RingState)
    seen: list[Run] = []
    registry: Registry = msgspec.field(default_factory=Registry)
    old_series: list[int] = []  # scopes whose series is older than their view

    def pieces(self) -> Iterator[Piece]:
        yield from self.ring.pieces()
        yield from (run.ids for run in self.seen)


@dataclass
class Outcome:
    head: Piece
    registry: Registry
    scopes: list[str] | None  # all of the shard's, if they changed
    views: dict[str, LiveView]
    series: dict[str, LiveSeries]
    uses: int
    repeats: int


def run_round(
    settings: Settings, round_: Round, shard: int, pieces: Pieces, last: Piece | None, packets: list[Packet]
) -> Outcome:
    head = _read_head(pieces, last) if last else Head()
    pieces.sweep([*head.pieces(), *filter(None, [last])])
    now, registry, spans = round_.now, head.registry, head.ring.spans
    ring = Ring(head.ring, pieces, Size(settings.summary_size, settings.sketch_width))
    changed = [ring.advance(now, round_.cutoff)]

    known = list(registry.last_seen)
    registry.expire(now)
    counted = repeats = 0
    for helping, first in _helpings(head, pieces, packets, settings.repeat_minutes * MINUTE):
        places = list(dict.fromkeys(place for packet in helping for place in packet.place_names))
        uses = _uses(helping, places, first, now)
        by_place = np.bincount(uses.places, uses.counted * np.diff(uses.offsets), len(places))
        counted, repeats = counted + int(by_place.sum()), repeats + int(np.count_nonzero(~first))
        # History and repeats claim no scope.
        registry.admit([places[index] for index in np.flatnonzero(by_place)], now, settings.max_scopes)
        changed.append(ring.add(uses, memberships(places, registry.owned(shard, settings.shards)), now))
        del uses  # before the next are made

    owned = registry.owned(shard, settings.shards)
    ids = np.array(list(owned.values()), np.uint64)
    everything = round_.republish or spans.get(SETTLED) != head.ring.spans[SETTLED]
    with_series = spans != head.ring.spans or sum(piece.size for piece in head.ring.pieces()) < SMALL_STATE
    old_series = np.array(head.old_series, np.uint64)
    due = everything | np.isin(ids, np.concatenate([*changed, old_series[: len(old_series) * with_series]]))
    names = [name for name, is_due in zip(owned, due.tolist(), strict=True) if is_due]
    views = live_views(ring, ids[due], now, round_.rules.blocked) if names else []
    series = list(live_series(ring, ids[due], views, now)) if names and with_series else []
    head.old_series = [] if with_series else np.union1d(old_series, ids[due]).tolist()

    pieces.save(head.pieces())
    saved = Pieces.new(np.frombuffer(msgspec.msgpack.encode(head), np.uint8))
    pieces.save([saved])
    return Outcome(
        head=saved,
        registry=registry,
        scopes=list(owned) if everything or known != list(registry.last_seen) else None,
        views=dict(zip(names, views, strict=True)),
        series=dict(zip(names, series, strict=False)),
        uses=counted,
        repeats=repeats,
    )


def _read_head(pieces: Pieces, last: Piece) -> Head:
    try:
        return msgspec.msgpack.decode(pieces.read(last).data, type=Head)
    except msgspec.DecodeError as error:
        raise StateLost(f"{last.file} can't be read: {error}") from None


def _helpings(
    head: Head, pieces: Pieces, packets: list[Packet], horizon: int
) -> Iterator[tuple[list[Packet], np.ndarray]]:
    """The packets by time, a bounded amount at once, with the marks of the posts that are no repeats."""
    if not packets:
        return
    edges = offsets_of(np.array([len(packet.ids) for packet in packets]))
    firsts = np.split(sift(head.seen, pieces, packets, horizon), edges[1:-1])
    order = sorted(range(len(packets)), key=lambda index: packets[index].first_received)
    shares = np.cumsum([len(packets[index].tags) for index in order]) // HELPING_USES
    for _, share in groupby(zip(shares, order, strict=True), itemgetter(0)):
        indexes = [index for _, index in share]
        yield [packets[index] for index in indexes], np.concatenate([firsts[index] for index in indexes])


def _uses(packets: list[Packet], places: list[Place], first: np.ndarray, now: int) -> Uses:
    """Those of the posts that are `first` and not too old for any window."""
    index = {place: number for number, place in enumerate(places)}
    # The brokers' clocks may be ahead of this one.
    times = np.minimum(np.concatenate([packet.times for packet in packets]), now)
    post_places = [
        np.array([index[name] for name in one.place_names], np.int32)[one.places] for one in packets
    ]
    words, starts = single_records(
        [(one.authors, one.traits, one.posts, one.text_offsets, one.text) for one in packets]
    )
    return Uses(
        counted=first & (times >= ONE_DAY.previous(now)[0]),
        times=times,
        places=np.concatenate(post_places),
        offsets=offsets_of(
            np.concatenate([np.bincount(one.posts, minlength=len(one.ids)) for one in packets])
        ),
        tags=np.concatenate([packet.tags for packet in packets]),
        starts=starts,
        words=words,
    )
