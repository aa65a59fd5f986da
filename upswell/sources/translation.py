"""Message translator: the source topic's records become events, in columns and in order.

A tombstone deletes its key's post. A record that can't be mapped becomes a dead letter, which names its
reason and its offset and holds none of its bytes, as those may be private.
"""

from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import polars as pl
from confluent_kafka import Message

from upswell.core.events.decoding import Faults
from upswell.core.events.limits import MAX_EVENT_BYTES
from upswell.core.events.tags import CONTROL
from upswell.formats.mapping.edits import LatestEdits
from upswell.formats.mapping.paths import find, parse_path
from upswell.formats.mapping.records import IS_DELETE, IS_EDIT, encode_events, to_events, user_mapping
from upswell.settings import Settings

MAX_RECORD_BYTES = 16 << 20
JSON_HEADER = 5
# Debezium's stand-in for a long value that an update left as it was.
UNCHANGED = "__debezium_unavailable_value"


class Translator:
    def __init__(self, settings: Settings) -> None:
        self.mapping = user_mapping(settings.source_fields, settings.source_rules)
        self._topic, self._edits = settings.source_topic, LatestEdits()
        self._key_path = parse_path(settings.source_key) if settings.source_key else None
        self._has_edits = "kind" in settings.source_fields or "edit" in settings.source_rules
        self._registry = None
        if settings.source_format != "json":
            from upswell.sources.registry import Registry  # needs an extra

            self._registry = Registry(settings)

    def as_json(self, values: list[bytes | None], faults: Faults) -> pl.Series:
        texts = pl.Series(values, dtype=pl.Binary)
        if self._registry:
            return self._registry.decode(texts, faults)
        # JSON needs no schema, so a registry's header is just cut off.
        if len(framed := texts.bin.starts_with(b"\0").arg_true()):
            texts = texts.scatter(framed, texts.gather(framed).bin.slice(JSON_HEADER))
        return texts

    def events(self, messages: list[Message]) -> pl.DataFrame:
        """The fields of events, the `row` of each one's message, and any `reason` to set it aside."""
        values, faults = list(map(Message.value, messages)), Faults(len(messages))
        texts = self.as_json(values, faults)
        tombstones = texts.is_null() & ~pl.Series(faults.found)
        records = self.mapping.read(texts.fill_null(b"{}"), MAX_RECORD_BYTES).with_row_index("row")
        if faults.found.any() or tombstones.any():
            records = records.with_columns(
                reason=faults.reasons.fill_null(records["reason"]),
                kind=pl.when(tombstones).then(pl.lit("delete")).otherwise("kind"),
                skip=pl.col("skip") & ~tombstones,
            )
        records = self._with_ids_from_keys(records, messages)
        if not self._has_edits and not records["public"].all():  # it may be a public post's later state
            withdrawn = ~pl.col("public") & pl.col("postId").is_not_null()
            records = records.with_columns(kind=pl.when(withdrawn).then(pl.lit("delete")).otherwise("kind"))
        events = self._with_times(to_events(records, self.mapping), messages)
        if events["text"].null_count() < len(events):  # the text counts only where no tags are listed
            events = events.with_columns(text=pl.when(pl.col("hashtags").list.len() == 0).then("text"))
        return self._with_last_edits(events, messages)

    def encoded(self, events: pl.DataFrame, messages: list[Message]) -> tuple[list[bytes], list[str | None]]:
        """Messages for Upswell's topic, and their keys."""
        values, keys = encode_events(events), events["postId"].to_list()
        reasons = events["reason"]
        if max(map(len, values), default=0) > MAX_EVENT_BYTES:
            large = [row for row, value in enumerate(values) if len(value) > MAX_EVENT_BYTES]
            reasons = reasons.clone().scatter(large, f"event: larger than {MAX_EVENT_BYTES:,} bytes")
        for row in reasons.is_not_null().arg_true():
            message = messages[events["row"][row]]
            place = {"topic": self._topic, "partition": message.partition(), "offset": message.offset()}
            values[row], keys[row] = msgspec.json.encode({"deadLetter": reasons[row]} | place), None
        return values, keys

    def _with_ids_from_keys(self, records: pl.DataFrame, messages: list[Message]) -> pl.DataFrame:
        if not records["postId"].has_nulls():
            return records
        rows = records.filter(IS_DELETE, pl.col("postId").is_null(), pl.col("reason").is_null())["row"]
        if not len(rows):
            return records
        keys = [messages[row].key() for row in rows]
        framed = self.as_json([key if key and key[0] < 2 else None for key in keys], Faults(len(keys)))
        texts = [
            (decoded or key or b"").decode(errors="replace")
            for decoded, key in zip(framed, keys, strict=True)
        ]
        if self._key_path:
            ids = find(pl.Series(texts), [self._key_path])[self._key_path].first()
        else:
            ids = pl.Series([_only_value(text) for text in texts], dtype=pl.String)
        reason = "postId: a delete's key holds no id; name its path in source_key"
        return records.with_columns(
            records["postId"].scatter(rows, ids),
            records["reason"].scatter(rows.filter(ids.is_null()), reason),
        )

    def _with_times(self, events: pl.DataFrame, messages: list[Message]) -> pl.DataFrame:
        """A post with no time has its record's, so that a backlog isn't dated now."""
        if not events["timestamp"].has_nulls():
            return events
        rows = events.select(pl.col("timestamp").is_null() & ~IS_DELETE & ~IS_EDIT).to_series().arg_true()
        times = pl.Series(
            [messages[row].timestamp()[1] for row in events["row"].gather(rows)], dtype=pl.Int64
        )
        known = times > 0
        return events.with_columns(
            events["timestamp"].scatter(rows.filter(known), times.filter(known).cast(pl.String))
        )

    def _with_last_edits(self, events: pl.DataFrame, messages: list[Message]) -> pl.DataFrame:
        """Keeps only the newest edit of each post, so that a batch sent again revives no older one."""
        if not events["kind"].eq_missing("edit").any():
            return events
        edits = events.with_row_index().filter(IS_EDIT, pl.col("reason").is_null())
        last: dict[str, int] = {}
        for index, row, post, text, tags in edits.select("index", "row", "postId", "text", "hashtags").rows():
            message = messages[row]
            changed = text != UNCHANGED and tags != [UNCHANGED]
            if changed and self._edits.admit(post, message.timestamp()[1], message.partition()):
                last[post] = index
        kept = np.ones(len(events), bool)
        kept[edits["index"].to_numpy()] = False
        kept[list(last.values())] = True
        return events.filter(kept)


def _only_value(key: str) -> str | None:
    """Of `7`, `"7"`, `{"id": 7}` and Kafka Connect's `{"schema": …, "payload": {"id": 7}}`."""
    value: Any = key
    if key.startswith(("{", '"')):
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(key)
    if isinstance(value, dict) and value.keys() == {"schema", "payload"}:
        value = value["payload"]
    while isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    is_id = (
        isinstance(value, str | int)
        and value != ""
        and not CONTROL.search(str(value))
        and "\ufffd" not in key
    )
    return str(value) if is_id else None
