"""The post log: one shard's recent messages, as runs of an LSM tree with an index by post id.

It holds every message of the last hour, and older ones while they fit in `SPARE_BYTES`. Small runs are
merged by size-tiered compaction. A run of `FINAL_BYTES` goes to the data store, and is never written again.
"""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from speed_layer.state.segments import Segment, SegmentStore, new_segment
from upswell.core.sketches.sorted_runs import find_in_run

FINAL_BYTES = 16 << 20
SPARE_BYTES = 128 << 20
GROWTH = 3  # a run is at least this many times the size of the later ones that it is not merged with
PLACE = pa.dictionary(pa.int32(), pa.string())
MESSAGES = pa.schema(
    {
        "post": pa.uint64(),
        "kind": pa.uint8(),
        "received": pa.int64(),
        "partition": pa.int32(),
        "offset": pa.int64(),
        "time": pa.int64(),
        "author": pa.uint64(),
        "traits": pa.uint32(),
        "place": PLACE,
        "tags": pa.list_(pa.uint64()),
        "spellings": pa.list_(pa.string()),
    }
)


class Run(msgspec.Struct):
    ids: Segment  # ascending
    rows: Segment  # each id's row in `messages`
    messages: Segment
    last_received: int
    ends: dict[int, int]  # by partition, past its last offset


class LogManifest(msgspec.Struct):
    runs: list[Run] = []
    forgotten_until: int = 0  # the `last_received` of the runs that were dropped, and their `ends`
    forgotten_offsets: dict[int, int] = {}

    def segments(self) -> list[Segment]:
        return [segment for run in self.runs for segment in (run.ids, run.rows, run.messages)]


class PostLog:
    def __init__(self, manifest: LogManifest, segments: SegmentStore) -> None:
        self.manifest, self._segments = manifest, segments

    def look_up(self, ids: np.ndarray) -> pa.Table:
        """All messages with one of these ascending ids."""
        found = []
        for run in self.manifest.runs if len(ids) else ():
            places = find_in_run(ids, self._segments.array(run.ids, np.uint64))
            if len(places):
                rows = np.sort(self._segments.array(run.rows, np.uint32)[places])
                found.append(with_own_places(self._segments.table(run.messages).take(rows)))
                self._segments.release(run.messages)
        return joined(found)

    def ids_where(self, marks: Callable[[pa.Table], np.ndarray]) -> Iterator[np.ndarray]:
        """A scan of the whole log."""
        for run in self.manifest.runs:
            messages = self._segments.table(run.messages)
            yield column(messages, "post")[marks(messages)]
            self._segments.release(run.messages)

    def append(self, tables: list[pa.Table]) -> None:
        runs, tables = self.manifest.runs, [table for table in tables if len(table)]
        if not tables:
            return
        while runs and runs[-1].messages.size < min(FINAL_BYTES, GROWTH * sum(one.nbytes for one in tables)):
            tables.insert(0, self._segments.table(runs.pop().messages))
        messages = joined(tables)
        ids, order = column(messages, "post"), column(messages, "post").argsort()
        lasts = messages.group_by("partition", use_threads=False).aggregate([("offset", "max")]).to_pylist()
        run = Run(
            *(new_segment(ids[order]), new_segment(order.astype(np.uint32)), new_segment(messages)),
            last_received=int(column(messages, "received").max()),
            ends={last["partition"]: last["offset_max"] + 1 for last in lasts},
        )
        runs.append(run)
        if run.messages.size >= FINAL_BYTES:
            self._segments.save([run.ids, run.rows, run.messages], stored=True)

    def expire(self, needed_from: int, useful_from: int) -> None:
        """Drops the oldest runs: those before `useful_from`, and before `needed_from` those without room."""
        log = self.manifest
        size = sum(run.messages.size for run in log.runs)
        while log.runs and log.runs[0].last_received < (needed_from if size > SPARE_BYTES else useful_from):
            run = log.runs.pop(0)
            size -= run.messages.size
            log.forgotten_until = max(log.forgotten_until, run.last_received)
            log.forgotten_offsets = log.forgotten_offsets | run.ends


def joined(tables: list[pa.Table]) -> pa.Table:
    """In one chunk, with one dictionary of places."""
    return pa.concat_tables(tables or [MESSAGES.empty_table()]).combine_chunks()


def with_own_places(messages: pa.Table) -> pa.Table:
    """Leaves out of the dictionary the places that no row has."""
    places = pc.dictionary_encode(messages["place"].cast(pa.string()))
    return messages.set_column(messages.schema.get_field_index("place"), "place", places)


def chunk(table: pa.Table, name: str) -> pa.Array:
    values = table[name]
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def column(table: pa.Table, name: str) -> np.ndarray:
    return chunk(table, name).to_numpy()
