"""JSON, in lines or as one document: events, flat objects with other keys, or a platform's records."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from tempfile import NamedTemporaryFile
from typing import Any

import duckdb
import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.events.decoding import FIELDS, NOT_AN_OBJECT, Faults, decode_messages, message_texts, query
from upswell.core.events.strings import as_arrow
from upswell.core.events.times import parse_times
from upswell.formats.columns import match_columns
from upswell.formats.platforms import converter_for, events_of
from upswell.formats.rows import PendingRows, ReadOptions, Rows, Unreadable
from upswell.formats.sources import MAX_LINE_BYTES, whole_lines
from upswell.formats.tables import Table

SAMPLE = 200
BATCH_ITEMS = 20_480
# The texts of some records, and where each is in its file.
Records = tuple[pl.Series, np.ndarray]
Route = Callable[[pl.Series, np.ndarray], PendingRows]


def decoded(text: bytes) -> Any:
    """None for what is not JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(text.decode("utf-8-sig", "replace"))
    return None


def json_lines(blocks: Iterator[bytes]) -> Iterator[Records]:
    first = 1
    for block in whole_lines(blocks):
        data = np.frombuffer(block, np.uint8)
        offsets = np.concatenate([[0], np.flatnonzero(data == ord("\n")) + 1])
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block)]
        lines = pl.Series(pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers))
        filled = np.ones(len(lines), bool)
        if len(odd := np.flatnonzero(data[offsets[:-1]] != ord("{"))):
            filled[odd] = [bool(line.strip(b" \t\r\n\x1a")) for line in lines.gather(odd)]
            lines = lines.filter(filled)
        yield lines, np.flatnonzero(filled) + first
        first += len(filled)


def json_items(blocks: Iterator[bytes], is_array: bool) -> Iterator[Records]:
    """The elements of an array of any size, or objects that are spread over lines."""
    with NamedTemporaryFile(prefix="upswell-") as copy, duckdb.connect(config={"threads": 1}) as database:
        copy.writelines(blocks)
        copy.flush()
        first = 1
        try:
            items = database.sql(
                "SELECT encode(json) FROM read_json_objects(?, format = ?, maximum_object_size = ?)",
                params=[copy.name, "array" if is_array else "unstructured", MAX_LINE_BYTES],
            )
            for batch in items.to_arrow_reader(BATCH_ITEMS):
                yield pl.Series(batch.column(0)), np.arange(first, first + len(batch))
                first += len(batch)
        except (duckdb.Error, OSError) as error:
            cause = str(error).replace(f' in file "{copy.name}"', "").partition("Error: ")[2]
            raise Unreadable(f"not valid JSON. {cause.splitlines()[0] if cause else error}") from None


def read_json(
    source: str, records: Iterator[Records], unit: str, options: ReadOptions
) -> Iterator[PendingRows]:
    route = None
    for texts, places in records:
        route = route or _choose_route(source, texts, unit, options)
        yield route(texts, places) if route else partial(_events, texts, places, unit)


def _choose_route(source: str, texts: pl.Series, unit: str, options: ReadOptions) -> Route | None:
    """By a sample of the first records; None if it has no object to go by."""
    sample = [decoded(text) for text in texts.gather_every(len(texts) // SAMPLE + 1).append(texts.head(20))]
    if any(map(converter_for, sample)) and not any(options.columns.values()):
        return lambda texts, places: partial(_platform_events, texts, places, unit)
    keys = {key: value for record in sample for key, value in _flat(record).items() if value is not None}
    columns = match_columns([".".join(path) for path in keys], options.columns)
    if not columns.keys() & {"hashtags", "text", "kind"} and any(map(_members, sample)):
        inner = _choose_route(source, _unwrapped(texts, np.arange(len(texts)))[0], unit, options)
        return inner and (lambda texts, places: inner(*_unwrapped(texts, places)))
    if not keys:
        return None
    if options == ReadOptions(encoding=options.encoding) and _are_events(sample, columns):
        return lambda texts, places: partial(_events, texts, places, unit)
    # A field that the sample lacks may still come later, under its own name.
    paths = {".".join(path): path for path in keys}
    table = Table(source, list(paths), options)
    for field in FIELDS.keys() - table.columns.keys() - options.columns.keys() - paths.keys() - {"timestamp"}:
        table.columns[field], paths[field] = field, (field,)
    return partial(_flat_objects, table, {name: paths[name] for name in table.columns.values()}, unit)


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
    elif not columns.keys() & {"hashtags", "text"}:
        return False
    if any(field != name for field, name in columns.items()):
        return False
    cells = sum(isinstance(record.get("hashtags"), str) for record in objects)
    stamps = pl.Series(
        [ascii(record["timestamp"]).strip("'") for record in objects if record.get("timestamp")],
        dtype=pl.String,
    )
    return 2 * cells < len(objects) and 2 * parse_times(as_arrow(stamps)).null_count() <= len(stamps)


def _flat(record: Any) -> dict[tuple[str, ...], Any]:
    """Values by their path, which is one or two keys long."""
    flat: dict[tuple[str, ...], Any] = {}
    for key, value in record.items() if isinstance(record, dict) else ():
        flat |= (
            {(key, inner): item for inner, item in value.items()}
            if isinstance(value, dict)
            else {(key,): value}
        )
    return flat


def _members(record: Any) -> list:
    """The objects of a list, or of the list in a wrapper such as {"posts": [...]}."""
    lists = record.values() if isinstance(record, dict) else [record]
    return next((one for one in lists if isinstance(one, list) and one and isinstance(one[0], dict)), [])


def _unwrapped(texts: pl.Series, places: np.ndarray) -> Records:
    members = [[json.dumps(one).encode() for one in _members(decoded(text))] or [text] for text in texts]
    flat = pl.Series([one for some in members for one in some], dtype=pl.Binary)
    return flat, np.repeat(places, list(map(len, members)))


def _events(texts: pl.Series, places: np.ndarray, unit: str) -> Rows:
    fields = decode_messages(texts)
    return Rows(fields, places, unit, partial(_contents, texts), texts)


def _contents(texts: pl.Series) -> pl.Series:
    return message_texts(texts, Faults(len(texts)), MAX_LINE_BYTES).str.strip_chars()


def _platform_events(texts: pl.Series, places: np.ndarray, unit: str) -> Rows:
    messages: list[bytes | None] = []
    counts, reasons, skipped = [], [], 0
    for text in texts:
        try:
            if (record := decoded(text)) is None:
                raise ValueError(NOT_AN_OBJECT)
            found: list = [msgspec.json.encode(event) for event in events_of(record)]
            reason = None
        except (ValueError, RecursionError) as error:
            found, reason = [None], str(error)
        messages += found
        reasons += [reason] * len(found)
        counts.append(len(found))
        skipped += not found
    rows = _events(pl.Series(messages, dtype=pl.Binary), np.repeat(places, counts), unit)
    rows.fields.faults.reasons = pl.Series(reasons, dtype=pl.String).fill_null(rows.fields.faults.reasons)
    rows.skipped = skipped
    return rows


def _flat_objects(
    table: Table, paths: dict[str, tuple[str, ...]], unit: str, texts: pl.Series, places: np.ndarray
) -> PendingRows:
    faults = Faults(len(texts))
    valid = message_texts(texts, faults, MAX_LINE_BYTES)
    pointers = (
        "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path) for path in paths.values()
    )
    listed = ", ".join("'" + pointer.replace("'", "''") + "'" for pointer in pointers)
    is_object = "json_valid(message) AND starts_with(ltrim(message, e' \\t\\r\\n'), '{')"
    values = pl.Series(
        query(valid, f"CASE WHEN {is_object} THEN json_extract_string(message, [{listed}]) END")
    )
    faults.add(values.is_null().arg_true().to_numpy(), NOT_AN_OBJECT)
    cells = [values.list.get(n).alias(name) for n, name in enumerate(paths)]
    # The whole object goes along, for a missing id to be made from.
    return table.pending(pl.DataFrame([*cells, valid.alias("{}")]), places, unit, faults.reasons)
