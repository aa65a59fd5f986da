"""Log rotation by copy and truncate. A child's log and its one older copy keep to about `MAX_BYTES` each."""

import os
from pathlib import Path
from typing import BinaryIO

MAX_BYTES = 10 * 2**20


def log_path(home: Path, name: str) -> Path:
    return home / "logs" / f"{name}.log"


def open_log(home: Path, name: str) -> BinaryIO:
    path = log_path(home, name)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    path.touch()
    trim(path)
    return path.open("ab", buffering=0)


def trim(path: Path) -> None:
    """Empties the file in place, because its writer holds it open, and keeps its end beside it."""
    if path.stat().st_size > MAX_BYTES:
        end = tail(path, MAX_BYTES)
        os.truncate(path, 0)
        path.with_suffix(".log.1").write_bytes(end)


def tail(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read(size)


def last_words(path: Path) -> str:
    """The last line that isn't part of a stack trace, which is where programs say why they end."""
    lines = tail(path, 20_000).decode(errors="replace").splitlines() if path.exists() else []
    return next((line[:400] for line in reversed(lines) if line[:1].strip()), "").removeprefix("Error: ")
