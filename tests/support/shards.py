"""The speed layer's own code in one process, with a clock that the test sets."""

import json

import polars as pl
from pyarrow import fs

from serving_layer.merge import merge_views
from speed_layer.packets import load_packet, make_packet, store_packet
from speed_layer.pieces import Pieces
from speed_layer.rounds import Round
from speed_layer.shard import run_round
from upswell.core.moderation import Rules
from upswell.core.views import Heartbeat
from upswell.core.windows import WINDOWS
from upswell.settings import Settings


class Shards:
    def __init__(self, folder, **settings):
        self.settings = Settings(home=folder, **settings)
        self.rules, self.cutoff = Rules(), None
        self.views, self.series, self.heads, self.written = {}, {}, [], set()
        self.now = self.sequence = 0

    def round(self, now, events=(), *, commit=True):
        """`events` are dicts, or a Series of messages. They are received now."""
        if not isinstance(events, pl.Series):
            events = pl.Series([json.dumps(event).encode() for event in events], dtype=pl.Binary)
        parts = [events[start : start + 100_000] for start in range(0, len(events), 100_000)]
        packets = [
            make_packet(part, pl.repeat(now, len(part), dtype=pl.Int64, eager=True), self.rules, None)
            for part in parts
        ]
        folder = Pieces(fs.LocalFileSystem(), f"{self.settings.home}/packets", self.sequence + 1)
        folder.sweep([])
        packets = [load_packet(store_packet(packet, folder), folder) for packet in packets]
        round_ = Round("test", self.sequence + 1, now, self.cutoff, 0, self.rules, False, self.heads)
        outcomes = []
        for shard in range(self.settings.shards):
            pieces = Pieces(fs.LocalFileSystem(), f"{self.settings.home}/{shard}", round_.sequence)
            last = self.heads[shard] if self.heads else None
            outcomes.append(run_round(self.settings, round_, shard, pieces, last, packets))
            self.views |= outcomes[-1].views
            self.series |= outcomes[-1].series
        self.written = {name for outcome in outcomes for name in outcome.views}
        self.registry = outcomes[0].registry
        if commit:
            self.now, self.sequence, self.heads = now, round_.sequence, [outcome.head for outcome in outcomes]

    def merged(self, window, scope="global", state=None, hours=None):
        beat = Heartbeat("test", self.sequence, self.now, self.now, self.cutoff)
        return merge_views(WINDOWS[window], beat, self.views.get(scope), state, hours)

    def counts(self, window, scope="global"):
        found = self.merged(window, scope).candidates
        return dict(zip(found.names, found.low.tolist(), strict=True))

    def state_bytes(self):
        return sum(path.stat().st_size for path in self.settings.home.glob("[0-9]*/*"))
