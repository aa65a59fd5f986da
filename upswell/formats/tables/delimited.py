"""Reads CSV and its kin with Arrow, a block at a time, and keeps the line that each row starts on.

The header is the line, and the separator the one, that name the most fields. A bad row spoils no other.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from upswell.core.events.decoding import NOT_UTF8
from upswell.core.events.limits import MAX_EVENT_BYTES
from upswell.formats.files import whole_lines
from upswell.formats.rows import PendingRows, ReadOptions, Unreadable
from upswell.formats.tables.columns import LOOKED_FOR, match_columns
from upswell.formats.tables.table import Table

SEPARATORS = ",\t;|"
TITLE_LINES = 50
# Unicode keeps these two for a program's own use. One stands for an invalid byte, and one ends a block.
INVALID, END = "\ufdd0", "\ufdd1"
CELLS = pl.exclude("line", "span", "reason")


@dataclass
class Header:
    index: int
    separator: str
    names: list[str]


def read_delimited(
    source: str, blocks: Iterator[bytes], options: ReadOptions, unit: str = "line", surely: bool = True
) -> Iterator[PendingRows]:
    """`surely` says that the file is known to be a table, by its name or its format."""
    blocks, head = map(_valid, whole_lines(blocks)), b""
    # A pipe may bring a title well before the header.
    for block in blocks:
        head += block
        lines = head.split(b"\n", TITLE_LINES)
        header = find_header(lines[:TITLE_LINES], options)
        if len(lines) > TITLE_LINES or len(match_columns(header.names, options.columns)) > 1:
            break
    if not _is_header(header, lines, options, surely):
        opening = head.lstrip()[:40].decode(errors="replace").partition("\n")[0]
        raise Unreadable(f'not JSON or a table with a header: it begins "{opening}". {LOOKED_FOR}')
    table = Table(source, header.names, options)
    body = chain([b"\n".join(lines[header.index + 1 :])], blocks)
    for records in _whole_records(body, header):
        records = _without_filler(records, header.names)
        cells = records.select(CELLS).rename(dict(zip(records.columns, header.names, strict=False)))
        yield table.pending(cells, records["line"].to_numpy(), unit, records["reason"])


def _valid(block: bytes) -> bytes:
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n")
    try:
        block.decode()
    except UnicodeDecodeError:
        return re.sub("[\udc80-\udcff]", INVALID, block.decode(errors="surrogateescape")).encode()
    return block


def find_header(lines: list[bytes], options: ReadOptions) -> Header:
    """The line and separator that name the most fields."""

    def merit(header: Header) -> tuple:
        fields = match_columns(header.names, options.columns).keys()
        return (
            bool(fields & {"hashtags", "text"}),
            len(fields),
            len(header.names) > 1,
            -header.index,
            len(header.names),
        )

    headers = (
        Header(
            index,
            separator,
            [name.strip() for name in _cells(line[:65_536].decode(errors="ignore"), separator)],
        )
        for index, line in enumerate(lines)
        for separator in SEPARATORS
    )
    best = max(headers, key=merit)
    best.names = [
        f"{name} ({n + 1})" if name in best.names[:n] else name for n, name in enumerate(best.names)
    ]
    return best


def _is_header(header: Header, lines: list[bytes], options: ReadOptions, surely: bool) -> bool:
    """In prose, markup or code, a line such as `text:` or `<body>` may happen to name one field."""
    named = match_columns(header.names, options.columns)
    if len(named) != 1:
        return bool(named) or len(header.names) > 1 or surely
    alone = sum(map(bool, header.names)) == 1
    is_first = not any(line.strip() for line in lines[: header.index])
    if not alone and (surely or is_first):
        return True
    return (surely or is_first) and not re.search(r"[:=<>{}\[\]]", next(iter(named.values())))


def _cells(record: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader(io.StringIO(record), delimiter=separator, skipinitialspace=True), [])
    return []


def _whole_records(blocks: Iterator[bytes], header: Header) -> Iterator[pl.DataFrame]:
    """Carries a record that a block cuts inside its quotes over to the next block."""
    line, rest = header.index + 2, b""
    for block in chain(blocks, [None]):
        text, rest = rest + (block or b""), b""
        while text:
            records = _records(text + f"{END}\n".encode(), header, line)
            # The last record is the end mark, alone or inside a quote that is still open.
            last_line, span = records.select("line", "span").row(-1)
            rest = text.split(b"\n", last_line - line)[-1] if span > 1 else b""
            line, text = last_line, b""
            if rest and (block is None or len(rest) > MAX_EVENT_BYTES):
                line, text, rest = line + 1, rest.partition(b"\n")[2], b""
                records[-1, "reason"] = "row: a quote opens here and is not closed"
                yield records
            else:
                yield records[:-1]


def _records(text: bytes, header: Header, first_line: int) -> pl.DataFrame:
    """The cells of each record, its `span` in lines, any `reason` to refuse it, and its first `line`."""
    uneven: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven.append(row)
        return "skip"

    names = [str(number) for number in range(len(header.names))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text)),
        pyarrow.csv.ParseOptions(
            delimiter=header.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    one_line_each = len(table) + len(uneven) == text.count(b"\n")
    breaks = pl.lit(0) if one_line_each else pl.sum_horizontal(CELLS.str.count_matches("\n", literal=True))
    records = pl.DataFrame(table).with_columns(span=breaks.cast(pl.Int64) + 1, reason=pl.lit(None, pl.String))
    if uneven:
        evened = pl.DataFrame([_evened(row.text, header) for row in uneven], records.schema, orient="row")
        numbers = np.array([row.number - 1 for row in uneven])
        records = pl.concat([records, evened])
        if numbers[0] < len(table):
            records = records[
                np.argsort(np.concatenate([np.delete(np.arange(len(records)), numbers), numbers]))
            ]
    if not text[:-4].isascii() and INVALID.encode() in text:
        invalid = pl.any_horizontal(CELLS.str.contains(INVALID, literal=True))
        records = records.with_columns(reason=pl.when(invalid).then(pl.lit(NOT_UTF8)).otherwise("reason"))
    return records.with_columns(line=first_line + pl.col("span").cum_sum() - pl.col("span"))


def _evened(record: str, header: Header) -> list:
    """Mends a row that leaves out empty cells at its end, adds some, or has spaces before its quotes."""
    cells, span, width = _cells(record, header.separator), record.count("\n") + 1, len(header.names)
    if span > 1 and len(cells) != width:
        reason = f"row: a quote opens here and takes in {span} lines"
    elif any(cell.strip() for cell in cells[width:]):
        reason = (
            f"row: has {len(cells)} cells, and the header {width}; text that holds the separator needs quotes"
        )
    elif not cells and record.strip():
        reason = "row: a cell is too large"
    else:
        return [*cells[:width], *[None] * (width - len(cells)), span, None]
    return [*[None] * width, span, reason]


def _without_filler(records: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Drops blank rows, and the headers of files that were joined end to end."""
    first = records["0"].str.contains(rf"^[\s\ufeff]*(?:{pl.escape_regex(names[0])})?\s*$").fill_null(True)
    rows = (first & records["reason"].is_null()).arg_true()
    for column, name in zip(records.select(CELLS), names, strict=True):
        cells = column.gather(rows).str.strip_chars("\ufeff \t\xa0").fill_null("")
        rows = rows.filter((cells == "") | (cells == name))
        if not len(rows):
            return records
    return records.filter(~pl.int_range(pl.len()).is_in(rows.cast(pl.Int64).implode()))
