"""Where Spark keeps its short-lived files on one machine: in the home, or in shared memory."""

import atexit
import shutil
import tempfile
from pathlib import Path

from upswell.settings import Settings

SHARED_MEMORY = Path("/dev/shm")
STREAM = "stream"  # only one runs in a home, so it may free what the last one left
LINK = "stream.memory"
NEEDED_BYTES = 3 << 30


def scratch_folder(settings: Settings, name: str) -> Path:
    """The stream writes its files anew every few seconds, so they stay in memory where there is room."""
    on_disk = settings.home / "scratch"
    if name != STREAM:
        return on_disk
    free_memory(settings.home)
    # With a bucket, scratch also holds copies of all state.
    remote = settings.data.startswith("s3://")
    if remote or not SHARED_MEMORY.is_dir() or shutil.disk_usage(SHARED_MEMORY).free < NEEDED_BYTES:
        return on_disk
    folder = Path(tempfile.mkdtemp(prefix="upswell-", dir=SHARED_MEMORY))
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (settings.home / LINK).symlink_to(folder)
    atexit.register(free_memory, settings.home)
    return folder


def free_memory(home: Path) -> None:
    """A process that was killed leaves its folder behind, so the home keeps a link to it."""
    link = home / LINK
    if link.is_symlink():
        if (folder := link.readlink()).parent == SHARED_MEMORY:
            shutil.rmtree(folder, ignore_errors=True)
        link.unlink()
