"""Opens what the user named, as blocks of UTF-8: files, folders, globs and pipes, compressed or not.

Memory is bounded by `BLOCK_BYTES` and `MAX_LINE_BYTES`, and a quiet pipe holds back nothing that it gave.
"""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import re
import select
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from upswell.core.errors import UpswellError

PIPE = "-"
BLOCK_BYTES = 8 << 20
PIPE_PAUSE, PIPE_PATIENCE = 0.02, 0.2
MAX_LINE_BYTES = 64 << 20
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
TABLE_SUFFIXES = {".csv", ".tsv", ".tab"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
OTHER_SUFFIXES = {".parquet", ".txt", ".gz", ".bz2", ".xz", ".zst", ".zip", ""}
SUFFIXES = JSON_SUFFIXES | TABLE_SUFFIXES | WORKBOOK_SUFFIXES | OTHER_SUFFIXES
# Of the scripts in X's archive, these hold the account's tweets.
TWEET_SCRIPTS = re.compile(r"(?:(?:deleted-|community-)?tweets?(?:-part\d+)?|\d{4}_\d\d)\.js")
DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@dataclass
class Source:
    name: str
    file: Any
    pipe: Any
    """What to wait on, if the source may never end."""
    stored: bool = False
    """Whether `file` is on disk as it is read, so that it can be read in any order."""
    damage: str = ""
    """Why the blocks ended early."""
    beside: Callable[[str], bytes | None] = lambda _: None
    """The content of another file in the same folder."""

    @property
    def suffixes(self) -> set[str]:
        return set(PurePath(self.name.lower()).suffixes)

    def blocks(self, encoding: str) -> Iterator[bytes]:
        if self.file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) and encoding == "utf-8":
            encoding = "utf-16"
        if encoding == "utf-8":
            return self._stored_blocks()
        # Bytes that the encoding lacks stay invalid, so that only their rows are refused.
        texts = codecs.iterdecode(self._stored_blocks(), encoding, "surrogateescape")
        return (text.encode(errors="surrogateescape") for text in texts)

    def _stored_blocks(self) -> Iterator[bytes]:
        while not self.damage:
            chunks: list[bytes] = []
            size, deadline = 0, time.monotonic() + PIPE_PATIENCE
            try:
                while size < BLOCK_BYTES and (chunk := self.file.read1(BLOCK_BYTES - size)):
                    chunks.append(chunk)
                    size += len(chunk)
                    if self.pipe and (time.monotonic() > deadline or not _more_comes(self.pipe)):
                        break
            except DAMAGE as error:
                self.damage = f"the rest of the file can't be read: {error}"
            if not chunks:
                return
            yield b"".join(chunks)


def find_files(name: str) -> list[Path]:
    """The file itself, or the files of data in a folder or a glob, in order of name."""
    path = Path(name).expanduser()
    if name == PIPE or path.exists():
        matches = [path]
    else:
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207 (may be absolute)
        if not matches:
            raise UpswellError(f"{name}: no such file or folder.")
    files = [file for match in matches for file in (_inside(match) if match.is_dir() else [match])]
    if not files:
        raise UpswellError(f"{name}: the folder holds no JSON, CSV, TSV, Parquet or Excel file.")
    return list(dict.fromkeys(files))


def open_sources(path: Path, file: Any) -> Iterator[Source]:
    """One source, or one for each file of data in a ZIP archive."""
    name = "standard input" if str(path) == PIPE else str(path)
    pipe, start = None if file.seekable() else file, file.peek(6)
    if start.startswith(b"PK\x03\x04"):
        if pipe:
            raise UpswellError(f"{name}: a workbook or ZIP can't be read from a pipe. Name the file.")
        with zipfile.ZipFile(file) as archive:
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                file.seek(0)
                yield Source(name, file, pipe, stored=True)  # a workbook
                return
            for member in archive.infolist():
                if member.flag_bits & 1:
                    raise UpswellError(f"{name}: the archive is encrypted. Unpack it first.")
                if not member.is_dir() and _holds_data(PurePath(member.filename)):
                    beside = partial(
                        _beside, zipfile.Path(archive, member.filename[: member.filename.rfind("/") + 1])
                    )
                    yield Source(f"{name}/{member.filename}", archive.open(member), pipe, beside=beside)
        return
    decompress = next((opener for magic, opener in DECOMPRESSORS.items() if start.startswith(magic)), None)
    content, beside = decompress(file) if decompress else file, partial(_beside, path.parent)
    yield Source(name, content, pipe, stored=not (pipe or decompress), beside=beside)


def whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Blocks that end with a line's end. A line is cut just past MAX_LINE_BYTES, to be refused later."""
    rest = b""
    for block in blocks:
        end = block.rfind(b"\n") + 1
        if end:
            yield b"".join((rest, memoryview(block)[:end]))
            rest = block[end:]
        elif len(rest) <= MAX_LINE_BYTES:
            rest += block
    if rest:
        yield rest + b"\n"


def _beside(folder: Path | zipfile.Path, name: str) -> bytes | None:
    return (folder / name).read_bytes() if (folder / name).exists() else None


def _inside(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.rglob("*") if _holds_data(path.relative_to(folder)) and path.is_file()
    )


def _holds_data(path: PurePath) -> bool:
    hidden = any(part.startswith((".", "_", "~$")) for part in path.parts)
    return (
        (path.suffix.lower() in SUFFIXES or bool(TWEET_SCRIPTS.fullmatch(path.name)))
        and not hidden
        and not path.name.upper().startswith(("LICENSE", "README"))
    )


def _more_comes(file: Any) -> bool:
    return bool(select.select([file], [], [], PIPE_PAUSE)[0])
