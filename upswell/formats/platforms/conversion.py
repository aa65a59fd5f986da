"""Converts a block of platforms' records to events: find the records, map them by platform, resolve them.

Only tags and what scores them are kept, never a post's text.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import msgspec
import numpy as np
import polars as pl

from upswell.core.events.decoding import NOT_AN_OBJECT
from upswell.core.events.extraction import extract_tags
from upswell.core.events.strings import as_arrow
from upswell.core.events.times import parse_times
from upswell.formats.cells.tags import tag_lists
from upswell.formats.cells.text import RETWEET, uncut
from upswell.formats.files import MAX_LINE_BYTES
from upswell.formats.mapping.records import Mapping, to_events
from upswell.formats.platforms import x
from upswell.formats.platforms.history import History
from upswell.formats.platforms.platform import Platform
from upswell.formats.platforms.recognition import EVENT, records_in
from upswell.formats.rows import ReadOptions, Rows, rows_of

UNKNOWN = "event: not a record of a platform that is known"
EXTRA_FIELDS = dict.fromkeys(("alias", "original", "version", "seen", "number"), "")
EXTRA_RULES = dict.fromkeys(("tagged", "erase"), "")
EARLIEST = 1_136_073_600_000  # 2006, before any of these platforms


def decoded(text: bytes) -> Any:
    """None for what is not JSON."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    with suppress(ValueError, RecursionError):  # Python's parser also takes NaN and half an emoji
        return json.loads(text.decode("utf-8-sig", "replace"))
    return None


def platform_rows(
    options: ReadOptions,
    history: History,
    prepare: Callable[[dict], dict] | None,
    unit: str,
    texts: pl.Series,
    places: np.ndarray,
) -> Callable[[], Rows]:
    """Gives the last step, the join with the history, which blocks must take in order."""
    groups: dict[Platform, tuple[list[int], list[bytes]]] = {}
    lines: list[int] = []
    refused: dict[int, str] = {}
    skipped = 0
    for line, text in enumerate(texts.to_list()):
        try:
            for platform, record in _records(text, prepare):
                if platform:
                    numbers, records = groups.setdefault(platform, ([], []))
                    numbers.append(len(lines))
                    records.append(record)
                    lines.append(line)
                else:
                    skipped += 1
        except _Refused as error:
            refused[len(lines)] = str(error)
            lines.append(line)
    parts = [_mapped(platform, *group, options) for platform, group in groups.items()]
    if refused or not parts:
        parts.append(
            pl.DataFrame(
                [list(refused), list(refused.values())], {"row": pl.Int64, "reason": pl.String}, orient="col"
            )
        )
    events = pl.concat(parts, how="diagonal").sort("row", maintain_order=True)
    names = ", ".join(dict.fromkeys(platform.name for platform in groups))
    commonest = max(groups, key=lambda one: len(groups[one][0]), default=EVENT)

    def resolved() -> Rows:
        found = (
            history.resolve(events.with_columns(pl.col("repost", "erase").fill_null(False)))
            if groups
            else events
        )
        return replace(
            rows_of(found, places[np.array(lines, np.int64)[found["row"].to_numpy()]], unit),
            skipped=skipped + len(lines) - found["row"].n_unique(),
            form=names,
            sources=_mapping(commonest, *options.columns.items()).described(),
        )

    return resolved


class _Refused(Exception):
    pass


def _records(text: bytes, prepare: Callable[[dict], dict] | None) -> list[tuple[Platform | None, bytes]]:
    try:
        value, is_strict = msgspec.json.decode(text), True
    except (ValueError, RecursionError):
        value, is_strict = decoded(text), False
    if value is None:
        raise _Refused(NOT_AN_OBJECT)
    try:
        found = list(records_in(prepare(value) if prepare else value))
    except KeyError as error:
        raise _Refused(f"{error.args[0]}: required") from None
    except (TypeError, AttributeError, ValueError, RecursionError):
        raise _Refused("event: a field's type is not the one that its platform uses") from None
    if not found and isinstance(value, dict) and "id" in value and "text" in value:
        found = [(x.V2, value)]  # a stream of tweets may hold some with no more than these
    if not found and not _is_empty_page(value):
        raise _Refused(UNKNOWN)
    if is_strict and len(found) == 1 and found[0][1] is value:
        return [(found[0][0], text)]
    return [(platform, _encoded(record) if platform else b"") for platform, record in found] or [(None, b"")]


def _is_empty_page(value: Any) -> bool:
    """Also a relay's frame that holds no event."""
    return isinstance(value, list) or (isinstance(value, dict) and [] in value.values() and "id" not in value)


def _encoded(record: dict) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:
        return json.dumps(record, ensure_ascii=False).encode(errors="replace")


@cache
def _mapping(platform: Platform, *chosen: tuple[str, str]) -> Mapping:
    """A user may name other paths for a platform's fields, but its rules stay, and so does its privacy."""
    own = {name: path for name, path in chosen if name in EVENT.mapping.fields and name != "visibility"}
    if own.get("text"):
        own = {"hashtags": ""} | own
    rules = EXTRA_RULES | dict(platform.mapping.rules) | ({"tagged": ""} if own.get("text") else {})
    return Mapping(EXTRA_FIELDS | dict(platform.mapping.fields) | own, rules)


def _mapped(platform: Platform, rows: list[int], records: list[bytes], options: ReadOptions) -> pl.DataFrame:
    mapping = _mapping(platform, *options.columns.items())
    found = mapping.read(pl.Series(records, dtype=pl.Binary), MAX_LINE_BYTES, options.tag_separator)
    found = found.with_columns(row=pl.Series(rows, dtype=pl.Int64))
    if platform is not EVENT:
        found = found.with_columns(
            hashtags=_tags(found),
            text=pl.lit(None, pl.String),
            timestamp=_times(found, platform),
            client=pl.col("client").str.replace_all("<[^>]*>", ""),
            repost=pl.col("repost") | (pl.col("text").str.contains(RETWEET).fill_null(False)),
            # An account's deletion must reach the history with its author.
            kind=pl.when(~pl.col("erase")).then("kind"),
            public=pl.col("public") | pl.col("erase"),
        )
    if not options.reposts:
        found = found.filter(~pl.col("repost"))
    return to_events(found, mapping).drop("seen", "number", "tagged", "public", "skip")


def _tags(found: pl.DataFrame) -> pl.Series:
    listed = found["hashtags"]
    rows = ((listed.list.len() == 0) & ~found["tagged"] & found["text"].is_not_null()).arg_true()
    if not len(rows):
        return listed
    tags = extract_tags(uncut(found["text"].gather(rows)))
    in_text = tag_lists(rows.gather(tags["row"]).to_numpy(), tags["spelling"], len(found))
    return listed.zip_with(listed.list.len() > 0, in_text)


def _times(found: pl.DataFrame, platform: Platform) -> pl.Series:
    stamps = found["timestamp"]
    if found["seen"].null_count() < len(found):
        own, seen = (parse_times(as_arrow(found[name])) for name in ("timestamp", "seen"))
        believed = ((own > EARLIEST) & (own <= seen)).fill_null(False) | seen.is_null()
        stamps = stamps.zip_with(believed, found["seen"])
    if platform.id_time and stamps.has_nulls():
        numbers = found["number"].fill_null(found["postId"]).str.extract(r"^([0-9]{1,20})(?:_|$)")
        if len(rows := (stamps.is_null() & numbers.is_not_null()).arg_true()):
            stamps = stamps.clone().scatter(
                rows, [str(platform.id_time(int(n))) for n in numbers.gather(rows)]
            )
    return stamps
