"""JSON decoding into Arrow columns, with DuckDB.

Each message is decoded on its own, so a bad one can't affect its neighbours.
"""

import json
import os
import re
import threading
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.events.limits import MAX_EVENT_BYTES, MAX_NESTING
from upswell.core.events.strings import as_arrow, layout, nulls, rows_holding

# Each field, and what its value must be. Numbers are taken wherever text is.
FIELDS = {
    "postId": "text or a number",
    "hashtags": "a list of texts",
    "text": "text",
    "timestamp": "an RFC 3339 or Unix time",
    "region": "text",
    "lang": "text",
    "userId": "text or a number",
    "userWeight": "a number from 0 to 1",
    "userCreatedAt": "an RFC 3339 or Unix time",
    "client": "text",
    "kind": "post, search, edit or delete",
    "visibility": "text",
}
# Up to this many messages, a parameter costs half as much as setting up a scan, in spite of one more copy.
FEW = 100
warnings.filterwarnings("ignore", "Arrow output on a DB-API result")


class Faults:
    """The first reason for refusing each row."""

    def __init__(self, rows: int) -> None:
        self.found = np.zeros(rows, bool)
        self.reasons = nulls(rows, pl.String)

    def add(self, rows: np.ndarray, reason: str | pl.Series) -> None:
        """Takes row numbers, and one reason for all or one for each."""
        if len(rows) and (new := ~self.found[rows]).any():
            self.reasons.scatter(rows[new], reason if isinstance(reason, str) else reason.filter(new))
            self.found[rows] = True

    def add_each(self, reasons: pl.Series) -> None:
        """Takes a reason or null for every row."""
        self.add(reasons.is_not_null().arg_true().to_numpy(), reasons.drop_nulls())


@dataclass
class Fields:
    """Events as they were written: a column of text, or for `hashtags` of lists, for each of FIELDS."""

    columns: dict[str, pa.Array]
    faults: Faults


def decode_messages(values: pl.Series) -> Fields:
    faults = Faults(len(values))
    texts = message_texts(values, faults, MAX_EVENT_BYTES)
    columns = _decode(texts, faults)
    doubted = _doubted(texts, columns) & ~faults.found & ~not_public(columns["visibility"])
    if doubted.any():
        reasons = pl.Series(query(texts.filter(doubted), _TYPE_FAULT))
        faults.add(np.flatnonzero(doubted)[reasons.is_not_null().to_numpy()], reasons.drop_nulls())
    return Fields(columns, faults)


def not_public(visibility: pa.Array) -> np.ndarray:
    """Marks every value but `public` and none at all."""
    if visibility.null_count == len(visibility):
        return np.zeros(len(visibility), bool)
    values = pl.Series(visibility).fill_null("").str.strip_chars().str.to_lowercase()
    return ~values.is_in(["", "public"]).to_numpy()


def message_texts(values: pl.Series, faults: Faults, max_bytes: int) -> pl.Series:
    """The messages as text, with null for those past a limit or not in UTF-8."""
    values = values.cast(pl.Binary)
    sizes = values.to_frame("value").select(_SIZE).to_series().to_numpy()
    faults.add(np.flatnonzero(sizes == 0), "event: empty")
    faults.add(np.flatnonzero(sizes > max_bytes), f"event: larger than {max_bytes:,} bytes")
    try:
        texts = values.cast(pl.String)
    except pl.exceptions.PolarsError:
        offsets, data = layout(as_arrow(values))
        foreign = rows_holding(offsets, data > 127)
        invalid = foreign[[not _is_utf8(value) for value in values.gather(foreign).to_list()]]
        faults.add(invalid, NOT_UTF8)
        texts = values.clone().scatter(invalid, None).rechunk().cast(pl.String)
    if texts.str.starts_with("\ufeff").any():
        texts = texts.str.strip_prefix("\ufeff")
    long = np.flatnonzero((sizes > 2 * MAX_NESTING) & ~faults.found)
    if len(long):
        bushy = long[(texts.gather(long).str.count_matches(r"[\[{]") > MAX_NESTING).to_numpy()]
        deep = [_depth(text) > MAX_NESTING for text in texts.gather(bushy)]
        faults.add(bushy[deep], f"event: nested deeper than {MAX_NESTING} levels")
    return texts.scatter(np.flatnonzero(faults.found), None) if faults.found.any() else texts


def query(messages: pl.Series, expression: str) -> pa.Array:
    """The value of an SQL expression over `message`, for each of them."""
    database = _database(os.getpid(), threading.get_ident())
    result: Any
    if len(messages) <= FEW:
        result = database.execute(_over_parameter(expression), [messages.to_list()])
    else:
        result = database.from_arrow(messages.to_frame("message").__arrow_c_stream__()).select(expression)
    values = result.to_arrow_reader(len(messages) + 1).read_all().column(0)
    if values.num_chunks > 1:
        return values.combine_chunks()
    return values.chunk(0) if values.num_chunks else pa.nulls(0, values.type)


@cache
def _database(_process: int, _thread: int) -> duckdb.DuckDBPyConnection:
    """Not in a thread-local: a forked child frees those of other threads, and DuckDB crashes on that."""
    database = duckdb.connect(config=_DATABASE)
    database.execute("PRAGMA disable_optimizer")  # it has nothing to gain, and takes time
    return database


@cache
def _over_parameter(expression: str) -> duckdb.Statement:
    return _database(os.getpid(), threading.get_ident()).extract_statements(
        f"SELECT {expression} FROM (SELECT unnest(?::VARCHAR[]) message)"
    )[0]


def _decode(texts: pl.Series, faults: Faults) -> dict[str, pa.Array]:
    try:
        # Checking first would parse each message twice.
        decoded = query(texts, _TRANSFORM)
    except (duckdb.InvalidInputException, OSError):
        decoded = query(texts, f"CASE WHEN json_valid(message) THEN {_TRANSFORM} END")
    columns = dict(zip(FIELDS, decoded.flatten(), strict=True))
    # Any other JSON value decodes like an object with no fields.
    if columns["postId"].null_count:
        rows = pl.Series(columns["postId"].is_null()).arg_true()
        others = pl.Series(decoded.is_null()).gather(rows) | ~texts.gather(rows).str.contains(r"^\s*\{")
        faults.add(rows.filter(others).to_numpy(), NOT_AN_OBJECT)
        # The connector of a source topic sends these in place of records that it can't read.
        letters = rows.filter(texts.gather(rows).str.starts_with('{"deadLetter":"').fill_null(False))
        reasons = texts.gather(letters).str.json_path_match("$.deadLetter").str.head(300)
        faults.add(letters.to_numpy(), reasons.fill_null(NOT_AN_OBJECT))
    return columns


def _is_utf8(value: bytes) -> bool:
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return True


def _depth(text: str) -> int:
    brackets = np.frombuffer(_NOT_BRACKETS.sub("", text).encode(), np.uint8)
    return int(np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1).cumsum().max(initial=0))


def _doubted(texts: pl.Series, columns: dict[str, pa.Array]) -> np.ndarray:
    """Rows that may have a value of the wrong type, which the decoder turns into text or null."""
    doubted = np.zeros(len(texts), bool)
    for name, column in columns.items():
        if name != "hashtags" and column.null_count < len(column):
            doubted[_like_json(column)] = True
    hashtags = columns["hashtags"]
    if len(places := _like_json(hashtags.values)):
        doubted[np.searchsorted(pl.Series(hashtags.offsets).to_numpy(), places, "right") - 1] = True
    if hashtags.null_count:
        named = texts.str.contains('"hashtags"', literal=True).fill_null(False)
        doubted |= (named & pl.Series(hashtags.is_null())).to_numpy()
    return doubted


def _like_json(column: pa.Array) -> np.ndarray:
    offsets, data = layout(column)
    if not len(data):
        return np.zeros(0, np.int64)
    lengths = np.diff(offsets)
    expected = _LENGTH_BY_START[data.take(offsets[:-1], mode="clip")]
    rows = np.flatnonzero(expected)
    rows = rows[(lengths[rows] > 0) & ((expected[rows] == _ANY) | (expected[rows] == lengths[rows]))]
    if not len(rows):
        return rows
    return rows[pl.Series(column).gather(rows).str.contains(_JSON_VALUE).fill_null(False).to_numpy()]


def _type_fault() -> str:
    def wrong(path: str) -> str:
        return (
            f"json_type(message, '{path}') IN ('OBJECT', 'ARRAY', 'BOOLEAN')"
            f" OR json_extract(message, '{path}')::VARCHAR IN {_NOT_FINITE}"
        )

    wrong_tags = (
        "json_type(message, '$.hashtags') NOT IN ('ARRAY', 'NULL')"
        " OR list_has_any(json_type(message, '$.hashtags[*]'), ['OBJECT', 'ARRAY', 'BOOLEAN'])"
        f" OR list_has_any(json_extract(message, '$.hashtags[*]')::VARCHAR[], {list(_NOT_FINITE)})"
    )
    cases = (
        f"WHEN {wrong_tags if name == 'hashtags' else wrong(f'$.{name}')} THEN '{name}: must be {kind}'"
        for name, kind in FIELDS.items()
    )
    return f"CASE {' '.join(cases)} END"


NOT_UTF8 = "event: not valid UTF-8"
NOT_AN_OBJECT = "event: not one valid JSON object"
_STRUCTURE = {name: ["VARCHAR"] if name == "hashtags" else "VARCHAR" for name in FIELDS}
_TRANSFORM = f"json_transform(message, '{json.dumps(_STRUCTURE)}')"
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_TYPE_FAULT = _type_fault()
_JSON_VALUE = r"^(?s:\{.*\}|\[.*\]|true|false|NaN|-?Infinity)$"
_SIZE = pl.col("value").bin.size().fill_null(0)
_ANY = 255
_LENGTH_BY_START = np.zeros(256, np.uint8)
_LENGTH_BY_START[list(b"{[tfNI-")] = [_ANY, _ANY, 4, 5, 3, 8, 9]
_NOT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^\[\]{}"]+', re.DOTALL)
_DATABASE: dict = {"threads": 1, "arrow_large_buffer_size": True, "autoinstall_known_extensions": False}
