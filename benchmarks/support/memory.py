"""The memory and CPU time of a process and all its descendants."""

import threading
from contextlib import suppress

import psutil


class PeakMemory:
    """Samples while its `with` block runs. It sums PSS, so pages that forked workers share count once."""

    def __init__(self, pid: int, every_seconds: float = 1) -> None:
        self.bytes = 0
        self._root = psutil.Process(pid)
        self._every_seconds = every_seconds
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._sample()

    def _watch(self) -> None:
        while not self._done.wait(self._every_seconds):
            self._sample()

    def _sample(self) -> None:
        self.bytes = max(self.bytes, memory_of(self._root))


def memory_of(root: psutil.Process) -> int:
    total = 0
    for process in process_tree(root):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)  # only Linux has PSS
    return total


def cpu_seconds(root: psutil.Process) -> float:
    """With that of the descendants, also those that have ended."""
    total = 0.0
    for process in process_tree(root):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def bytes_written(root: psutil.Process) -> int:
    """To a disk, by it and its descendants. Only Linux counts this."""
    total = 0
    for process in process_tree(root):
        with suppress(psutil.Error):
            total += process.io_counters().write_bytes
    return total


def process_tree(root: psutil.Process) -> list[psutil.Process]:
    try:
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []
