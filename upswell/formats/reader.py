"""The one reader behind `upswell top`, `ingest` and `sample`: a pipeline from files to validated events.

Blocks keep their order. A bad row is counted with its reason and left out, and a file that gives no post is
an error that names the cause.
"""

import operator
import sys
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from upswell.core.errors import UpswellError
from upswell.core.events.decoding import FIELDS, NOT_UTF8, not_public
from upswell.core.events.parsing import Messages, check_events
from upswell.core.events.strings import as_arrow
from upswell.core.events.visibility import redacted
from upswell.core.wording import counted
from upswell.formats.detection import tables_in
from upswell.formats.files import DAMAGE, PIPE, Source, find_files, open_sources
from upswell.formats.ids import IdMaker
from upswell.formats.mapping.records import encode_events
from upswell.formats.platforms.history import History
from upswell.formats.rows import PendingRows, ReadOptions, Rows, Unreadable
from upswell.formats.tables.columns import LOOKED_FOR
from upswell.formats.tables.tag_rows import merged_by_post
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
    source: str
    endless: bool
    """Whether it comes from a pipe."""

    def untimed(self) -> tuple[int, int]:
        """How many of its posts have no time, and how many there are."""
        posts, stamps = self.messages.posts, self.rows.fields.columns["timestamp"]
        if not stamps.null_count:
            return 0, len(posts)
        counts = posts["reason"].is_null() & posts["kind"].is_in(["post", "search"])
        return int((pl.Series(stamps.is_null()) & counts).sum()), int(counts.sum())

    def encoded(self) -> list[bytes]:
        """The valid rows as messages for Kafka."""
        valid = self.messages.posts["reason"].is_null()
        if self.rows.messages is not None:
            return [message.strip() for message in redacted(self.rows.messages.filter(valid)).to_list()]
        events = pl.DataFrame([pl.Series(name, one) for name, one in self.rows.fields.columns.items()])
        if (hidden := not_public(self.rows.fields.columns["visibility"])).any():
            events = events.with_columns(pl.when(pl.Series(~hidden)).then(pl.exclude("postId")).name.keep())
            events = events.with_columns(events["kind"].scatter(hidden.nonzero()[0], "delete"))
        return encode_events(events.filter(valid))

    def keys(self) -> list[str | None] | None:
        """For `encoded`: an edit's post id, so that a post's edits share a partition and keep their order."""
        posts = self.messages.posts
        if not (edits := posts["kind"] == "edit").any():
            return None
        ids = pl.Series(self.rows.fields.columns["postId"])
        return ids.zip_with(edits, ids.clear(len(ids))).filter(posts["reason"].is_null()).to_list()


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
        self._history = History()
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
        valid, skipped, refused = self.valid, self.skipped, self.refused.copy()
        for name, pending in tables_in(source, self._options, self._history):
            yield from self._read_table(name, pending, bool(source.pipe))
        if source.damage:
            self.refused["file: damaged"] += 1
            self._warn(f"{source.name}: {source.damage}.")
        if self.valid == valid:
            raise Unreadable(_why_none(self.refused - refused, self.skipped - skipped))

    def _read_table(self, name: str, pending: Iterator[PendingRows], endless: bool) -> Iterator[Batch]:
        def checked(rows: Rows) -> Batch:
            rows = _dated(rows, self._options.default_time)
            return Batch(check_events(rows.fields, time.time_ns() // 1_000_000), rows, name, endless)

        # Working ahead would hold back a pipe's last rows until more came.
        run: Callable = map if endless else side_by_side
        ids, notes = IdMaker(self.numbered), set[str]()
        blocks = (rows if isinstance(rows, Rows) else rows() for rows in run(operator.call, pending))
        for batch in run(checked, map(ids.complete, merged_by_post(blocks))):
            self._count(batch)
            yield batch
            untimed = [] if self._options.default_time else _untimed(batch)
            for note in sorted({*batch.rows.notes, *untimed} - notes):
                self._warn(f"{name}: {note}.")
                notes.add(note)

    def _count(self, batch: Batch) -> None:
        reasons = batch.messages.posts["reason"]
        self.valid += reasons.null_count()
        self.uses += len(batch.messages.uses)
        self.skipped += batch.rows.skipped + int(not_public(batch.rows.fields.columns["visibility"]).sum())
        if reasons.null_count() == len(reasons):
            return
        reasons = reasons.replace({reason: f"{reason}; {hint}" for reason, hint in HINTS.items()})
        bad = reasons.is_not_null().arg_true()
        for row in bad if self._verbose else bad.head(max(SHOWN - self.refused.total(), 0)):
            self._warn(f"{batch.source}, {batch.rows.unit} {batch.rows.places[row]}: {reasons[row]}")
        self.refused.update(dict(reasons.drop_nulls().value_counts().iter_rows()))


def _why_none(refused: Counter[str], skipped: int) -> str:
    if refused:
        reason, count = refused.most_common(1)[0]
        return f"no readable post. {counted(count, 'row')} failed on {reason}."
    if skipped:
        return f"no public post among its {counted(skipped, 'record')}."
    return "no readable post, as it holds no row or record."


def _untimed(batch: Batch) -> list[str]:
    """Among old posts, one with no time would move the end of the input to the present, unseen."""
    untimed, posts = batch.untimed()
    if untimed and untimed == posts:
        return ["no column of times was found, so posts get the present time"]
    return ["some posts have no time, and get the present time"] * bool(untimed)


def _dated(rows: Rows, default_time: str) -> Rows:
    stamps = rows.fields.columns["timestamp"]
    if default_time in ("", "now") or not stamps.null_count:
        return rows
    rows.fields.columns["timestamp"] = as_arrow(pl.Series(stamps).fill_null(default_time))
    return replace(rows, messages=None)


def _is_stored(path: Path) -> bool:
    return str(path) != PIPE and path.is_file()
