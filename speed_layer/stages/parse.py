"""Stage 1, on each input partition: Kafka's messages to packed arrays.

Spark copies a shuffled row about ten times, so the arrays go to a file and only its label is shuffled.
"""

from dataclasses import dataclass

import msgspec
import numpy as np
import polars as pl

from speed_layer.state.scopes import Place
from speed_layer.state.segments import Segment, SegmentStore
from upswell.core.events.parsing import parse_messages
from upswell.core.events.strings import as_arrow, layout
from upswell.core.moderation.rules import Rules, apply_rules
from upswell.core.scoring import signals
from upswell.core.scoring.known_authors import KnownAuthors
from upswell.core.windows import HOUR

DELETE = -1


@dataclass(frozen=True)
class ParsedBatch:
    messages: int
    first_received: int
    last_received: int
    place_names: list[Place]
    # One row per valid message.
    ids: np.ndarray
    precedence: np.ndarray  # of messages with one id the least counts: a delete, or else the first received
    times: np.ndarray
    places: np.ndarray
    authors: np.ndarray
    traits: np.ndarray
    # One row per use of a tag.
    posts: np.ndarray
    tags: np.ndarray
    text_offsets: np.ndarray
    text: np.ndarray

    def needs_batch(self, cutoff: int | None) -> bool:
        old = self.times < np.maximum(self.precedence - HOUR, cutoff or 0)
        return bool(old.any() or (self.precedence == DELETE).any())


class _Label(msgspec.Struct):
    sizes: tuple[int, int, int]
    place_names: list[Place]
    arrays: dict[str, tuple[str, Segment]]


def store_parsed(parsed: ParsedBatch, segments: SegmentStore) -> bytes:
    """Returns its label."""
    arrays = {
        name: (value.dtype.str, SegmentStore.new(np.ascontiguousarray(value)))
        for name, value in vars(parsed).items()
        if isinstance(value, np.ndarray)
    }
    segments.write([segment for _, segment in arrays.values()])
    sizes = parsed.messages, parsed.first_received, parsed.last_received
    return msgspec.msgpack.encode(_Label(sizes, parsed.place_names, arrays))


def load_parsed(label: bytes, segments: SegmentStore) -> ParsedBatch:
    found = msgspec.msgpack.decode(label, type=_Label)
    arrays = {name: segments.read(segment).view(dtype) for name, (dtype, segment) in found.arrays.items()}
    messages, first_received, last_received = found.sizes
    return ParsedBatch(messages, first_received, last_received, found.place_names, **arrays)


def parse_batch(
    values: pl.Series, received: pl.Series, rules: Rules, known: KnownAuthors | None
) -> ParsedBatch:
    messages = apply_rules(parse_messages(values, received), rules)
    posts, uses = messages.posts.with_columns(received=received), messages.uses
    rows = uses["row"]
    if not (valid := posts["reason"].is_null()).all():
        posts, rows = posts.filter(valid), (valid.cum_sum() - 1).gather(rows)
    names, places = _places(posts)
    offsets, text = layout(as_arrow(uses["spelling"]))
    precedence = pl.when(pl.col("kind") == "delete").then(DELETE).otherwise("received")
    return ParsedBatch(
        messages=len(values),
        first_received=int(received.to_numpy().min()),
        last_received=int(received.to_numpy().max()),
        place_names=names,
        ids=posts["post"].to_numpy(),
        precedence=posts.select(precedence).to_series().to_numpy(),
        times=posts["time"].to_numpy(),
        places=places,
        authors=posts.select(signals.author_hash(pl.col("author"))).to_series().to_numpy(),
        traits=signals.traits(posts, known).to_numpy(),
        posts=rows.to_numpy(),
        tags=uses["tag"].to_numpy(),
        text_offsets=offsets.astype(np.int32),
        text=text,
    )


def _places(posts: pl.DataFrame) -> tuple[list[Place], np.ndarray]:
    """The distinct places, and each post's index among them."""
    columns = posts.select("region", "lang", "kind")
    # This hash only lives for this call, so it may be Polars' own.
    places = columns.hash_rows().to_arrow().dictionary_encode()
    indexes = places.indices.to_numpy()
    examples = np.zeros(len(places.dictionary), np.int64)
    examples[indexes] = np.arange(len(indexes))
    return columns[examples].rows(), indexes
