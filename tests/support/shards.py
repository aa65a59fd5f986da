"""The speed layer and the API's queries in one process, with a clock that the test sets.

All is the product's own code, but for Spark's shuffle and Kafka. Cassandra is a dict unless a store is given.
"""

import json
import shutil
import time
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa

from serving_layer.cache.poller import Published
from serving_layer.cache.views import Views
from serving_layer.http.parameters import Audience
from serving_layer.query.lists import merged_list
from serving_layer.query.tag_page import tag_page
from speed_layer.coordinator import Coordinator, first_progress
from speed_layer.job import Stages
from speed_layer.state.checkpoint import Checkpoint
from speed_layer.state.segments import deserialized, serialized
from upswell.core.moderation.rules import Rules
from upswell.core.windows import WINDOWS
from upswell.settings import Settings
from upswell.storage.cassandra.views import BATCH_STATE, HEARTBEAT
from upswell.storage.packing import pack, unpack

RECORDS_AT_ONCE = 100_000


class MemoryStore:
    def __init__(self):
        self.rows, self.written = {}, []

    def get(self, table, key="", part=""):
        packed = self.rows.get((table.name, key, part))
        return packed and unpack(packed, table.kind)

    def parts(self, table, key=""):
        return {at[2]: self.get(table, key, at[2]) for at in self.rows if at[:2] == (table.name, key)}

    def put(self, table, value, key="", part=""):
        self.rows[table.name, key, part] = pack(value)
        self.written.append((table.name, key))

    def put_many(self, table, values):
        for key, part, value in values:
            self.put(table, value, key, part)

    def write_as_of(self, microseconds):
        pass

    def delete(self, table, addresses):
        for key, part in addresses:
            self.rows.pop((table.name, key, part), None)


class Shards:
    def __init__(self, folder, store=None, **settings):
        self.settings, self.store = Settings(home=folder, **settings), store or MemoryStore()
        self.rules, self.now = Rules(), 0
        self.topic, self.offset = [], 0  # the record batches since the last snapshot, and the topic's end
        self.cpu = defaultdict(float)  # by stage and shard
        self.generation = Checkpoint(self.settings).start_generation()
        self._start()

    def micro_batch(self, now, events=(), *, snapshot=False, fail=False):
        """`events` are dicts, or a Series of messages. They are received now. With `fail`, it fails."""
        if not isinstance(events, pl.Series):
            events = pl.Series([json.dumps(event).encode() for event in events], dtype=pl.Binary)
        for start in range(0, len(events), RECORDS_AT_ONCE):
            values = events[start : start + RECORDS_AT_ONCE].to_arrow(compat_level=pl.CompatLevel.oldest())
            offsets, zeros = self.offset + np.arange(len(values)), np.zeros(len(values), np.int32)
            columns = {"value": values, "received": np.full(len(values), now), "partition": zeros}
            self.topic.append(pa.record_batch(columns | {"offset": offsets}))
            self.offset += len(values)
        read = self.coordinator.progress.offsets[0]
        records = [batch for batch in self.topic if batch["offset"][0].as_py() >= read]

        def run(micro_batch):
            reports = self._run(micro_batch, records)
            if fail:
                raise InterruptedError
            return reports

        self.now, marks, began = now, {0: (0, self.offset)}, time.process_time()
        spent = sum(self.cpu.values())
        self.coordinator.step(now, self.rules, marks, run, messages=bool(records), snapshot=snapshot)
        self.cpu["driver", 0] += time.process_time() - began - (sum(self.cpu.values()) - spent)
        if not self.coordinator.unsaved:
            self.topic = []
        self._views = None

    def restart(self):
        """As after a crash: the scratch state is gone, and Kafka is read again from the last snapshot."""
        shutil.rmtree(self.settings.home / "scratch", ignore_errors=True)
        self._start()

    def merged(self, window, scope="global"):
        return merged_list(self.views, scope, WINDOWS[window])

    def counts(self, window, scope="global"):
        found = self.merged(window, scope).candidates
        return dict(zip(found.names, found.low.tolist(), strict=True))

    def page(self, name, window, kind="post", **where):
        return tag_page(
            self.views, self.views.poller.published, name, Audience(**where), WINDOWS[window], kind
        )

    @property
    def heartbeat(self):
        return self.store.get(HEARTBEAT)

    @property
    def views(self):
        if self._views is None or self._views.poller.published.rules is not self.rules:
            published = Published(self.heartbeat, self.store.get(BATCH_STATE), self.rules, False, True)
            self._views = Views(SimpleNamespace(published=published, store=lambda: self.store), self.settings)
        return self._views

    def state_bytes(self):
        return sum(path.stat().st_size for path in self.settings.home.rglob("[0-9]*-*") if path.is_file())

    def _start(self):
        self._views, begin = None, lambda: first_progress(self.generation, 0, {0: 0}, [])
        self.coordinator = Coordinator(self.settings, self.store, self.generation, begin)

    def _run(self, micro_batch, records):
        stages = Stages(self.settings, micro_batch)
        stages.store, stages.scratch = lambda: self.store, lambda: self.settings.home / "scratch"
        shards = range(self.settings.shards)
        blocks = {shard: [] for shard in shards}
        for batch in records:  # as if Kafka had a partition for each shard
            size = -(-len(batch) // len(shards))
            for shard in shards:
                blocks[shard].append(batch.slice(shard * size, size))
        for stage in (stages.parse, stages.deduplicate, stages.aggregate):
            given, blocks = blocks, {shard: [] for shard in shards}
            for shard in shards:
                began = time.process_time()
                for target, block in stage(shard, given.pop(shard)):
                    blocks[target].append(
                        deserialized(serialized(block)) if isinstance(block, pa.Table) else block
                    )
                self.cpu[stage.__name__, shard] += time.process_time() - began
        return [report for reports in blocks.values() for report in reports]
