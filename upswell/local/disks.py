"""Disk-full detection, and recovery from the empty commit log that a full disk leaves in Cassandra."""

import shutil
from pathlib import Path

from upswell.settings import Settings

# Cassandra stops writing its tables at 50 MB, and a new commit log takes 32 more.
LEAST_FREE = 100 * 2**20


def full_disks(settings: Settings) -> list[str]:
    """A sentence for each disk that has too little room."""
    home, data = settings.home, settings.data.removeprefix("file://")
    folders = [home, home / "kafka", home / "cassandra", *([] if "://" in data else [Path(data)])]
    disks = {folder.stat().st_dev: folder for folder in reversed(folders) if folder.exists()}
    return [
        f"The disk that holds {folder} is full: {free // 2**20} MB are free."
        for folder in disks.values()
        if (free := shutil.disk_usage(folder).free) < LEAST_FREE
    ]


def drop_blank_commit_logs(home: Path) -> None:
    """A segment that found no room for its header holds nothing, yet Cassandra refuses to start on it."""
    for segment in home.glob("cassandra/data/commitlog/CommitLog-*.log"):
        with segment.open("rb") as file:
            blank = not any(file.read(4096))
        if blank:
            segment.unlink()
