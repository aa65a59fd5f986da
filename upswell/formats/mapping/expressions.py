"""The two small languages of a mapping: what a field holds, and when a rule applies.

A field is alternatives joined by `|`, of which the first that has a value wins. Each is a path, paths
joined by ` + `, or a template such as `at://{did}/{rkey}`; a `'constant'` is a template without paths.
A rule is tests joined by `&` and `|`. Each is `path`, `!path`, `path = a, b` or `path != a, b`.
"""

import re
from dataclasses import dataclass
from functools import reduce

import numpy as np
import polars as pl

from upswell.core.errors import UpswellError
from upswell.core.events.strings import nulls
from upswell.formats.cells.tags import tag_items, tag_lists
from upswell.formats.mapping.paths import Found, Path, in_row_order, parse_path

TEST = re.compile(r"\s*(?P<unless>!?)(?P<path>(?:\[[^\]]*\]|[^=!\[])+)(?:(?P<differs>!?)==?(?P<values>.*))?")
UNSET = ["", "false", "0"]
Values = dict[Path, Found]


@dataclass(frozen=True)
class _Alternative:
    paths: list[Path]
    between: list[str] | None = None
    """A template's texts around its paths."""

    def value(self, found: Values, size: int) -> pl.Series:
        values = [_filled(found[path].first()) for path in self.paths]
        if self.between is None:
            return values[0] if len(values) == 1 else _joined(values)
        text = pl.Series([self.between[0]]).new_from_index(0, size)
        for value, after in zip(values, self.between[1:], strict=True):
            text = text + value + after
        return text


class Field:
    def __init__(self, text: str) -> None:
        self._alternatives = [_alternative(part.strip()) for part in text.split("|")] if text.strip() else []
        self.paths = {path for one in self._alternatives for path in one.paths}

    def value(self, found: Values, size: int) -> pl.Series:
        """An empty text is no value, as Protobuf can't tell the two apart."""
        result = nulls(size, pl.String)
        for one in self._alternatives:
            if result.has_nulls() and (value := one.value(found, size)).null_count() < size:
                result = value if result.null_count() == size else result.fill_null(value)
        return result

    def tags(self, found: Values, size: int, separator: str = "") -> pl.Series:
        """A list for each row, which may be empty."""
        parts, tagged = [(np.zeros(0, np.int64), pl.Series(dtype=pl.String))], np.zeros(size, bool)
        for one in self._alternatives:
            cells = [found[path] for path in one.paths] if one.between is None else []
            new = [
                tag_items(cell.plain, cell.rows, cell.items, separator)
                for cell in cells or [Found(one.value(found, size))]
            ]
            rows, tags = in_row_order([part for some in new for part in some])
            if (taken := tagged[rows]).any():
                rows, tags = rows[~taken], tags.filter(~taken)
            parts.append((rows, tags))
            tagged[rows] = True
        return tag_lists(*in_row_order(parts), size)


@dataclass(frozen=True)
class _Test:
    path: Path
    values: list[str] | None
    negated: bool

    def holds(self, found: Values, size: int) -> np.ndarray:
        rows, values = found[self.path].every()
        marks = np.zeros(size, bool)
        if len(rows):
            fits = ~values.is_in(UNSET) if self.values is None else values.is_in(self.values)
            marks[rows[fits.to_numpy()]] = True
        return marks ^ self.negated


class Rule:
    def __init__(self, text: str) -> None:
        self._cases = [[_test(test) for test in case.split("&")] for case in text.split("|") if text.strip()]
        self.paths = {test.path for case in self._cases for test in case}

    def holds(self, found: Values, size: int) -> np.ndarray:
        cases = (reduce(np.logical_and, (test.holds(found, size) for test in case)) for case in self._cases)
        return reduce(np.logical_or, cases, np.zeros(size, bool))


def _alternative(text: str) -> _Alternative:
    if len(text) > 1 and text[0] == text[-1] == "'":
        return _Alternative([], [text[1:-1]])
    if "{" not in text:
        return _Alternative([parse_path(path) for path in text.split(" + ")])
    parts = re.split(r"\{([^{}]*)\}", text)
    return _Alternative([parse_path(path) for path in parts[1::2]], parts[::2])


def _test(text: str) -> _Test:
    if not (test := TEST.fullmatch(text)):
        raise UpswellError(f"{text.strip()!r} is not a test such as op = d")
    values = None if test["values"] is None else [one.strip(" \"'") for one in test["values"].split(",")]
    return _Test(parse_path(test["path"]), values, bool(test["unless"]) != bool(test["differs"]))


def _filled(values: pl.Series) -> pl.Series:
    if values.null_count() == len(values) or not len(empty := (values == "").arg_true()):
        return values
    return values.clone().scatter(empty, None)


def _joined(values: list[pl.Series]) -> pl.Series:
    return _filled(pl.select(pl.concat_str(values, separator=" ", ignore_nulls=True)).to_series())
