"""Blocks as a file: a CSV table of `hashtag` and `note`, or plain lines of one tag each."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from upswell.core.errors import UpswellError
from upswell.core.events.tags import SIGNS, tag_key
from upswell.core.moderation.decisions import SEVERAL_TAGS, Decision, asked

MAX_BLOCKS = 100_000  # in one file
TAG_COLUMNS = (
    "hashtag",
    "tag",
    "keyword",
    "term",
)  # the first that a header has; also with "blocked" or an s
NOTE_COLUMNS = ("note", "reason", "comment")
SEPARATOR = re.compile(r"[,;\t]")


def write_blocks(blocks: Iterable[Decision]) -> bytes:
    """A tag starts with # and a note that isn't words with ', so a spreadsheet finds no formula or date."""
    text = io.StringIO()
    rows = ((f"#{block.subject}", re.sub(r"^(?=[\W\d])", "'", block.note)) for block in blocks)
    # Quoted throughout, for spreadsheets that would split a line at a semicolon.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([("hashtag", "note"), *rows])
    return text.getvalue().encode("utf-8-sig")


def read_blocks(data: bytes) -> list[Decision]:
    """All of the file or none: the first bad line is an error."""
    blocks: list[Decision] = []
    for line, tag, note in _entries(_lines(data)):
        try:
            blocks.append(asked("block", tag, note=note.removeprefix("'")))
        except UpswellError as error:
            raise UpswellError(f"Line {line}: {error}") from None
        if len(blocks) > MAX_BLOCKS:
            raise UpswellError(f"The list has more than {MAX_BLOCKS:,} tags. Split it.")
    return blocks


def unread_columns(data: bytes) -> list[str]:
    """The columns of a table that hold neither tags nor notes."""
    header = _header(_lines(data))
    tag = _tag_column(header)
    if tag is None:
        return []
    return [name for at, name in enumerate(header) if name and at != tag and _kind(name) not in NOTE_COLUMNS]


def _lines(data: bytes) -> list[str]:
    try:
        return io.StringIO(data.decode("utf-8-sig"), newline=None).readlines()
    except UnicodeDecodeError:
        raise UpswellError('The list of blocks is not UTF-8. Save it as "CSV UTF-8".') from None


def _header(lines: list[str]) -> list[str]:
    return [name.strip().strip('"') for name in SEPARATOR.split(next(filter(str.strip, lines), ""))]


def _kind(column: str) -> str:
    """A lone "#hashtag" is a tag, not a header."""
    return re.sub(r"^(?:blocked|banned)[ _-]?|s?:?$", "", column.lower())


def _tag_column(header: list[str]) -> int | None:
    kinds = list(map(_kind, header))
    return next((kinds.index(kind) for kind in TAG_COLUMNS if kind in kinds), None)


def _entries(lines: list[str]) -> Iterator[tuple[int, str, str]]:
    header = _header(lines)
    if (tag := _tag_column(header)) is not None:
        separator = SEPARATOR.search(next(filter(str.strip, lines)))
        return _table(lines, header, tag, separator.group() if separator else ",")
    entries = list(_plain_lines(lines))
    signed = [tag.startswith(tuple(SIGNS)) for _, tag, _ in entries]
    if len(signed) > 2 and not signed[0] and all(signed[1:]):
        line, first, _ = entries[0]
        raise UpswellError(
            f"Line {line} looks like a heading. Remove it, or write it as #{first} to block it."
        )
    return iter(entries)


def _plain_lines(lines: list[str]) -> Iterator[tuple[int, str, str]]:
    for number, line in enumerate(lines, 1):
        tag = line.strip().rstrip(",;")
        if not tag_key(tag) or tag.startswith("# "):
            continue
        if SEPARATOR.search(tag) or SEVERAL_TAGS.search(tag) or tag[0] in "[{":
            raise UpswellError(
                f"Line {number} is not one tag. Give each its own line, or add the header `hashtag,note`."
            )
        yield number, tag.strip('"'), ""


def _table(lines: list[str], header: list[str], tag: int, separator: str) -> Iterator[tuple[int, str, str]]:
    notes = [at for at, name in enumerate(header) if _kind(name) in NOTE_COLUMNS]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows = (row for row in reader if "".join(row).strip())
    try:
        next(rows)
        for row in rows:
            if "".join(row[len(header) :]).strip():
                raise csv.Error("it has more columns than the header")
            cells = row + [""] * len(header)
            name = cells[tag].strip()
            # An export's sign says that all that follows is one tag or search.
            if SEVERAL_TAGS.search(name) or (re.search(r"[,;\t\n]", name) and name[0] not in SIGNS):
                raise UpswellError(f"Line {reader.line_num} is not one tag. Give each its own row.")
            yield reader.line_num, name, "; ".join(filter(None, (cells[at].strip() for at in notes)))
    except csv.Error as error:
        raise UpswellError(f"Line {reader.line_num} is not valid CSV: {error}") from None
