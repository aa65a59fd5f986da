"""Columnar parsing and validation of events, for HTTP, the stream, batch and files alike.

A message's result depends only on its bytes and its time of receipt. An invalid one gets a reason and no
uses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.errors import UpswellError
from upswell.core.events.decoding import FIELDS, Faults, Fields, decode_messages, not_public
from upswell.core.events.limits import MAX_REGION_LENGTH
from upswell.core.events.places import language_key, region_key
from upswell.core.events.strings import as_arrow, hashes, layout, nulls
from upswell.core.events.times import implausible, parse_times
from upswell.core.events.uses import find_uses
from upswell.core.scopes import GLOBAL

KINDS = ("post", "search", "delete", "edit")
KIND = pl.Enum(KINDS)
POST, SEARCH, DELETE, EDIT = range(4)
# Keeps the author that a post id stands in for apart from a user with the same id.
OWN_AUTHOR = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Messages:
    posts: pl.DataFrame
    """A row per message, in order. A refused one has a `reason`, `post` 0, kind `post` and no uses.

    `reason`, `region`, `lang`, `weight`, `account_created` and `client` are null where absent;
    `kind`, `post`, `author`, `has_author`, `time` and `tags` (its number of uses) never are.
    A message that isn't public is a delete of its post, and nothing else of it is read.
    """
    uses: pl.DataFrame
    """`row` in `posts`, `tag` and `spelling` of each distinct tag of a post, edit or search, by row."""


def parse_messages(values: pl.Series, received: pl.Series | int) -> Messages:
    """Takes any bytes. A message's result depends on nothing but itself and its time of receipt."""
    return check_events(decode_messages(values), received)


def check_events(fields: Fields, received: pl.Series | int) -> Messages:
    columns, faults = _public_only(fields.columns), fields.faults
    faults.add(np.flatnonzero(~_filled(columns["postId"])), "postId: required")
    kinds = _kinds(columns["kind"], faults)
    stamps = _times(columns["timestamp"], "timestamp", faults)
    times = (stamps.fill_null(np.iinfo(np.int64).max) if stamps.has_nulls() else stamps).to_numpy()
    for rows, reason in implausible(columns["timestamp"], times):
        faults.add(rows, f"timestamp: {reason}")
    created = _times(columns["userCreatedAt"], "userCreatedAt", faults)
    regions = _keys(columns["region"], _region_key, faults)
    languages = _keys(columns["lang"], _language_key, faults)
    weights = _weights(columns["userWeight"], faults)
    tagged = (kinds == POST) | (kinds == EDIT)
    uses = find_uses(columns["hashtags"], columns["text"], tagged, kinds == SEARCH, faults)

    posts, has_author = hashes(pl.Series(columns["postId"])), _filled(columns["userId"])
    authors = hashes(pl.Series(columns["userId"]))
    if not has_author.all():
        authors = np.where(has_author, authors, posts ^ OWN_AUTHOR)
    receipt = received if isinstance(received, int) else received.cast(pl.Int64).to_numpy()
    capped = np.minimum(times, receipt)
    if faults.found.any():
        valid, refused = ~faults.found, np.flatnonzero(faults.found)
        kinds, posts, capped = kinds * valid, posts * valid, np.where(valid, capped, receipt)
        regions, languages = regions.scatter(refused, None), languages.scatter(refused, None)
    table: dict[str, pl.Series | np.ndarray] = {
        "reason": faults.reasons,
        "kind": _KIND_NAMES.gather(kinds) if kinds.any() else _KIND_NAMES.new_from_index(POST, len(kinds)),
        "post": posts,
        "author": authors,
        "has_author": has_author,
        "time": capped,
        "region": regions,
        "lang": languages,
        "weight": weights,
        "account_created": created,
        "client": pl.Series(columns["client"]),
        "tags": np.bincount(uses["row"].to_numpy(), minlength=len(kinds)).astype(np.uint16),
    }
    return Messages(pl.DataFrame([_named(name, column) for name, column in table.items()]), uses)


def _public_only(columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    hidden = not_public(columns["visibility"])
    if not hidden.any():
        return columns
    rows = pa.array(np.arange(len(hidden)), mask=hidden)
    blanked = {name: column.take(rows) for name, column in columns.items()}
    kinds = pl.Series(columns["kind"]).clone().scatter(np.flatnonzero(hidden), "delete")
    return blanked | {"postId": columns["postId"], "kind": as_arrow(kinds)}


def _named(name: str, column: pl.Series | np.ndarray) -> pl.Series:
    return column.alias(name) if isinstance(column, pl.Series) else pl.Series(name, column)


def _filled(column: pa.Array) -> np.ndarray:
    return np.diff(layout(column)[0]) > 0


def _keys(column: pa.Array, key: Callable[[str], tuple[str | None, str | None]], faults: Faults) -> pl.Series:
    """Applies `key`, which gives a key or a reason, once to each distinct value."""
    if column.null_count == len(column):
        return nulls(len(column), pl.String)
    distinct = column.dictionary_encode()
    places = pl.Series(distinct.indices)
    # Cutting a value that is too long anyway keeps the caches of keys small.
    values = [value[: MAX_REGION_LENGTH + 1] for value in pl.Series(distinct.dictionary).to_list()]
    keys, reasons = zip(*map(key, values), strict=True)
    if any(reasons):
        faults.add_each(pl.Series(reasons, dtype=pl.String).gather(places))
    named = pl.Series(keys, dtype=pl.String)
    return (
        named.new_from_index(0, len(column))
        if len(keys) == 1 and not column.null_count
        else named.gather(places)
    )


def _key_or_reason(key: Callable[[str], str | None]) -> Callable[[str], tuple[str | None, str | None]]:
    @lru_cache(maxsize=1 << 15)
    def checked(text: str) -> tuple[str | None, str | None]:
        try:
            return key(text) if text.strip() else None, None
        except UpswellError as error:
            return None, str(error)

    return checked


@_key_or_reason
def _kind_key(text: str) -> str:
    if (kind := text.strip().lower()) not in KINDS:
        raise UpswellError(f"kind: must be {FIELDS['kind']}")
    return kind


@_key_or_reason
def _region_key(text: str) -> str | None:
    return None if (region := region_key(text)) == GLOBAL else region


_language_key = _key_or_reason(language_key)
_KIND_NAMES = pl.Series(KINDS, dtype=KIND)


def _kinds(column: pa.Array, faults: Faults) -> np.ndarray:
    if column.null_count == len(column):
        return np.full(len(column), POST, np.uint8)
    return _keys(column, _kind_key, faults).cast(KIND).to_physical().fill_null(POST).to_numpy()


def _times(column: pa.Array, field: str, faults: Faults) -> pl.Series:
    if column.null_count == len(column):
        return nulls(len(column), pl.Int64)
    times = parse_times(column)
    if times.null_count() > column.null_count:
        faults.add(
            np.flatnonzero(times.is_null().to_numpy() & _filled(column)), f"{field}: must be {FIELDS[field]}"
        )
    return times


def _weights(column: pa.Array, faults: Faults) -> pl.Series:
    if column.null_count == len(column):
        return nulls(len(column), pl.Float32)
    weights = pl.Series(column).cast(pl.Float64, strict=False)
    numbers = weights.to_numpy()
    wrong = _filled(column) & ~((numbers >= 0) & (numbers <= 1))
    faults.add(np.flatnonzero(wrong), f"userWeight: must be {FIELDS['userWeight']}")
    return weights.cast(pl.Float32)
