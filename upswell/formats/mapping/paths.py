"""Path queries over a column of JSON documents, evaluated by DuckDB.

A path such as `post.tags.name` passes through every list on its way, so it can give many values. `langs.0`
takes one item, and `tag[type=Hashtag]` keeps the items that match. Each document is parsed once for all
paths, and again only in the parts that are lists.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache

import duckdb
import numpy as np
import polars as pl

from upswell.core.errors import UpswellError
from upswell.core.events.decoding import NOT_AN_OBJECT, Faults, message_texts, query
from upswell.core.events.strings import nulls

STEP = re.compile(r'\.?"(?P<quoted>[^"]+)"|\.?(?P<key>[^.\[\]"]+)|\[(?P<inside>[^\]]*)\]')
Keys = tuple[str, ...]


@dataclass(frozen=True)
class Filter:
    keys: Keys
    value: str


Path = tuple[str | Filter, ...]


@dataclass
class Found:
    """What a path gives, as text. A row has either its one `plain` value or any number of `items`."""

    plain: pl.Series
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The row of each item, ascending."""
    items: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))

    def first(self) -> pl.Series:
        if not len(self.rows):
            return self.plain
        starts = np.flatnonzero(np.diff(self.rows, prepend=-1))
        return self.plain.clone().scatter(self.rows[starts], self.items.gather(starts))

    def every(self) -> tuple[np.ndarray, pl.Series]:
        """The row of each value, ascending, and the values."""
        rows = self.plain.is_not_null().arg_true().to_numpy().astype(np.int64)
        return in_row_order([(rows, self.plain.drop_nulls()), (self.rows, self.items)])

    def add(self, rows: np.ndarray, items: pl.Series) -> None:
        if items.has_nulls():
            rows, items = rows[items.is_not_null().to_numpy()], items.drop_nulls()
        self.rows, self.items = in_row_order([(self.rows, self.items), (rows, items)])


def in_row_order(parts: list[tuple[np.ndarray, pl.Series]]) -> tuple[np.ndarray, pl.Series]:
    """Merges pairs of ascending rows and their values."""
    parts = [part for part in parts if len(part[0])] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([rows for rows, _ in parts])
    order = np.argsort(rows, kind="stable")
    return rows[order], pl.concat([values.alias("") for _, values in parts]).gather(order)


@cache
def parse_path(text: str) -> Path:
    rest = text.strip().removeprefix("$.")
    steps: list[str | Filter] = []
    for step in STEP.finditer(rest):
        name, equals, value = (step["inside"] or "").partition("=")
        if equals:
            steps.append(Filter(tuple(name.strip().split(".")), value.strip(" \"'")))
        elif (key := step["quoted"] or step["key"] or name) not in ("", "*"):
            steps.append(key)
    if not steps or STEP.sub("", rest) or isinstance(steps[0], Filter):
        raise UpswellError(f"{text.strip()!r} is not a path such as post.body.text")
    return tuple(steps)


def json_objects(values: pl.Series, faults: Faults, max_bytes: int) -> pl.Series:
    """Bytes as text, with a fault for each that is past a limit or does not open an object."""
    texts = message_texts(values, faults, max_bytes)
    if not texts.str.starts_with("{").all():
        faults.add((~texts.str.contains(r"^\s*\{")).arg_true().to_numpy(), NOT_AN_OBJECT)
    return texts


def find(documents: pl.Series, paths: Collection[Path], faults: Faults | None = None) -> dict[Path, Found]:
    """A document that is not valid JSON has no values, and gets a fault."""
    heads = {path: _head(path) for path in paths}
    crossing: dict[Keys, list[Path]] = {}
    for path, head in heads.items():
        for length in range(1, len(head)):
            if not head[length].isdigit():
                crossing.setdefault(head[:length], []).append(path)
    # Asking for a first item shows where a list is, and costs nothing where there is none.
    values = _extract(documents, [*{*heads.values(), *((*keys, "0") for keys in crossing)}], faults)
    found = {path: _at_end(values[head], path[len(head) :]) for path, head in heads.items()}
    for keys, onward in crossing.items():
        if len(lists := values[*keys, "0"].is_not_null().arg_true().to_numpy()):
            each = f"json_extract(json_extract(message, {_pointer(keys)}), '$[*]')::VARCHAR[]"
            rows, items = _exploded(documents, lists, each)
            inner = find(items, {path[len(keys) :] for path in onward})
            for path in onward:
                places, texts = inner[path[len(keys) :]].every()
                found[path].add(rows[places], texts)
    return found


def _head(path: Path) -> Keys:
    """The keys before the first filter."""
    return () if not path or isinstance(path[0], Filter) else (path[0], *_head(path[1:]))


def _at_end(values: pl.Series, rest: Path) -> Found:
    """Opens the values that are lists, and applies a filter, with which `rest` begins, and what follows."""
    if values.null_count() == len(values):
        return Found(values)
    lists = values.str.starts_with("[").arg_true().to_numpy()
    each = "json_extract_string(message, '$[*]')"
    try:
        rows, items = _exploded(values, lists, each)
    except (duckdb.InvalidInputException, OSError):  # a text that merely opens with a bracket
        lists = lists[_are_json(values.gather(lists)).to_numpy()]
        rows, items = _exploded(values, lists, each)
    found = Found(values.clone().scatter(lists, None) if len(lists) else values)
    found.add(rows, items)
    if not rest:
        return found
    wanted = rest[0]
    assert isinstance(wanted, Filter)
    rows, items = found.every()
    inner = find(items, {wanted.keys, rest[1:]})
    places, texts = inner[rest[1:]].every()
    kept = (inner[wanted.keys].first() == wanted.value).fill_null(False).to_numpy()[places]
    return Found(nulls(len(found.plain), pl.String), rows[places[kept]], texts.filter(kept))


def _extract(documents: pl.Series, paths: list[Keys], faults: Faults | None) -> dict[Keys, pl.Series]:
    if not len(documents) or not paths:
        return dict.fromkeys(paths, pl.Series(dtype=pl.String))
    expression = f"json_extract_string(message, [{', '.join(map(_pointer, paths))}])"
    documents = documents.fill_null("{}")
    try:
        # Checking first would parse each document twice.
        lists = query(documents, expression)
    except (duckdb.InvalidInputException, OSError):
        invalid = (~_are_json(documents)).arg_true()
        if faults:
            faults.add(invalid.to_numpy(), NOT_AN_OBJECT)
        lists = query(documents.clone().scatter(invalid, "{}"), expression)
    values, none = pl.Series(lists.flatten()), nulls(len(documents), pl.String)
    filled = np.logical_or.reduce(values.is_not_null().to_numpy().reshape(-1, len(paths)))
    return {keys: values.gather_every(len(paths), n) if filled[n] else none for n, keys in enumerate(paths)}


def _exploded(documents: pl.Series, rows: np.ndarray, expression: str) -> tuple[np.ndarray, pl.Series]:
    """The items of the list that `expression` gives for each of these rows, and their rows."""
    if not len(rows):
        return rows, documents.clear()
    lists = query(documents.gather(rows), expression)
    return np.repeat(rows, np.diff(pl.Series(lists.offsets).to_numpy())), pl.Series(lists.flatten())


def _are_json(texts: pl.Series) -> pl.Series:
    return pl.Series(query(texts, "json_valid(message)"))


def _pointer(keys: Keys) -> str:
    """A JSON Pointer, as an SQL string."""
    pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys) or "$"
    return "'" + pointer.replace("'", "''") + "'"
