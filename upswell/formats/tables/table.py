"""Cleans a table's cells and turns them into the fields of events, for CSV, Parquet, workbooks and flat JSON.

What must hold for a whole file, such as the order of day and month, is settled by its first block.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from upswell.core.events.decoding import FIELDS, Faults, not_public
from upswell.core.events.limits import MAX_EVENT_BYTES
from upswell.core.events.strings import as_arrow, layout, nulls, rows_holding
from upswell.core.events.times import EARLIEST_MILLISECONDS
from upswell.formats.cells.dates import Dates
from upswell.formats.cells.tags import are_separated, split_tags
from upswell.formats.cells.text import RETWEET, languages, plain_text, uncut
from upswell.formats.ids import ROUNDED_ID
from upswell.formats.rows import PendingRows, ReadOptions, Rows, fields_of
from upswell.formats.tables.columns import numbered_tags, require_columns
from upswell.formats.tables.tag_rows import has_row_per_tag

# How databases, R, pandas and spreadsheets write an empty cell. NA is also a region's name.
BLANKS = ["", "NULL", "null", "None", "NaN", "nan", "NaT", "\\N", "N/A", "n/a", "#N/A", "<NA>", "-"]
NO = ["false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso"]
UNREAD_TIME = (
    "not a date that can be read; --date-format names other forms, and --timezone a zone such as IST"
)


class Table:
    """One file's columns, matched with fields."""

    def __init__(self, source: str, names: Sequence[str], options: ReadOptions) -> None:
        self.columns = require_columns(names, options.columns)
        self.more_tags = numbered_tags(names, self.columns.get("hashtags", ""))
        self._options, self._dates = options, Dates(source, options)
        self._started = False
        self._separated: bool | None = None
        self._bare_ids = "postId" not in options.columns and self.columns.get("postId", "").lower() == "id"

    def pending(
        self, cells: pl.DataFrame, places: np.ndarray, unit: str, reasons: pl.Series | None = None
    ) -> PendingRows:
        """Takes text, or lists of text for tags. `reasons` are for rows that are already refused."""
        work = partial(self._rows, cells, places, unit, reasons)
        if self._started:
            return work
        # The first rows settle how the rest are read, so no others may overtake them.
        rows, self._started = work(), len(cells) > 0
        rows.numbered = self._bare_ids and _count_up(pl.Series(rows.fields.columns["postId"]))
        rows.per_tag = "kind" not in self.columns and has_row_per_tag(rows)
        return lambda: rows

    def _rows(self, cells: pl.DataFrame, places: np.ndarray, unit: str, reasons: pl.Series | None) -> Rows:
        size, reasons = len(cells), nulls(len(cells), pl.String) if reasons is None else reasons
        table = pl.DataFrame([_cleaned(field, cells[name]) for field, name in self.columns.items()])
        if self.more_tags:
            parts = [table["hashtags"], *(_cleaned(name, cells[name]) for name in self.more_tags)]
            table = table.with_columns(hashtags=pl.concat_list(parts).list.drop_nulls())
        table, kept = _public_posts(table, self._options.reposts)
        if not (kept := kept | reasons.is_not_null()).all():
            cells, table, reasons = cells.filter(kept), table.filter(kept), reasons.filter(kept)
            places = places[kept.to_numpy()]
        faults = Faults(len(cells))
        faults.add_each(reasons)
        sizes = table.select(pl.sum_horizontal(0, pl.col(pl.String).str.len_bytes())).to_series()
        faults.add(
            (sizes > MAX_EVENT_BYTES).arg_true().to_numpy(), f"event: larger than {MAX_EVENT_BYTES:,} bytes"
        )
        values = self._values(table)
        for field in values.keys() & {"timestamp", "userCreatedAt"}:
            if self._dates.are_ready(values[field]):
                continue
            times = self._dates.times(values[field], places, unit)
            unread = (times.is_null() & values[field].is_not_null()).arg_true().to_numpy()
            faults.add(unread, f"{field}: {UNREAD_TIME}")
            values[field] = _written(times)
        notes: tuple[str, ...] = ()
        if "userId" in values and values["userId"].str.contains(ROUNDED_ID).any():
            notes += ("a spreadsheet has rounded user ids, so some authors may count as one",)
        return Rows(
            fields_of(values, faults),
            places,
            unit,
            lambda: _joined(cells),
            skipped=size - len(cells),
            notes=notes,
            form="a table",
            sources=self.columns,
        )

    def _values(self, table: pl.DataFrame) -> dict[str, pl.Series]:
        values = {field: table[field] for field in FIELDS if field in table and field != "visibility"}
        if "timestamp" in values:
            stamps = pl.col("timestamp")
            stamps = _with_clock(stamps) if "clock" in table else stamps
            values["timestamp"] = table.select(
                _with_offset(stamps) if "offset" in table else stamps
            ).to_series()
        if "lang" in values:
            values["lang"] = languages(values["lang"])
        if "text" in values:
            values["text"] = uncut(plain_text(values["text"]))
        if "hashtags" in values and values["hashtags"].dtype == pl.String:
            if not self._started:
                self._separated = self._has_one_tag_each(table) or are_separated(values["hashtags"]) or None
            values["hashtags"] = split_tags(values["hashtags"], self._separated, self._options.tag_separator)
        if "bot" in table:
            weights = values.get("userWeight", nulls(len(table), pl.String))
            values["userWeight"] = weights.clone().scatter(_is_set(table["bot"]).arg_true(), "0")
        if "postId" in values and _cut_to_15_digits(values["postId"]):
            del values["postId"]
        return values

    def _has_one_tag_each(self, table: pl.DataFrame) -> bool:
        """Under a name such as `tag`, and with a post in several rows, a cell's words are one tag."""
        singular = self.columns["hashtags"].lower().endswith(("tag", "name"))
        return singular and "postId" in table and table["postId"].drop_nulls().is_duplicated().any()


# By a cell's first byte.
_LONGEST_UNTIDY = np.zeros(256, np.int64)
_LONGEST_UNTIDY[[ord(blank[0]) for blank in BLANKS if blank]] = max(map(len, BLANKS))
_LONGEST_UNTIDY[list(b" ='")] = MAX_EVENT_BYTES


def _with_clock(dates: pl.Expr) -> pl.Expr:
    """A spreadsheet gives a date alone the time 00:00:00."""
    bare = dates.str.replace("[ T]00:00(?::00)?$", "")
    has_clock = pl.col("clock").str.contains(r"^\D*[0-9]{1,2}[:.h時时시] ?[0-9]")
    return (
        pl.when(~bare.str.contains(":") & has_clock).then(pl.format("{} {}", bare, "clock")).otherwise(dates)
    )


def _with_offset(stamps: pl.Expr) -> pl.Expr:
    """A column such as `+0300` is the zone of times that give none, or only its name."""
    local = stamps.str.extract(r"^(.*[0-9]:[0-9]{2}(?::[0-9]{2})?)(?: [^\s]+.*)?$")
    fixed = stamps.str.contains(r"(?i):[0-9.,]+ ?(?:[AP]M)? ?(?:Z|UTC|GMT|[+-][0-9:]+)$|[AP]M$")
    fits = pl.col("offset").str.contains("^[+-][0-9]{2}(?::?[0-9]{2})?$") & local.is_not_null() & ~fixed
    return pl.when(fits).then(local + pl.col("offset")).otherwise(stamps)


def _cleaned(field: str, cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.List and field != "hashtags":
        cells = cells.list.join(" ")
    if field == "userWeight":
        cells = cells.str.replace(",", ".", literal=True)
    if cells.dtype != pl.String or field == "text" or not len(rows := _untidy(cells)):
        return cells.alias(field)
    cell = pl.first()
    if field in ("timestamp", "lang", "userWeight", "userId"):
        cell = cell.str.normalize("NFC" if field == "userId" else "NFKC")
    cell = cell.str.strip_chars()
    if field in ("postId", "userId"):
        # A column with gaps turns whole numbers into floats, and ="…" or ' keeps a spreadsheet from rounding.
        cell = cell.str.replace(r"""^(?:([0-9]{1,15})\.0+|="(.*)"|'([0-9]+))$""", "$1$2$3")
    cell = pl.when(~cell.is_in(BLANKS if field == "region" else [*BLANKS, "NA"])).then(cell)
    return cells.alias(field).scatter(rows, cells.gather(rows).to_frame().select(cell).to_series())


def _untidy(cells: pl.Series) -> np.ndarray:
    """The rows that cleaning might change. Most need none, and their bytes tell that quickly."""
    offsets, data = layout(as_arrow(cells))
    if not len(data):
        return np.arange(len(cells))
    lengths = np.diff(offsets)
    first, last = data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")
    marked = (lengths <= _LONGEST_UNTIDY.take(first)) | (last == ord(" "))
    if (zero := last == ord("0")).any() and (data == ord(".")).any():
        marked |= zero
    if data.min() < ord(" ") or data.max() > ord("~"):
        marked[rows_holding(offsets, (data < ord(" ")) | (data > ord("~")))] = True
    return np.flatnonzero(marked)


def _public_posts(table: pl.DataFrame, reposts: bool) -> tuple[pl.DataFrame, pl.Series]:
    """Marks the rows to keep. An edit that isn't public stays, as a delete and without its content."""
    kept = pl.lit(True)
    if (
        "timestamp" in table
    ):  # a footer, such as a row of totals, has no time and nothing that could hold a tag
        kept = pl.any_horizontal(pl.col("^(?:timestamp|kind)$").is_not_null())
        if "hashtags" in table:
            listed = table["hashtags"].dtype == pl.List
            kept |= pl.col("hashtags").list.len() > 0 if listed else pl.col("hashtags").is_not_null()
        if "text" in table:
            kept |= pl.col("text") != ""
    if not reposts and "repost" in table:
        kept &= ~_is_set(table["repost"])
    if not reposts and "text" in table:
        kept &= ~pl.col("text").str.contains(RETWEET).fill_null(False)
    hidden = pl.Series(np.zeros(len(table), bool))
    if "visibility" in table:
        hidden |= pl.Series(not_public(as_arrow(table["visibility"])))
    if "private" in table:
        hidden |= _is_set(table["private"])
    if "kind" in table and hidden.any():
        taken_back = hidden & table["kind"].str.contains("(?i)^(?:edit|delete)$").fill_null(False)
        table = table.with_columns(pl.when(~taken_back).then(pl.exclude("postId")).name.keep())
        table = table.with_columns(table["kind"].scatter(taken_back.arg_true(), "delete"))
        hidden &= ~taken_back
    return table, table.with_columns(kept=kept)["kept"].fill_null(False) & ~hidden


def _is_set(flags: pl.Series) -> pl.Series:
    return (~flags.str.to_lowercase().is_in(NO)).fill_null(False)


def _written(times: pl.Series) -> pl.Series:
    """As Unix time, unless so early that milliseconds would be taken for seconds."""
    texts = times.cast(pl.String)
    if len(early := (times < EARLIEST_MILLISECONDS).arg_true()):
        texts.scatter(early, times.gather(early).cast(pl.Datetime("ms")).cast(pl.String))
    return texts


def _count_up(ids: pl.Series) -> bool:
    numbers = ids.cast(pl.Int64, strict=False).drop_nulls()
    return len(numbers) > 0 and numbers[0] in (0, 1) and (numbers.diff() == 1).all()


def _cut_to_15_digits(ids: pl.Series) -> bool:
    """A spreadsheet keeps 15 digits of a number and writes zeros for the rest."""
    return ids.str.contains("^[0-9]{15}00+$").all() and ids.null_count() < len(ids)


def _joined(cells: pl.DataFrame) -> pl.Series:
    texts = (column.list.join(" ") if column.dtype == pl.List else column for column in cells)
    joined = pl.concat_str((text.str.strip_chars() for text in texts), separator="\x1f", ignore_nulls=True)
    return pl.select(joined).to_series()
