"""Blocks as a file: a CSV table of `hashtag` and `note`, or plain lines of one tag each."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from upswell.core.errors import UpswellError
from upswell.core.events.tags import tag_key
from upswell.core.moderation.decisions import Decision, asked

MAX_BLOCKS = 100_000  # in one file
TAG_COLUMNS = {"hashtag", "hashtags", "tag", "tags"}
SEPARATOR = re.compile(r"[,;\t]")
SEVERAL_TAGS = re.compile(r"[,;\t]|\s[#＃]")


def write_blocks(blocks: Iterable[Decision]) -> bytes:
    """A tag starts with # and a note that isn't words with ', so a spreadsheet finds no formula or date."""
    text = io.StringIO()
    rows = ((f"#{block.subject}", re.sub(r"^(?=[\W\d])", "'", block.note)) for block in blocks)
    # Quoted throughout, for spreadsheets that would split a line at a semicolon.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([("hashtag", "note"), *rows])
    return text.getvalue().encode("utf-8-sig")


def read_blocks(data: bytes) -> list[Decision]:
    """All of the file or none: the first bad line is an error."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UpswellError('The list of blocks is not UTF-8. Save it as "CSV UTF-8".') from None
    blocks: list[Decision] = []
    for line, tag, note in _entries(io.StringIO(text, newline=None).readlines()):
        try:
            blocks.append(asked("block", tag, note=note.removeprefix("'")))
        except UpswellError as error:
            raise UpswellError(f"Line {line}: {error}") from None
        if len(blocks) > MAX_BLOCKS:
            raise UpswellError(f"The list has more than {MAX_BLOCKS:,} tags. Split it.")
    return blocks


def _entries(lines: list[str]) -> Iterator[tuple[int, str, str]]:
    first = next((line for line in lines if line.strip()), "")
    # A lone "#hashtag" is a tag, not a header.
    header = [name.strip().strip('"').lower() for name in SEPARATOR.split(first)]
    if TAG_COLUMNS.isdisjoint(header):
        return _plain_lines(lines)
    separator = SEPARATOR.search(first)
    return _table(lines, header, separator.group() if separator else ",")


def _plain_lines(lines: list[str]) -> Iterator[tuple[int, str, str]]:
    for number, line in enumerate(lines, 1):
        tag = line.strip().rstrip(",;")
        if not tag_key(tag) or tag.startswith("# "):
            continue
        if SEVERAL_TAGS.search(tag) or tag[0] in "[{":
            raise UpswellError(
                f"Line {number} is not one tag. Give each its own line, or add the header `hashtag,note`."
            )
        yield number, tag.strip('"'), ""


def _table(lines: list[str], header: list[str], separator: str) -> Iterator[tuple[int, str, str]]:
    tag = next(name for name in header if name in TAG_COLUMNS)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows = (row for row in reader if "".join(row).strip())
    try:
        next(rows)
        for row in rows:
            if "".join(row[len(header) :]).strip():
                raise csv.Error("it has more columns than the header")
            cells = dict(zip(header, row, strict=False))
            yield reader.line_num, cells.get(tag, ""), cells.get("note", "")
    except csv.Error as error:
        raise UpswellError(f"Line {reader.line_num} is not valid CSV: {error}") from None
