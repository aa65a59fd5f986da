"""Field mapping: a declaration of where each field of an event stands in someone else's record.

It works on columns. A record's result depends on that record alone, and one that can't be mapped gets a
reason. Of a post that is not public, nothing but its id is ever passed on, as a delete.
"""

import io
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from upswell.core.errors import UpswellError
from upswell.core.events.decoding import FIELDS, Faults, not_public
from upswell.core.events.strings import as_arrow, nulls
from upswell.formats.cells.dates import from_twitter
from upswell.formats.cells.text import languages, plain_text
from upswell.formats.mapping.expressions import Field, Rule
from upswell.formats.mapping.paths import find, json_objects

EVENT_FIELDS = [name for name in FIELDS if name != "visibility"]
RULES = ("delete", "edit", "public", "skip", "repost", "bot")
# How change data capture, Debezium's among others, names its operations.
OPERATIONS = (
    dict.fromkeys(["c", "r", "i", "create", "created", "insert", "read"], "post")
    | dict.fromkeys(["u", "update", "updated"], "edit")
    | dict.fromkeys(["d", "deleted"], "delete")
)
IS_DELETE, IS_EDIT = (pl.col("kind").eq_missing(kind) for kind in ("delete", "edit"))


@dataclass(frozen=True)
class Mapping:
    fields: dict[str, str]
    """A field of events, or any other name that the caller wants a column for → its expression."""
    rules: dict[str, str] = field(default_factory=dict)
    """One of RULES, or any other name → its condition."""

    @cached_property
    def parsed(self) -> tuple[dict[str, Field], dict[str, Rule]]:
        fields = {name: Field(text) for name, text in {**dict.fromkeys(FIELDS, ""), **self.fields}.items()}
        return fields, {name: Rule(text) for name, text in {**dict.fromkeys(RULES, ""), **self.rules}.items()}

    def read(self, values: pl.Series, max_bytes: int, separator: str = "") -> pl.DataFrame:
        """A row for each JSON record: a column for each field and rule, and any `reason` to refuse it."""
        (fields, rules), size, faults = self.parsed, len(values), Faults(len(values))
        paths = {path for one in (*fields.values(), *rules.values()) for path in one.paths}  # type: ignore[attr-defined]
        found = find(json_objects(values, faults, max_bytes), paths, faults)
        columns = {name: one.value(found, size) for name, one in fields.items() if name != "hashtags"}
        marks = {name: rule.holds(found, size) for name, rule in rules.items()}
        visibility = columns.pop("visibility")
        if not self.rules.get("public"):
            marks["public"] = ~not_public(as_arrow(visibility))
        for name in ("timestamp", "userCreatedAt"):
            columns[name] = _times(columns[name])
        for name in ("postId", "userId", "region"):
            objects = columns[name].str.starts_with('{"').arg_true().to_numpy()
            faults.add(objects, f"{name}: {self.fields.get(name)} is an object; name a field in it")
        columns |= {
            "hashtags": fields["hashtags"].tags(found, size, separator),
            "text": plain_text(columns["text"]),
            "lang": languages(columns["lang"]),
            "kind": _kinds(columns["kind"], marks.pop("edit"), marks.pop("delete")),
            "userWeight": _set(columns["userWeight"], marks.pop("bot"), "0"),
        }
        return pl.DataFrame({**columns, **marks, "reason": faults.reasons})

    def described(self) -> dict[str, str]:
        """The fields of events and the usual rules that it has, for people to read."""
        rules = {f"{name} if": text for name, text in self.rules.items() if name in RULES}
        fields = {name: text.replace('"', "") for name, text in self.fields.items() if name in FIELDS}
        return {name: text for name, text in (fields | rules).items() if text}


def user_mapping(fields: dict[str, str], rules: dict[str, str]) -> Mapping:
    """The mapping of the settings. A field that they leave out is looked for under its own name."""
    for setting, given, known in (("source_fields", fields, FIELDS), ("source_rules", rules, RULES)):
        for name, text in given.items():
            try:
                if name not in known:
                    raise UpswellError(f"the names are {', '.join(known)}")
                (Field if known is FIELDS else Rule)(text)
            except UpswellError as error:
                raise UpswellError(f"Bad setting {setting}.{name}: {error}.") from None
    # A visibility beside the id or the text is heeded unasked, so that forgetting it leaks nothing.
    beside = {
        ".".join(f'"{key}"' for key in (*path[:length], "visibility"))
        for name in ("postId", "text", "hashtags")
        for path in Field(fields.get(name, "")).paths
        for length in range(len(path))
        if all(isinstance(key, str) for key in path[:length])
    }
    own = {name: name for name in FIELDS} | {"visibility": " | ".join(sorted(beside)) or "visibility"}
    if "text" in fields:  # someone who names the text wants its tags
        del own["hashtags"]
    return Mapping({**own, **fields}, rules)


def to_events(records: pl.DataFrame, mapping: Mapping) -> pl.DataFrame:
    """Applies the rules to what `Mapping.read` gave. Other columns go along, and the order is kept.

    An edit that holds its post's time and author is sent as the post too, since the post itself may never
    have been seen. If it has, that is a repeat.
    """
    refused = pl.col("reason").is_not_null()
    if records["skip"].any() or not records["public"].all():
        withdrawn = ~pl.col("public") & IS_EDIT
        records = records.with_columns(kind=pl.when(withdrawn).then(pl.lit("delete")).otherwise("kind"))
        records = records.filter(
            (~pl.col("skip") & (pl.col("public") | IS_DELETE))
            | pl.col("reason").str.starts_with("event:").fill_null(False)
        )
    if records["postId"].has_nulls():
        missing = pl.when(pl.col("postId").is_null()).then(
            pl.lit(f"postId: nothing at {mapping.fields.get('postId') or 'any path'}")
        )
        records = records.with_columns(reason=pl.coalesce("reason", missing))
    if records["kind"].null_count() == len(records):
        return records
    if (deletes := records["kind"].eq_missing("delete")).any():
        rest = [name for name in EVENT_FIELDS if name not in ("postId", "kind", "hashtags")]
        records = records.with_columns(
            *(records[name].clone().scatter(deletes.arg_true(), None) for name in rest),
            hashtags=pl.when(IS_DELETE).then(pl.lit([], pl.List(pl.String))).otherwise("hashtags"),
        )
    has_author = pl.col("userId").is_not_null() | (mapping.fields.get("userId", "") in ("", "userId"))
    whole = records.select(IS_EDIT & ~refused & pl.col("timestamp").is_not_null() & has_author).to_series()
    if whole.any():
        copies = whole.to_numpy() + 1
        first_copies = (np.cumsum(copies) - copies)[copies > 1]
        records = records[np.repeat(np.arange(len(records)), copies)].rechunk()
        records = records.with_columns(records["kind"].scatter(first_copies, None))
    return records


def encode_events(events: pl.DataFrame) -> list[bytes]:
    """One JSON message for each row."""
    filled = [name for name in EVENT_FIELDS if name in events and events[name].null_count() < len(events)]
    if not len(events):
        return []
    events.select(filled).write_ndjson(lines := io.BytesIO())
    return lines.getvalue().split(b"\n")[:-1]


def _kinds(words: pl.Series, edits: np.ndarray, deletes: np.ndarray) -> pl.Series:
    if words.null_count() < len(words):
        distinct = words.unique().drop_nulls()
        meant = distinct.str.strip_chars().str.to_lowercase().replace(OPERATIONS).replace("post", None)
        words = words.replace_strict(distinct, meant, return_dtype=pl.String)
    return _set(_set(words, edits, "edit"), deletes, "delete")


def _times(stamps: pl.Series) -> pl.Series:
    """0 is how Protobuf says that there is none."""
    if stamps.null_count() == len(stamps):
        return nulls(len(stamps), pl.String)
    return from_twitter(_set(stamps, (stamps == "0").fill_null(False).to_numpy(), None))


def _set(column: pl.Series, marks: np.ndarray, value: str | None) -> pl.Series:
    return column.clone().scatter(np.flatnonzero(marks), value) if marks.any() else column
