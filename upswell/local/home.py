"""The launcher's files in a home: its pid record, its lock file and the generated settings.

One launcher holds a home at a time. Files are replaced atomically, and only their owner can read them.
"""

import json
import os
import secrets
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import psutil
from filelock import FileLock, Timeout

from upswell.core.errors import UpswellError
from upswell.jvm.scratch import free_memory
from upswell.local.batch.schedule import LastRun
from upswell.local.supervision.processes import is_running
from upswell.settings import LOCAL_FILE, read_toml
from upswell.storage.packing import require_format

RECORD_FORMAT = 1
RECORD_FILE, LOCK_FILE = "launcher.json", "launcher.lock"
DEMO = "demo"  # the demo's home, inside the user's
TOKENS = ("ingest_token", "admin_token")
PASSWORDS = {"kafka_password": "kafka_user", "cassandra_password": "cassandra_user"}  # each, and its user


class Entry(msgspec.Struct):
    state: str  # waiting, starting, running, restarting or stopped
    pid: int | None = None
    restarts: int = 0


class Record(msgspec.Struct):
    """Only the launcher, or `down` in its place, writes it."""

    format: int = RECORD_FORMAT
    pid: int | None = None
    ready: bool = False
    url: str | None = None
    ports: dict[str, int] = {}  # kept between starts, so that addresses stay the same
    services: dict[str, Entry] = {}  # in the order of their start
    batch_pid: int | None = None
    last_batch: LastRun = msgspec.field(default_factory=LastRun)


def read_record(home: Path) -> Record:
    try:
        text = (home / RECORD_FILE).read_bytes()
        require_format(str(home / RECORD_FILE), msgspec.json.decode(text).get("format", 0), RECORD_FORMAT)
        return msgspec.json.decode(text, type=Record)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        return Record()


def write_record(home: Path, record: Record) -> None:
    write_private(home / RECORD_FILE, msgspec.json.encode(record))


def launcher_pid(home: Path) -> int | None:
    """The recorded pid, if that process still holds the home."""
    pid = read_record(home).pid
    try:
        files = psutil.Process(pid).open_files() if pid else []
    except psutil.Error:
        return None
    return pid if str((home / LOCK_FILE).resolve()) in (file.path for file in files) else None


def running_children(home: Path, record: Record) -> dict[str, int]:
    pids = {name: entry.pid for name, entry in record.services.items()} | {"batch": record.batch_pid}
    return {name: pid for name, pid in pids.items() if pid and is_running(pid, home)}


def make_home(home: Path) -> Path:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        raise UpswellError(f"Can't use {home} as the home: {error.strerror}. Set UPSWELL_HOME.") from None
    return home


def isolate(home: Path, cache: Path, keep: Collection[str] = ()) -> None:
    """Moves this process and its children to a home where no setting can point made-up posts at real data."""
    own = {"UPSWELL_HOME": str(home), "UPSWELL_CACHE": str(cache.expanduser().absolute())}
    for name in list(os.environ):
        if name.lower().startswith("upswell_") and name.lower().removeprefix("upswell_") not in keep:
            del os.environ[name]
    os.environ.update(own)
    os.chdir(home)  # away from ./upswell.toml


@contextmanager
def holding(home: Path) -> Iterator[None]:
    """One launcher to a home. The system lets go of the lock when its holder dies."""
    lock = FileLock(make_home(home) / LOCK_FILE)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise already_running(home) from None
    try:
        yield
    finally:
        lock.release()


def already_running(home: Path) -> UpswellError:
    record = read_record(home)
    where = f" at {record.url}" if record.url else ""
    return UpswellError(
        f"Upswell is already running{where}, in the home {home}. Stop it with `upswell down`, "
        "or set UPSWELL_HOME to run another beside it."
    )


def not_running(home: Path) -> str:
    demo = f" A demo is: set UPSWELL_HOME={home / DEMO}" if launcher_pid(home / DEMO) else ""
    return f"Upswell is not running in {home}.{demo}"


def write_local_settings(home: Path, **addresses: str | int) -> None:
    """Tokens and passwords are made once and kept. Addresses are there only while their servers run."""
    file = home / LOCAL_FILE
    before = read_toml(file) if file.exists() else {}
    passwords = [name for name, user in PASSWORDS.items() if name in before or user in addresses]
    tokens = {name: before.get(name) or secrets.token_hex(24) for name in (*TOKENS, *passwords)}
    lines = [f"{name} = {json.dumps(value)}\n" for name, value in (tokens | addresses).items()]
    write_private(
        file, f"# Written by `upswell up`. Your own settings go in upswell.toml.\n{''.join(lines)}".encode()
    )


def write_private(path: Path, content: bytes) -> None:
    """All or nothing, and readable by its owner alone."""
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def clear(home: Path, record: Record) -> None:
    """Records that nothing runs, so that other commands say so at once instead of timing out."""
    write_record(home, Record(ports=record.ports, last_batch=record.last_batch))
    free_memory(home)
    if (home / LOCAL_FILE).exists():
        write_local_settings(home)
