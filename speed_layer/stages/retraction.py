"""Retractions, by incremental view maintenance: the uses that a post has now, less those that it had.

So the changes always add up to the posts that stand, whatever the order of repeats, deletes, edits, bans and
aliases. A use before batch's cutoff also has a `correction`: the same difference from batch's count.
"""

from array import array
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from speed_layer.micro_batch import MicroBatch
from speed_layer.state.checkpoint import BatchVersion
from speed_layer.state.post_log import PLACE, chunk, column
from upswell.core.events.deduplication import deduplicate, is_copy
from upswell.core.events.parsing import Messages
from upswell.core.moderation.rules import Rules, apply_rules
from upswell.core.scoring import signals

CHANGES = pa.schema(
    {
        "tag": pa.uint64(),
        "spelling": pa.string(),
        "time": pa.int64(),
        "author": pa.uint32(),
        "traits": pa.uint32(),
        "place": PLACE,
        "count": pa.int8(),
        "correction": pa.int8(),
    }
)


@dataclass(frozen=True)
class Subjects:
    """The authors and tags that some rules are about."""

    authors: np.ndarray
    tags: np.ndarray

    @classmethod
    def differing(cls, one: Rules, other: Rules) -> "Subjects":
        def aliases(rules: Rules) -> set[tuple[int, str]]:
            return {(tag, rules.alias_names[target]) for tag, target in rules.aliases.items()}

        if one is other:
            return cls(*np.empty((2, 0), np.uint64))
        authors = np.setxor1d(np.array(one.banned, np.uint64), np.array(other.banned, np.uint64))
        tags = {tag for tag, _ in aliases(one) ^ aliases(other)}
        return cls(authors, np.array(list(tags), np.uint64))

    def __bool__(self) -> bool:
        return bool(len(self.authors) or len(self.tags))

    def marks(self, messages: pa.Table) -> np.ndarray:
        """Marks the messages by one of the authors, or with one of the tags."""
        marks = among(column(messages, "author"), self.authors)
        if len(self.tags):
            tags = chunk(messages, "tags")
            marks[pc.list_parent_indices(tags).to_numpy()[among(tags.flatten().to_numpy(), self.tags)]] = True
        return marks


@dataclass(frozen=True)
class BatchCount:
    """What the published batch version has counted. With none, no use is before its cutoff."""

    cutoff: int = 0
    finished_at: int = 0
    offsets: dict[int, int] | None = None
    rules: Rules = Rules()  # noqa: RUF009

    @classmethod
    def of(cls, batch: BatchVersion | None) -> "BatchCount":
        if batch is None or (inputs := batch.inputs) is None:
            return cls()
        banned = array("Q", inputs.banned.tobytes())
        rules = Rules(banned=banned, aliases=inputs.aliases, alias_names=inputs.alias_names)
        return cls(batch.cutoff, batch.finished_at, inputs.offsets, rules)

    def has_read(self, messages: pa.Table) -> np.ndarray:
        partitions = column(messages, "partition")
        ends = [(self.offsets or {}).get(partition, 0) for partition in range(partitions.max(initial=0) + 1)]
        # A topic that was made anew uses the same offsets again.
        in_time = column(messages, "received") <= self.finished_at
        return (column(messages, "offset") < np.array(ends)[partitions]) & in_time


def changes_of_posts(
    messages: pa.Table, is_new: np.ndarray, micro_batch: MicroBatch, batch: BatchCount
) -> tuple[pa.Table, np.ndarray]:
    """Takes all messages of some posts. Returns their `CHANGES`, and marks those that decide a post."""
    order = np.lexsort([column(messages, name) for name in ("offset", "partition", "received")])
    old, read = order[~is_new[order]], batch.has_read(messages)
    # Each term is some messages, the rules to count them under, and its signs in `count` and `correction`.
    carried = int(not micro_batch.batch_is_new)  # a new version's corrections start from nothing
    terms = [(order, micro_batch.rules, 1, 1), (old, micro_batch.rules_before, -1, -carried)]
    if (column(messages, "time") < batch.cutoff).any():
        terms += [(order[read[order]], batch.rules, 0, -1), (old[read[old]], batch.rules, 0, carried)]
    uses = pl.concat(
        _standing_uses(messages, rows, rules).with_columns(
            count=pl.lit(count, pl.Int32),
            correction=(pl.col("time") < batch.cutoff).cast(pl.Int32) * correction,
        )
        for rows, rules, count, correction in terms
    )
    signs = pl.col("count", "correction")
    net = (
        uses.group_by(pl.exclude("count", "correction"))
        .agg(signs.sum())
        .filter(pl.any_horizontal(signs != 0))
    )
    columns = {name: values.to_arrow() for name, values in net.drop("post").to_dict().items()} | {
        "author": net.select(signals.author_hash(pl.col("author"))).to_series().to_arrow(),
        "place": pa.DictionaryArray.from_arrays(net["place"].to_arrow(), chunk(messages, "place").dictionary),
    }

    kinds = column(messages, "kind")[order]
    copies, decides = deduplicate(column(messages, "post")[order], kinds), np.empty(len(order), np.bool_)
    decides[order] = copies.first | copies.last_edit | (copies.deleted & ~is_copy(kinds))
    return pa.table({name: columns[name] for name in CHANGES.names}).cast(CHANGES), decides


def among(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if not len(wanted):
        return np.zeros(len(values), np.bool_)
    return pl.Series(values).is_in(pl.Series(wanted).implode()).to_numpy(writable=True)


def _standing_uses(messages: pa.Table, rows: np.ndarray, rules: Rules) -> pl.DataFrame:
    """Takes `rows` in order of receipt."""
    copies, tagged_by = (
        deduplicate(column(messages, "post")[rows], column(messages, "kind")[rows]),
        rows.copy(),
    )
    tagged_by[copies.edited] = rows[copies.edits]
    rows, tagged_by, traits = rows[copies.stands], tagged_by[copies.stands], column(messages, "traits")
    posts = pl.DataFrame(
        {
            **{name: column(messages, name)[rows] for name in ("post", "time", "author")},
            "traits": signals.edited(traits[rows], traits[tagged_by]),
            "place": chunk(messages, "place").indices.to_numpy()[rows],
        }
    )
    tags, spellings = (chunk(messages, name).take(tagged_by) for name in ("tags", "spellings"))
    owners = pc.list_parent_indices(tags).cast(pa.uint32())
    uses = pl.DataFrame({"row": owners, "tag": tags.flatten(), "spelling": spellings.flatten()})
    uses = apply_rules(Messages(posts, uses), rules).uses
    return posts[uses["row"]].hstack(uses.drop("row"))
