"""The peak memory of a process and all its descendants."""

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
        total = 0
        for process in process_tree(self._root):
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)  # only Linux has PSS
        self.bytes = max(self.bytes, total)


def process_tree(root: psutil.Process) -> list[psutil.Process]:
    try:
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []
