"""Excel's and LibreOffice's workbooks, read by calamine and passed on as the CSV that each sheet would be.

Only the visible sheets that name the most fields are read, so a summary beside the posts adds nothing.
"""

import csv
import io
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from upswell.formats.rows import PendingRows, ReadOptions, Unreadable
from upswell.formats.tables.columns import match_columns
from upswell.formats.tables.delimited import TITLE_LINES, find_header, read_delimited

BLOCK_ROWS = 50_000
# Spreadsheets keep 15 digits of a number.
EXACT_BELOW = 1e15
SECOND = timedelta(seconds=1)


def read_workbook(
    source: str, file: Any, options: ReadOptions
) -> Iterator[tuple[str, Iterator[PendingRows]]]:
    """The name and the rows of each sheet of posts."""
    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = {
            about.name: book.get_sheet_by_name(about.name, load_merged_cells=False)
            for about in book.sheets_metadata
            if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet
        }
    except CalamineError as error:
        raise Unreadable(f"not a workbook that can be read: {error}.") from None
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.height}
    if not sheets:
        raise Unreadable("the workbook has no visible sheet with a cell in it.")
    merits = {name: _merit(sheet, options) for name, sheet in sheets.items()}
    for name, sheet in sheets.items():
        if merits[name] == max(merits.values()):
            title = f"{source}, sheet {name}" if len(sheets) > 1 else source
            yield title, read_delimited(title, _blocks(sheet), options, "row")


def _merit(sheet: Any, options: ReadOptions) -> tuple[bool, int]:
    header = find_header(_as_csv(islice(sheet.iter_rows(), TITLE_LINES)).split(b"\n"), options)
    fields = match_columns(header.names, options.columns).keys()
    return bool(fields & {"hashtags", "text"}), len(fields & {"postId", "timestamp", "userId"})


def _blocks(sheet: Any) -> Iterator[bytes]:
    rows = sheet.iter_rows()
    while block := _as_csv(islice(rows, BLOCK_ROWS)):
        yield block


def _as_csv(rows: Iterator[list]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue().encode()


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):  # on one line, so that lines count rows
        return cell.replace("\r", "").replace("\n", "\u2028")
    if isinstance(cell, float) and abs(cell) >= EXACT_BELOW:
        return f"{cell:.14E}"
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime):  # a day's fraction is seldom a whole second
        return str(datetime.min + round((cell - datetime.min) / SECOND) * SECOND)  # noqa: DTZ901
    return str(cell)
