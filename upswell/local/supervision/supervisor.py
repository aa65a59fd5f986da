"""A process supervisor: it starts each service once its dependencies are ready, and restarts it."""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from upswell.core.errors import UpswellError
from upswell.jvm.logs import last_words, log_path
from upswell.local.supervision.processes import Service, kill_group, spawn, stop

SERVERS = ("kafka", "cassandra")
FIRST_TRIES = 3
LONGEST_PAUSE, STEADY_SECONDS = 15, 60


@dataclass
class Child:
    service: Service
    state: str = "waiting"
    process: subprocess.Popen | None = None
    restarts: int = 0
    failures: int = 0  # in a row
    since: float = 0  # when it last started or ended


class Supervisor:
    def __init__(self, services: Sequence[Service], home: Path, say: Callable[[str], None]) -> None:
        self.children = {service.name: Child(service) for service in services}
        self.was_ready = False
        self._home = home
        self._say = say

    def tick(self, on_start: Callable[[], None] = lambda: None) -> None:
        """A service that keeps failing is an error only until all have been ready once."""
        for child in self.children.values():
            if child.process is None:
                if self._start_if_due(child):
                    on_start()
            elif child.process.poll() is not None:
                self._ended(child, child.process)
            elif child.state == "starting" and child.service.ready():
                child.state = "running"
                self._say(f"{child.service.name} is running")
        self.was_ready = self.was_ready or self.running(*self.children)

    def running(self, *names: str) -> bool:
        """A name that isn't a child is an outside server, which is taken to be running."""
        return all(self.children[name].state == "running" for name in names if name in self.children)

    def pids(self) -> dict[str, int]:
        return {name: child.process.pid for name, child in self.children.items() if child.process}

    def _start_if_due(self, child: Child) -> bool:
        pause = min(2**child.failures - 2, LONGEST_PAUSE)
        if time.monotonic() < child.since + pause or not self.running(*child.service.needs):
            return False
        try:
            child.process = spawn(child.service, self._home)
        except OSError as error:
            self._failed(child, f"could not be started: {error}")
            return False
        child.state, child.since = "starting", time.monotonic()
        return True

    def _ended(self, child: Child, process: subprocess.Popen) -> None:
        kill_group(process.pid)  # or the JVM of a killed stream would run beside its successor
        child.process = None
        if time.monotonic() - child.since > STEADY_SECONDS and child.state == "running":
            child.failures = 0
        code = process.returncode
        log = log_path(self._home, child.service.name)
        how = f"was killed by signal {-code}" if code < 0 else f"ended with code {code}: {last_words(log)}"
        self._failed(child, f"{how} (see {log})")

    def _failed(self, child: Child, how: str) -> None:
        child.state, child.since = "restarting", time.monotonic()
        child.failures += 1
        if not self.was_ready and child.failures >= FIRST_TRIES:
            raise UpswellError(f"{child.service.name} does not start. It {how}")
        child.restarts += 1
        self._say(f"{child.service.name} {how}; starting it again")


def stop_in_order(pids: Mapping[str, int]) -> None:
    """The servers go last, so that their clients can finish what they are writing."""
    stop([pid for name, pid in pids.items() if name not in SERVERS])
    stop([pid for name, pid in pids.items() if name in SERVERS])
