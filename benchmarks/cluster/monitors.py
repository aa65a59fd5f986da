"""Background monitors of the cluster: failed reads, and peak memory."""

import random
import threading
from contextlib import suppress

import httpx
import psutil

from benchmarks.cluster.results import SCOPES


class Reader(threading.Thread):
    """Never asks twice for a failed answer. `k` varies, so that reports miss the cache."""

    def __init__(self, url: str, days: list[str]) -> None:
        super().__init__(daemon=True)
        self.reads, self.stale = 0, 0
        self.failures: list[str] = []
        self.ending = threading.Event()
        self._url, self._days = url, days

    def run(self) -> None:
        chance = random.Random(0)
        with httpx.Client(base_url=f"{self._url}/api/v1/", timeout=30) as client:
            while not self.ending.wait(0.1):
                path = chance.choice(["trending", f"reports/daily/{chance.choice(self._days)}"])
                self.reads += 1
                try:
                    answer = client.get(path, params={"k": chance.randint(1, 100), **chance.choice(SCOPES)})
                except httpx.HTTPError as error:
                    self.failures.append(repr(error))
                    continue
                if answer.is_success:
                    self.stale += bool(answer.json().get("stale"))
                else:
                    self.failures.append(answer.text)


class Memory(threading.Thread):
    """The peak of all processes that this one has started, with shared pages counted once."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.peak = 0
        self.ending = threading.Event()

    def run(self) -> None:
        while not self.ending.wait(5):
            used = 0
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    used += process.memory_full_info().pss
            self.peak = max(self.peak, used)
