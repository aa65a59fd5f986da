"""The speed layer's own code in one process, with a clock that the test sets."""

import json

import polars as pl
from pyarrow import fs

from serving_layer.query.merge import merge_views
from speed_layer.micro_batch import MicroBatch
from speed_layer.stages.aggregate import aggregate
from speed_layer.stages.parse import load_parsed, parse_batch, store_parsed
from speed_layer.state.segments import SegmentStore
from upswell.core.moderation.rules import Rules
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
        batches = [
            parse_batch(part, pl.repeat(now, len(part), dtype=pl.Int64, eager=True), self.rules, None)
            for part in parts
        ]
        folder = SegmentStore(fs.LocalFileSystem(), f"{self.settings.home}/packets", self.sequence + 1)
        folder.sweep([])
        batches = [load_parsed(store_parsed(parsed, folder), folder) for parsed in batches]
        micro_batch = MicroBatch(
            "test", self.sequence + 1, now, self.cutoff, 0, self.rules, False, self.heads
        )
        outcomes = []
        for shard in range(self.settings.shards):
            segments = SegmentStore(
                fs.LocalFileSystem(), f"{self.settings.home}/{shard}", micro_batch.sequence
            )
            last = self.heads[shard] if self.heads else None
            outcomes.append(aggregate(self.settings, micro_batch, shard, segments, last, batches))
            self.views |= outcomes[-1].views
            self.series |= outcomes[-1].series
        self.written = {name for outcome in outcomes for name in outcome.views}
        self.registry = outcomes[0].registry
        if commit:
            self.now, self.sequence, self.heads = (
                now,
                micro_batch.sequence,
                [outcome.manifest for outcome in outcomes],
            )

    def merged(self, window, scope="global", state=None, hours=None):
        beat = Heartbeat("test", self.sequence, self.now, self.now, self.cutoff)
        return merge_views(WINDOWS[window], beat, self.views.get(scope), state, hours)

    def counts(self, window, scope="global"):
        found = self.merged(window, scope).candidates
        return dict(zip(found.names, found.low.tolist(), strict=True))

    def state_bytes(self):
        return sum(path.stat().st_size for path in self.settings.home.glob("[0-9]*/*"))
