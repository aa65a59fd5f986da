"""Cells of text to the fields of events, for CSV, Parquet and flat JSON alike."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.events.decoding import FIELDS, Faults, Fields
from upswell.core.events.limits import MAX_EVENT_BYTES
from upswell.core.events.strings import TEXT, as_arrow, layout, nulls, rows_holding
from upswell.core.events.times import EARLIEST_MILLISECONDS
from upswell.formats.columns import require_columns
from upswell.formats.dates import Dates
from upswell.formats.ids import ROUNDED_ID
from upswell.formats.rows import PendingRows, ReadOptions, Rows

# How databases, R, pandas and spreadsheets write an empty cell. NA is also a region's name.
BLANKS = ["", "NULL", "null", "None", "NaN", "nan", "NaT", "\\N", "N/A", "n/a", "#N/A", "<NA>", "-"]
PRIVATE = ["unlisted", "private", "direct", "followers", "limited", "local"]
TAG_IN_CELL = r"""[^\s,;|，、\[\]{}()'"‘’“”#＃]+"""
NAMED_TAG = r"""['"](?:text|tag|name)['"]\s*:\s*u?['"]([^'"]*)['"]"""
# How R and Python write lists, beyond brackets and quotes.
WRAPPING = r"""^c\(|^character\(0\)$|^list\(\)$|^set\(\)$|([\[ ])u['"]"""


class Table:
    """One file's columns, matched with fields."""

    def __init__(self, source: str, names: Sequence[str], options: ReadOptions) -> None:
        self.columns = require_columns(names, options.columns)
        self._dates = Dates(source, options)
        self._started = False
        self._bare_ids = "postId" not in options.columns and self.columns.get("postId", "").lower() == "id"

    def pending(
        self, cells: pl.DataFrame, places: np.ndarray, unit: str, reasons: pl.Series | None = None
    ) -> PendingRows:
        """Takes text, or lists of text for tags. `reasons` are for rows that are already refused."""
        work = partial(self._rows, cells, places, unit, reasons)
        if self._started:
            return work
        # The first rows settle the order of day and month, so no others may overtake them.
        rows, self._started = work(), True
        rows.numbered = self._bare_ids and _count_up(pl.Series(rows.fields.columns["postId"]))
        return lambda: rows

    def _rows(self, cells: pl.DataFrame, places: np.ndarray, unit: str, reasons: pl.Series | None) -> Rows:
        size, reasons = len(cells), nulls(len(cells), pl.String) if reasons is None else reasons
        table = pl.DataFrame([_cleaned(field, cells[name]) for field, name in self.columns.items()])
        if not (kept := _are_public_posts(table) | reasons.is_not_null()).all():
            cells, table, reasons = cells.filter(kept), table.filter(kept), reasons.filter(kept)
            places = places[kept.to_numpy()]
        faults = Faults(len(cells))
        faults.add_each(reasons)
        sizes = table.select(pl.sum_horizontal(0, pl.col(pl.String).str.len_bytes())).to_series()
        faults.add(
            (sizes > MAX_EVENT_BYTES).arg_true().to_numpy(), f"event: larger than {MAX_EVENT_BYTES:,} bytes"
        )
        values = {field: table[field] for field in FIELDS if field in table.columns}
        if "clock" in table.columns and "timestamp" in values:
            values["timestamp"] = table.select(_WITH_CLOCK).to_series()
        for field in values.keys() & {"timestamp", "userCreatedAt"}:
            if self._dates.are_ready(values[field]):
                continue
            times = self._dates.times(values[field], places, unit)
            unread = (times.is_null() & values[field].is_not_null()).arg_true().to_numpy()
            faults.add(unread, f"{field}: not a date that can be read; --date-format names other forms")
            values[field] = _written(times)
        if "lang" in values:
            values["lang"] = _languages(values["lang"])
        if "hashtags" in values and values["hashtags"].dtype == pl.String:
            values["hashtags"] = _split_tags(values["hashtags"])
        if "postId" in values and _cut_to_15_digits(values["postId"]):
            del values["postId"]
        notes: tuple[str, ...] = ()
        if "timestamp" not in values:
            notes += ("no column of times was found, so posts get the present time",)
        if "userId" in values and values["userId"].str.contains(ROUNDED_ID).any():
            notes += ("a spreadsheet has rounded user ids, so some authors may count as one",)
        empty = {
            field: pa.nulls(len(cells), pa.large_list(TEXT) if field == "hashtags" else TEXT)
            for field in FIELDS
            if field not in values
        }
        fields = Fields({field: as_arrow(column) for field, column in values.items()} | empty, faults)
        return Rows(fields, places, unit, lambda: _joined(cells), skipped=size - len(cells), notes=notes)


# By a cell's first byte.
_LONGEST_UNTIDY = np.zeros(256, np.int64)
_LONGEST_UNTIDY[[ord(blank[0]) for blank in BLANKS if blank]] = max(map(len, BLANKS))
_LONGEST_UNTIDY[list(b" ='")] = MAX_EVENT_BYTES
_WITH_CLOCK = (
    pl.when(~pl.col("timestamp").str.contains(":") & pl.col("clock").str.contains("^[0-9]{1,2}:"))
    .then(pl.format("{} {}", "timestamp", "clock"))
    .otherwise("timestamp")
)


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


def _are_public_posts(table: pl.DataFrame) -> pl.Series:
    """A footer, such as a row of totals, has no time and nothing that could hold a tag."""
    kept = pl.lit(True)
    if "timestamp" in table.columns:
        kept = pl.any_horizontal(pl.col("^(?:timestamp|hashtags|kind)$").is_not_null())
        if "text" in table.columns:
            kept |= (pl.col("text") != "").fill_null(False)
    if "visibility" in table.columns:
        kept &= ~pl.col("visibility").str.to_lowercase().is_in(PRIVATE).fill_null(False)
    return table.with_columns(kept=kept)["kept"]


def _languages(cells: pl.Series) -> pl.Series:
    """The first code of `en, fr` or `['en']`. A cell with none is no reason to lose a post."""
    distinct = cells.unique()
    codes = distinct.str.extract(r"^\W*([A-Za-z]{1,16})(?:$|\P{L})")
    return cells if codes.equals(distinct) else cells.replace(distinct, codes)


def _written(times: pl.Series) -> pl.Series:
    """As Unix time, unless so early that milliseconds would be taken for seconds."""
    texts = times.cast(pl.String)
    if len(early := (times < EARLIEST_MILLISECONDS).arg_true()):
        texts.scatter(early, times.gather(early).cast(pl.Datetime("ms")).cast(pl.String))
    return texts


def _split_tags(cells: pl.Series) -> pl.Series:
    """`#a #b`, `a,b`, `['a', 'b']` and `[{"tag": "a"}, {"tag": "b"}]` are all a and b."""
    for separator in " ,":  # a plain split takes a third of the time
        if cells.str.contains(rf"^#?\w+(?:{separator}#?\w+)*$").all():
            return cells.str.split(separator)
    if not cells.str.contains(r"""[\\({]|u['"]""").any():
        return cells.str.extract_all(TAG_IN_CELL)
    if len(rows := cells.str.contains(r"\\[uxU]").arg_true()):
        cells = cells.scatter(rows, [_unescaped(cell) for cell in cells.gather(rows)])
    if len(rows := cells.str.contains(r"""\{\s*u?['"]\w+['"]\s*:""").arg_true()):
        names = cells.gather(rows).str.extract_all(NAMED_TAG).list.join(" ").str.replace_all(NAMED_TAG, "$1")
        cells = cells.scatter(rows, names)
    return cells.str.replace_all(WRAPPING, "$1").str.extract_all(TAG_IN_CELL)


def _unescaped(cell: str) -> str:
    try:
        text = cell.encode("ascii", "backslashreplace").decode("unicode_escape")
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        return cell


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
