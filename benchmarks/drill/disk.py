"""A small disk for the drill's installation, so that filling it harms nothing else."""

import errno
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SIZE = 1 << 30


@contextmanager
def small_disk(folder: Path) -> Iterator[None]:
    """Mounts a tmpfs on the folder. Without the right to mount, it stays a plain folder."""
    if shutil.which("mount"):
        options = f"size={SIZE},mode=700"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "upswell-drill", folder], capture_output=True)
    try:
        yield
    finally:
        if is_small_disk(folder):
            subprocess.run(["umount", "--lazy", folder], check=True)


def is_small_disk(folder: Path) -> bool:
    return folder.is_mount() and shutil.disk_usage(folder).total <= SIZE


@contextmanager
def filled(folder: Path) -> Iterator[None]:
    """Takes all free space, and whatever is freed meanwhile."""
    if not is_small_disk(folder):
        raise ValueError(f"{folder} is not the drill's own disk")
    ending, ballast = threading.Event(), folder / "ballast"

    def fill(handle: int) -> None:
        while not ending.wait(0.05):
            try:
                if free := shutil.disk_usage(folder).free:
                    os.posix_fallocate(handle, os.fstat(handle).st_size, max(free // 2, 4096))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    with ballast.open("wb") as file:
        filler = threading.Thread(target=fill, args=[file.fileno()])
        filler.start()
        try:
            yield
        finally:
            ending.set()
            filler.join()
            ballast.unlink()
