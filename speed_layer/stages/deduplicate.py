"""Stage 2, on the owner of each post id: deduplicates, and routes signed uses to the shards of their tags.

Nearly every message is the only one of its post, and its uses simply count. The others are joined with their
post's earlier messages in the post log, and `retraction` works out what has changed.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from speed_layer.micro_batch import LogReport, MicroBatch
from speed_layer.stages.parse import rows_by_shard
from speed_layer.stages.retraction import CHANGES, BatchCount, Subjects, among, changes_of_posts
from speed_layer.state.post_log import LogManifest, PostLog, chunk, column, joined, with_own_places
from speed_layer.state.scopes import Traffic
from speed_layer.state.segments import SegmentStore
from upswell.core.events.deduplication import is_copy
from upswell.core.events.parsing import EDIT
from upswell.core.live_pages import shard_of
from upswell.core.moderation.rules import Rules
from upswell.core.windows import HOUR, MINUTE, ONE_DAY, ONE_HOUR
from upswell.settings import Settings

CHUNK_POSTS = 65_536  # whose columns stay in the processor's cache
# The kind of a repeat in the log. Without it, one would seem to count once its first copy has expired.
REPEAT = 255


def deduplicate(
    settings: Settings, micro_batch: MicroBatch, shard: int, segments: SegmentStore, blocks: list[pa.Table]
) -> Iterator[tuple[int, pa.Table | Traffic | LogReport]]:
    last = micro_batch.logs[shard] if micro_batch.logs else None
    manifest = segments.manifest(last, LogManifest) if last else LogManifest()
    segments.sweep([*manifest.segments(), *filter(None, [last])], stored=micro_batch.sweep)
    if micro_batch.restored:
        segments.verify(manifest.segments())
    log, batch = PostLog(manifest, segments), BatchCount.of(micro_batch.batch)
    new, router = joined(blocks), _Router(settings.shards, ONE_DAY.previous(micro_batch.now)[0])
    blocks.clear()

    ids, kinds = np.sort(column(new, "post")), column(new, "kind").copy()
    recounted = _recounted(log, micro_batch, batch)
    history = log.look_up(np.union1d(ids, recounted) if len(recounted) else ids)
    contested = among(column(new, "post"), np.append(column(history, "post"), ids[1:][ids[1:] == ids[:-1]]))
    contested |= ~is_copy(kinds)
    for rules in (micro_batch.rules, batch.rules):
        contested |= Subjects.differing(rules, Rules()).marks(new)
    for start in range(0, len(new), CHUNK_POSTS):
        yield from router.first_copies(new.slice(start, CHUNK_POSTS), ~contested[start:][:CHUNK_POSTS], batch)

    rows, kept = np.flatnonzero(contested), history.slice(0, 0)
    if len(rows) or len(history):
        messages = joined([with_own_places(new.take(rows)), history])
        changes, decides = changes_of_posts(
            messages, np.arange(len(messages)) < len(rows), micro_batch, batch
        )
        yield from router.changes(changes)
        kinds[rows[is_copy(kinds[rows]) & ~decides[: len(rows)]]] = REPEAT
        # A post's deciding messages are logged again with its latest one, so that they expire together.
        active = among(column(history, "post"), column(new, "post")[rows[kinds[rows] != REPEAT]])
        kept = history.filter(active & decides[len(rows) :])
    yield from router.traffic()

    logged = new.set_column(new.schema.get_field_index("kind"), "kind", pa.array(kinds))
    log.append([_without_erased_edits(logged, history, micro_batch.rules), kept])
    horizon = max(settings.repeat_minutes * MINUTE, ONE_HOUR.length) + 2 * MINUTE
    log.expire(micro_batch.read_until - horizon, ONE_DAY.previous(micro_batch.read_until)[0] - HOUR)
    received = column(new, "received")
    unsettled = ~is_copy(column(new, "kind")) | (
        column(new, "time") < np.maximum(received - HOUR, batch.cutoff)
    )
    report = LogReport(
        shard=shard,
        manifest=segments.commit(manifest, manifest.segments(), [], micro_batch.snapshot),
        uses=router.uses,
        repeats=int(np.count_nonzero(kinds == REPEAT)),
        unsettled_at=int(received[unsettled].max(initial=0)),
        forgotten_until=manifest.forgotten_until,
        forgotten_offsets=manifest.forgotten_offsets,
    )
    yield shard, report


def _without_erased_edits(new: pa.Table, history: pa.Table, rules: Rules) -> pa.Table:
    """An edit need not name its author, so one from before an erasure is logged only with its post."""
    doubted = (column(new, "kind") == EDIT) & (column(new, "received") <= rules.erased.last_at)
    if not doubted.any():
        return new
    posts = np.concatenate([column(one, "post")[is_copy(column(one, "kind"))] for one in (new, history)])
    return new.filter(~doubted | among(column(new, "post"), posts))


def _recounted(log: PostLog, micro_batch: MicroBatch, batch: BatchCount) -> np.ndarray:
    """The ids of the logged posts that new rules, or a new batch version, may count in another way."""
    scans = [Subjects.differing(micro_batch.rules, micro_batch.rules_before)]
    corrected = micro_batch.batch_is_new and batch.cutoff > 0
    if corrected:
        scans.append(Subjects.differing(micro_batch.rules, batch.rules))
    found = [ids for subjects in filter(None, scans) for ids in log.ids_where(subjects.marks)]
    if corrected:
        found += log.ids_where(partial(_unread_by, batch))
    return np.unique(np.concatenate([np.empty(0, np.uint64), *found]))


def _unread_by(batch: BatchCount, messages: pa.Table) -> np.ndarray:
    """Marks the messages that batch lacks, and that can concern a post before its cutoff."""
    concerns = (column(messages, "time") < batch.cutoff) | ~is_copy(column(messages, "kind"))
    return concerns & ~batch.has_read(messages)


class _Router:
    """Splits changes by the shard of their tag, and adds up each place's traffic."""

    def __init__(self, shards: int, oldest: int) -> None:
        self._shards, self._oldest = shards, oldest
        self._traffic: list[pl.DataFrame] = []
        self.uses = 0

    def first_copies(
        self, messages: pa.Table, marks: np.ndarray, batch: BatchCount
    ) -> Iterator[tuple[int, pa.Table]]:
        """The uses of the marked messages, which no rule and no other message concerns."""
        tags, places, times = chunk(messages, "tags"), chunk(messages, "place"), column(messages, "time")
        posts = pc.list_parent_indices(tags).to_numpy()
        hashes, spellings = tags.flatten().to_numpy(), chunk(messages, "spellings").flatten()
        counted = (marks & (times >= self._oldest))[posts]
        by_post = {
            "time": times,
            "author": (column(messages, "author") >> np.uint64(32)).astype(np.uint32),
            "traits": column(messages, "traits"),
            "place": places.indices.to_numpy(),
            "count": np.ones(len(times), np.int8),
            "correction": ((times < batch.cutoff) & ~batch.has_read(messages)).view(np.int8),
        }
        self._note(places.dictionary, by_post["place"][posts[counted]])
        self.uses += int(np.count_nonzero(counted))
        owners = np.where(counted, shard_of(hashes, self._shards), self._shards)
        for shard, rows in rows_by_shard(owners, self._shards):
            own = posts[rows]
            columns = {name: values[own] for name, values in by_post.items()}
            columns["place"] = pa.DictionaryArray.from_arrays(columns["place"], places.dictionary, safe=False)
            yield shard, pa.table({"tag": hashes[rows], "spelling": spellings.take(rows), **columns}, CHANGES)

    def changes(self, changes: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        counted, places = column(changes, "time") >= self._oldest, chunk(changes, "place")
        added = counted & (column(changes, "count") > 0)
        self._note(
            places.dictionary,
            places.indices.to_numpy()[added | (counted & (column(changes, "correction") > 0))],
        )
        self.uses += int(np.count_nonzero(added))
        owners = np.where(counted, shard_of(column(changes, "tag"), self._shards), self._shards)
        return ((shard, changes.take(rows)) for shard, rows in rows_by_shard(owners, self._shards))

    def traffic(self) -> Iterator[tuple[int, Traffic]]:
        """The same for every shard."""
        if self._traffic:
            sums = pl.concat(self._traffic).group_by("place").sum().filter(pl.col("uses") > 0)
            traffic = Traffic(sums["place"].to_list(), sums["uses"].to_numpy())
            yield from ((shard, traffic) for shard in range(self._shards))

    def _note(self, places: pa.Array, used: np.ndarray) -> None:
        self._traffic.append(
            pl.DataFrame({"place": places, "uses": np.bincount(used, minlength=len(places))})
        )
