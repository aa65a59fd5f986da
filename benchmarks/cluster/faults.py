"""Fault injection: kill, pause or restart a process. It runs again by the end of the `with` block."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.services.servers import Processes


@contextmanager
def killed(processes: Processes, name: str) -> Iterator[None]:
    processes.kill(name)
    yield
    processes.start(processes.services[name])


@contextmanager
def frozen(processes: Processes, name: str) -> Iterator[None]:
    """Like a machine that loses power, it closes no connection."""
    processes.running[name].send_signal(signal.SIGSTOP)
    yield
    processes.running[name].send_signal(signal.SIGCONT)


@contextmanager
def restarted(processes: Processes, name: str) -> Iterator[None]:
    """For the stream, of which there is no second to carry on."""
    with killed(processes, name):
        pass
    yield
