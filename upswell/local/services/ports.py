"""Port allocation. A lock file reserves each port, so two homes that start at once never share one."""

import random
import socket
from pathlib import Path

from filelock import FileLock, Timeout

LOOPBACK = "127.0.0.1"
# Below the range that outgoing connections draw from, or one could take a restarting server's port.
SPARE = range(20_000, 32_000)


class Ports:
    """Holds its ports for as long as it lives, also while their servers are starting."""

    def __init__(self, cache: Path) -> None:
        self._folder = cache.expanduser() / "ports"
        self._locks: list[FileLock] = []

    def claim(self, port: int, host: str = LOOPBACK) -> bool:
        if not can_listen(port, host):
            return False
        lock = FileLock(self._folder / str(port), blocking=False, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            return False
        except OSError:
            pass  # a read-only cache: the port is free, though it can't be held
        self._locks.append(lock)
        return True

    def choose(self, *preferred: int | None, host: str = LOOPBACK) -> int:
        choices = [*filter(None, preferred), *random.SystemRandom().sample(SPARE, 200)]
        return next(port for port in choices if self.claim(port, host))


def can_listen(port: int, host: str) -> bool:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        return False
    return True


def is_listening(port: int, host: str = LOOPBACK) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True
