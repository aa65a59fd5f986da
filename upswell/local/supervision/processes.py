"""A child process with a log and a process group of its own, so that all it starts ends with it."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from upswell.jvm.logs import open_log

# Marks the processes of a home, since a recorded pid may have passed to a stranger.
MARK = "UPSWELL_HOME"


@dataclass(frozen=True)
class Service:
    """Something that `upswell up` keeps running."""

    name: str
    command: Sequence[str]
    ready: Callable[[], bool] = lambda: True  # polled after each start until it holds
    needs: Sequence[str] = ()  # services that are ready before this one starts
    env: Mapping[str, str] = field(default_factory=dict)  # secrets go here, never in the command
    folder: Path | None = None  # where it runs
    reconcile: Callable[[], None] = lambda: None  # before each start


def upswell_command(*arguments: str) -> list[str]:
    return [
        sys.executable,
        "-P",
        "-m",
        "upswell",
        *arguments,
    ]  # -P: nothing is imported from the user's folder


def spawn(service: Service, home: Path) -> subprocess.Popen:
    service.reconcile()
    with open_log(home, service.name) as log:
        return subprocess.Popen(
            service.command,
            cwd=service.folder,
            env={**os.environ, **service.env, MARK: str(home), "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def is_running(pid: int | None, home: Path) -> bool:
    try:
        return pid is not None and Path(psutil.Process(pid).environ()[MARK]).samefile(home)
    except (psutil.Error, KeyError, OSError):
        return False


def stop(pids: Sequence[int], patience: float = 20, groups: bool = True) -> None:
    """Asks each process to end, then kills what is left of it and of its descendants.

    Without `groups`, their process groups are spared: one that a shell made may hold strangers.
    """
    family = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            leader = psutil.Process(pid)
            family += [leader, *leader.children(recursive=True)]
            leader.terminate()
            leader.resume()  # a paused process would never see the signal
    _wait([process for process in family if process.pid in pids], patience)
    for pid in pids if groups else ():
        kill_group(pid)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    _wait(family, 10)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _wait(processes: list[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    """A zombie counts as ended, once the last of its threads has let go of its ports."""
    try:
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False
