"""Tells a file's format by its first bytes, and hands it to that format's reader.

A file of no known format is refused. A reader that is slow to import is loaded only when it is needed.
"""

import codecs
import re
import shutil
from collections.abc import Iterator
from itertools import chain
from tempfile import TemporaryFile

from upswell.formats.documents.records import json_items, json_lines
from upswell.formats.documents.routes import JsonFile
from upswell.formats.files import BLOCK_BYTES, JSON_SUFFIXES, TABLE_SUFFIXES, Source, whole_lines
from upswell.formats.platforms.conversion import decoded
from upswell.formats.platforms.fediverse import as_frames
from upswell.formats.platforms.history import History
from upswell.formats.platforms.x_archive import ASSIGNMENT, Archive, without_assignment
from upswell.formats.rows import PendingRows, ReadOptions, Unreadable
from upswell.formats.tables.columns import LOOKED_FOR
from upswell.formats.tables.delimited import read_delimited

FIRST_LINES = 20
PARQUET, WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SERVER_SENT = re.compile(rb"(?:\s*:.*\n)*\s*(?:event: ?[\w.]+\s*\n|data: ?\{|:(?:\)|thump)\s*$)")
MARKUP = re.compile(rb"(?i)\s*<(?:\?xml|!doctype|html|rss|feed)\b")


def tables_in(
    source: Source, options: ReadOptions, history: History
) -> Iterator[tuple[str, Iterator[PendingRows]]]:
    """The name and rows of the file, or of each sheet of a workbook."""
    start = source.file.peek(4)[:4]
    if start != PARQUET and start not in WORKBOOKS:
        yield source.name, _text_rows(source, options, history)
        return
    with TemporaryFile() as copy:
        # These are read from their end, which a pipe or a compressed file can't give.
        if not source.stored:
            shutil.copyfileobj(source.file, copy)
            copy.seek(0)
        file = source.file if source.stored else copy
        if start == PARQUET:
            from upswell.formats.tables.parquet import read_parquet

            yield source.name, read_parquet(source.name, file, options)
        else:
            from upswell.formats.tables.workbooks import read_workbook

            yield from read_workbook(source.name, file, options)


def _text_rows(source: Source, options: ReadOptions, history: History) -> Iterator[PendingRows]:
    head, rest = _opened(source, options)
    blocks, prepare = chain([head], rest), None
    named_table = not source.suffixes.isdisjoint(TABLE_SUFFIXES)
    first, *others = head.lstrip().split(b"\n", FIRST_LINES)[:FIRST_LINES]
    has_objects = any(line.startswith(b"{") and isinstance(decoded(line), dict) for line in [first, *others])
    if MARKUP.match(head):
        raise Unreadable("HTML or XML, which can't be read. Save the posts as CSV, JSON or a workbook.")
    if ASSIGNMENT.match(head) and not named_table:
        records, unit = json_items(without_assignment(head, rest), True), "item"
        prepare = Archive(head, source.beside).completed
    elif SERVER_SENT.match(head):
        records, unit = json_lines(as_frames(whole_lines(blocks))), "line"
    elif first.startswith(b"[") and not named_table:
        is_pages = (source.pipe or any(map(bytes.strip, others))) and decoded(first) is not None
        records, unit = (json_lines(blocks), "line") if is_pages else (json_items(blocks, True), "item")
    elif has_objects:
        records, unit = json_lines(blocks), "line"
    elif first.startswith(b"{") and first.rstrip().endswith((b"{", b"[", b",")):
        records, unit = json_items(blocks, False), "item"
    elif first.startswith(b"{") or source.suffixes & JSON_SUFFIXES:
        records, unit = json_lines(blocks), "line"
    else:
        yield from read_delimited(source.name, blocks, options, surely=named_table)
        return
    yield from JsonFile(source.name, unit, options, history, prepare).read(records)


def _opened(source: Source, options: ReadOptions) -> tuple[bytes, Iterator[bytes]]:
    """The text up to at least its first line's end, and the blocks after that."""
    blocks, head = source.blocks(options.encoding), b""
    for block in blocks:
        head += block
        if len(head) >= BLOCK_BYTES or b"\n" in head.removeprefix(codecs.BOM_UTF8).lstrip():
            break
    head = head.removeprefix(codecs.BOM_UTF8)
    if not head.strip():
        raise Unreadable(f"{source.damage or 'the file is empty'}. {LOOKED_FOR}")
    if head[257:262] == b"ustar":
        raise Unreadable("a tar archive. Unpack it, and name the folder.")
    if head[:4096].count(b"\0") > 16 or head.startswith(b"%PDF"):
        order = "le" if head[1:64:2].count(b"\0") > 24 else "be" if head[:64:2].count(b"\0") > 24 else ""
        advice = f" If it is UTF-16, add --encoding utf-16-{order}." * bool(order)
        raise Unreadable(f"not text, Parquet, a workbook or a known compression.{advice}")
    if b"\r" in head and b"\n" not in head.rstrip():
        mended = (block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for block in blocks)
        return head.replace(b"\r", b"\n"), mended
    return head, blocks
