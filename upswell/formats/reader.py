"""The one reader behind `upswell top` and `upswell ingest`."""

import codecs
import operator
import shutil
import sys
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

import polars as pl

from upswell.core.errors import UpswellError
from upswell.core.events.decoding import FIELDS, NOT_UTF8
from upswell.core.events.parsing import Messages, check_events
from upswell.formats.columns import LOOKED_FOR
from upswell.formats.delimited import read_delimited
from upswell.formats.documents import decoded, json_items, json_lines, read_json
from upswell.formats.ids import IdMaker
from upswell.formats.rows import PendingRows, ReadOptions, Rows, Unreadable
from upswell.formats.sources import (
    BLOCK_BYTES,
    DAMAGE,
    JSON_SUFFIXES,
    PIPE,
    TABLE_SUFFIXES,
    Source,
    find_files,
    open_sources,
)
from upswell.threads import side_by_side

SHOWN = 20
HINTS = {
    NOT_UTF8: "name the file's encoding, such as --encoding cp1252",
    f"kind: must be {FIELDS['kind']}": "if the column means something else, add --column kind=",
}


@dataclass(frozen=True)
class Batch:
    messages: Messages
    rows: Rows

    def encoded(self) -> list[bytes]:
        """The valid rows as messages for Kafka."""
        valid = self.messages.posts["reason"].is_null()
        if self.rows.messages is not None:
            return [message.strip() for message in self.rows.messages.filter(valid).to_list()]
        filled = (
            pl.Series(name, one)
            for name, one in self.rows.fields.columns.items()
            if one.null_count < len(one)
        )
        return pl.DataFrame(filled).filter(valid).write_ndjson().encode().splitlines() if valid.any() else []


class Reader:
    """Reads files in the order given, and keeps count of what it read and refused."""

    def __init__(
        self, names: Iterable[str], options: ReadOptions, warn: Callable[[str], None], verbose: bool = False
    ) -> None:
        self._groups = {name: find_files(name) for name in names}
        self._options, self._warn, self._verbose = options, warn, verbose
        paths = [path for group in self._groups.values() for path in group]
        self.size = sum(path.stat().st_size for path in paths) if all(map(_is_stored, paths)) else None
        """Bytes to read; None if a pipe is among the files."""
        self.position = self.valid = self.uses = self.skipped = 0
        self.refused: Counter[str] = Counter()
        self.numbered: list[str] = []
        """The first row of each table whose ids count 1, 2, 3."""

    def __iter__(self) -> Iterator[Batch]:
        for name, paths in self._groups.items():
            before = self.valid
            errors: list[str] = []
            for path in paths:
                yield from self._read_file(path, errors)
            # Among many files, one that is empty or of another kind must not stop the rest.
            if self.valid == before:
                raise UpswellError(errors[0] if errors else f"{name}: no readable post. {LOOKED_FOR}")
            for error in errors:
                self._warn(f"Left out {error}")

    def _read_file(self, path: Path, errors: list[str]) -> Iterator[Batch]:
        start = self.position
        try:
            with (
                open(sys.stdin.fileno(), "rb", closefd=False)
                if str(path) == PIPE
                else path.open("rb") as file
            ):
                for source in open_sources(path, file):
                    before = self.valid
                    try:
                        for batch in self._read_source(source):
                            self.position = start + (file.tell() if file.seekable() else 0)
                            yield batch
                    except Unreadable as error:
                        if self.valid > before:
                            raise UpswellError(f"{source.name}: {error}") from None
                        errors.append(f"{source.name}: {error}")
        except UnicodeError as error:
            raise UpswellError(f"{path}: {error}. Name the file's encoding with --encoding.") from None
        except (*DAMAGE, zipfile.LargeZipFile, NotImplementedError) as error:
            raise UpswellError(
                f"{path} can't be read: {getattr(error, 'strerror', None) or error}."
            ) from None

    def _read_source(self, source: Source) -> Iterator[Batch]:
        # Working ahead would hold back a pipe's last rows until more came.
        run: Callable = map if source.pipe else side_by_side
        ids, before, notes = IdMaker(self.numbered), self.valid, set[str]()
        complete = map(ids.complete, run(operator.call, _pending_rows(source, self._options)))
        for batch in run(_checked, complete):
            for note in sorted({*batch.rows.notes, *_untimed(batch)} - notes):
                self._warn(f"{source.name}: {note}.")
                notes.add(note)
            self._count(source, batch)
            yield batch
        if source.damage:
            self.refused["file: damaged"] += 1
            self._warn(f"{source.name}: {source.damage}.")
        if self.valid == before:
            raise Unreadable(f"no readable post. {LOOKED_FOR}")

    def _count(self, source: Source, batch: Batch) -> None:
        reasons = batch.messages.posts["reason"]
        self.valid += reasons.null_count()
        self.uses += len(batch.messages.uses)
        self.skipped += batch.rows.skipped
        if reasons.null_count() == len(reasons):
            return
        reasons = reasons.replace({reason: f"{reason}; {hint}" for reason, hint in HINTS.items()})
        bad = reasons.is_not_null().arg_true()
        for row in bad if self._verbose else bad.head(max(SHOWN - self.refused.total(), 0)):
            self._warn(f"{source.name}, {batch.rows.unit} {batch.rows.places[row]}: {reasons[row]}")
        self.refused.update(dict(reasons.drop_nulls().value_counts().iter_rows()))


def _untimed(batch: Batch) -> list[str]:
    """Among old posts, one with no time would move the end of the input to the present, unseen."""
    stamps, posts = batch.rows.fields.columns["timestamp"], batch.messages.posts
    if not 0 < stamps.null_count < len(stamps):
        return []
    untimed = pl.Series(stamps.is_null()) & posts["reason"].is_null() & (posts["kind"] != "delete")
    return ["some posts have no time, and get the present time"] * untimed.any()


def _is_stored(path: Path) -> bool:
    return str(path) != PIPE and path.is_file()


def _checked(rows: Rows) -> Batch:
    return Batch(check_events(rows.fields, time.time_ns() // 1_000_000), rows)


def _pending_rows(source: Source, options: ReadOptions) -> Iterator[PendingRows]:
    if source.file.peek(4).startswith(b"PAR1"):
        from upswell.formats.parquet import read_parquet  # slow to import

        with TemporaryFile() as copy:
            # Parquet is read from its end, which a pipe or a compressed file can't give.
            if not (direct := source.stored):
                shutil.copyfileobj(source.file, copy)
            yield from read_parquet(source.name, source.file if direct else copy, options)
        return
    blocks, head = source.blocks(options.encoding), b""
    for block in blocks:
        head += block
        if len(head) >= BLOCK_BYTES or b"\n" in head.removeprefix(codecs.BOM_UTF8).lstrip():
            break
    head = head.removeprefix(codecs.BOM_UTF8)
    if not head.strip():
        raise Unreadable(f"{source.damage or 'the file is empty'}. {LOOKED_FOR}")
    if head[:4096].count(b"\0") > 16:
        raise Unreadable("not text, Parquet or a known compression. For UTF-16, add --encoding utf-16-le.")
    blocks = chain([head], blocks)
    if b"\r" in head and b"\n" not in head.rstrip():
        head, blocks = (
            head.replace(b"\r", b"\n"),
            (block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for block in blocks),
        )
    first, *others = head.lstrip().split(b"\n", SHOWN)[:SHOWN]
    has_objects = any(line.startswith(b"{") and isinstance(decoded(line), dict) for line in [first, *others])
    if first.startswith(b"[") and source.suffixes.isdisjoint(TABLE_SUFFIXES):
        is_pages = (source.pipe or any(map(bytes.strip, others))) and decoded(first) is not None
        records, unit = (json_lines(blocks), "line") if is_pages else (json_items(blocks, True), "item")
    elif has_objects:
        records, unit = json_lines(blocks), "line"
    elif first.rstrip() == b"{":
        records, unit = json_items(blocks, False), "item"
    elif first.startswith(b"{") or source.suffixes & JSON_SUFFIXES:
        records, unit = json_lines(blocks), "line"
    else:
        yield from read_delimited(source.name, blocks, options)
        return
    yield from read_json(source.name, records, unit, options)
