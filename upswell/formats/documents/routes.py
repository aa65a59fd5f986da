"""Chooses, by a sample of a JSON file's first records, the one way in which all of them are read.

They are a platform's records, events as they stand, flat objects with other keys, or wrappers of those.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from upswell.core.errors import UpswellError
from upswell.core.events.decoding import FIELDS, Faults, decode_messages, message_texts
from upswell.core.events.strings import as_arrow
from upswell.core.events.times import parse_times
from upswell.formats.cells.tags import tag_items, tag_lists
from upswell.formats.cells.text import are_html
from upswell.formats.documents.records import Records
from upswell.formats.files import MAX_LINE_BYTES
from upswell.formats.mapping.paths import Found, Path, find, in_row_order, json_objects, parse_path
from upswell.formats.mapping.records import Mapping, to_events, user_mapping
from upswell.formats.platforms.conversion import decoded, platform_rows
from upswell.formats.platforms.history import History
from upswell.formats.platforms.recognition import EVENT, records_in, shape_of
from upswell.formats.rows import PendingRows, ReadOptions, Rows, rows_of
from upswell.formats.tables.columns import match_columns
from upswell.formats.tables.table import Table

SAMPLE = 200
MAX_DEPTH = 6
Route = Callable[[pl.Series, np.ndarray], PendingRows]


@dataclass(frozen=True)
class JsonFile:
    name: str
    unit: str
    options: ReadOptions
    history: History
    prepare: Callable[[dict], dict] | None = None
    """Completes each record of an archive."""

    def read(self, records: Iterator[Records]) -> Iterator[PendingRows]:
        route = None
        for texts, places in records:
            route = route or self._choose_route(texts)
            yield route(texts, places) if route else partial(_events, texts, places, self.unit)

    def _choose_route(self, texts: pl.Series) -> Route | None:
        """None if the sample has no object to go by."""
        options = self.options
        if options.mapping:
            mapping = user_mapping(*options.mapping)
            return lambda texts, places: partial(self._mapped, mapping, texts, places)
        spread = texts.gather_every(len(texts) // SAMPLE + 1)
        sample = [
            decoded(text) for text in (spread.append(texts.head(20)) if len(spread) < len(texts) else texts)
        ]
        if self.prepare or any(map(_holds_platform_records, sample)):
            return self._platform_records
        keys = {path: None for record in sample for path in value_paths(record)}
        paths: dict[str, Path] = {".".join(path): path for path in keys if len(path) <= 2}
        columns = match_columns(list(paths), options.columns)
        chosen = _chosen_paths(options, texts.head(10 * SAMPLE), columns)
        wrapper, members = next((one for one in map(_wrapped, sample) if one[1]), ("", []))
        # Without an id or a time beside it, a list on the way to the text holds posts, not one post's parts.
        inside = {field for field in chosen if options.columns[field].startswith(wrapper)}
        beside = (columns.keys() | chosen.keys()) - inside
        marks = {"hashtags", "text", "kind"} | ({"postId", "timestamp"} if inside else set())
        if members and not beside & marks:
            named = {field: name.removeprefix(wrapper) for field, name in options.columns.items()}
            unwrapped = replace(self, options=replace(options, columns=named))
            inner = unwrapped._choose_route(_unwrapped(texts, np.arange(len(texts)))[0])
            return inner and (lambda texts, places: inner(*_unwrapped(texts, places)))
        if not keys:
            return None
        plain = ReadOptions(encoding=options.encoding, default_time=options.default_time)
        if options == plain and _are_events(sample, columns):
            return lambda texts, places: partial(_events, texts, places, self.unit)
        paths |= {options.columns[field]: path for field, path in chosen.items()}
        table = Table(self.name, list(paths), options)
        # A visibility at any depth on the way to the text or the tags is heeded unasked.
        holders = [paths[table.columns[field]] for field in ("text", "hashtags") if field in table.columns]
        for path in holders:
            for near in ((*path[:length], "visibility") for length in range(len(path))):
                if "visibility" not in table.columns | options.columns and near in keys:
                    table.columns["visibility"] = ".".join(map(str, near))
                    paths[table.columns["visibility"]] = near
        # A field that the sample lacks may still come later, under its own name.
        for field in (
            FIELDS.keys() - table.columns.keys() - options.columns.keys() - paths.keys() - {"timestamp"}
        ):
            table.columns[field], paths[field] = field, (field,)
        read = {name: paths[name] for name in (*table.columns.values(), *table.more_tags)}
        return partial(self._flat_objects, table, read)

    def _platform_records(self, texts: pl.Series, places: np.ndarray) -> PendingRows:
        return partial(platform_rows, self.options, self.history, self.prepare, self.unit, texts, places)

    def _mapped(self, mapping: Mapping, texts: pl.Series, places: np.ndarray) -> Rows:
        records = mapping.read(texts, MAX_LINE_BYTES, self.options.tag_separator).with_row_index("row")
        events = to_events(records if self.options.reposts else records.filter(~pl.col("repost")), mapping)
        rows = rows_of(events, places[events["row"].to_numpy()], self.unit)
        skipped = len(texts) - events["row"].n_unique()
        return replace(rows, skipped=skipped, form="records of your own", sources=mapping.described())

    def _flat_objects(
        self, table: Table, paths: dict[str, Path], texts: pl.Series, places: np.ndarray
    ) -> PendingRows:
        faults = Faults(len(texts))
        objects = json_objects(texts, faults, MAX_LINE_BYTES)
        found = find(objects, set(paths.values()), faults)
        cells = {name: found[path].first() for name, path in paths.items()}
        if (name := table.columns.get("hashtags")) and len(found[paths[name]].rows):
            cells[name] = self._listed_tags(found[paths[name]])
        # The whole object goes along, for a missing id to be made from.
        return table.pending(pl.DataFrame(cells | {"{}": objects}), places, self.unit, faults.reasons)

    def _listed_tags(self, tags: Found) -> pl.Series:
        parts = tag_items(tags.plain, tags.rows, tags.items, self.options.tag_separator)
        return tag_lists(*in_row_order(parts), len(tags.plain))


def _holds_platform_records(value: Any) -> bool:
    """An object with a text or tags of its own is the post, whatever else it may carry along."""
    if isinstance(value, dict) and not shape_of(value):
        own = match_columns([key for key, inner in value.items() if isinstance(inner, str)], {})
        if own.keys() & {"hashtags", "text"} and own.keys() & {"postId", "timestamp"}:
            return False
    with suppress(KeyError, TypeError, AttributeError, ValueError, RecursionError):
        return next((platform is not EVENT for platform, _ in records_in(value)), False)
    return False


def _chosen_paths(options: ReadOptions, texts: pl.Series, matched: dict[str, str]) -> dict[str, Path]:
    """The user's choices that are no plain key, but a path that leads to a value in some of these records."""
    paths = {}
    for field, name in options.columns.items():
        with suppress(UpswellError):
            if name and field not in matched:
                paths[field] = parse_path(name)
    if not paths:
        return {}
    found = find(json_objects(texts, Faults(len(texts)), MAX_LINE_BYTES), set(paths.values()))
    return {field: path for field, path in paths.items() if len(found[path].every()[0])}


def _are_events(sample: list, columns: dict[str, str]) -> bool:
    """Whether the sample is in the event shape as it stands, so that it needs no rewriting."""
    objects = [record for record in sample if isinstance(record, dict)]
    if "postId" in columns and columns["postId"] == "postId":
        # Beside a postId, other keys are the caller's own, unless they stand in for a main field.
        own = (
            ("timestamp", "userId")
            if columns.get("hashtags") == "hashtags"
            else ("timestamp", "userId", "hashtags", "text")
        )
        columns = {field: columns[field] for field in own if field in columns}
    elif not columns.keys() & {"hashtags", "text"} or "visibility" in columns:
        return False
    if any(field != name for field, name in columns.items()):
        return False

    def written(field: str) -> pl.Series:
        return pl.Series([ascii(one[field]).strip("'") for one in objects if one.get(field)], dtype=pl.String)

    cells = sum(isinstance(record.get("hashtags"), str) for record in objects)
    stamps = written("timestamp")
    if len(texts := written("text")) and are_html(texts).any():
        return False
    return 2 * cells < len(objects) and 2 * parse_times(as_arrow(stamps)).null_count() <= len(stamps)


def value_paths(record: Any, before: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Of every value that is neither null nor an object."""
    for key, value in record.items() if isinstance(record, dict) and len(before) < MAX_DEPTH else ():
        if isinstance(value, dict):
            yield from value_paths(value, (*before, key))
        elif value is not None:
            yield (*before, key)


def _wrapped(record: Any, before: str = "") -> tuple[str, list]:
    """The path and the objects of the list in a wrapper such as {"result": {"posts": [...]}}."""
    if isinstance(record, list) and record and isinstance(record[0], dict):
        return before, record
    if not isinstance(record, dict) or before.count(".") >= MAX_DEPTH:
        return "", []
    found = (_wrapped(value, f"{before}{key}.") for key, value in record.items())
    return min((one for one in found if one[1]), key=lambda one: one[0].count("."), default=("", []))


def _unwrapped(texts: pl.Series, places: np.ndarray) -> Records:
    members = [[json.dumps(one).encode() for one in _wrapped(decoded(text))[1]] or [text] for text in texts]
    flat = pl.Series([one for some in members for one in some], dtype=pl.Binary)
    return flat, np.repeat(places, list(map(len, members)))


def _events(texts: pl.Series, places: np.ndarray, unit: str) -> Rows:
    return Rows(decode_messages(texts), places, unit, partial(_contents, texts), texts)


def _contents(texts: pl.Series) -> pl.Series:
    return message_texts(texts, Faults(len(texts)), MAX_LINE_BYTES).str.strip_chars()
