"""Daemon control: starts a launcher in the background, and stops it or the orphans that it left."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from upswell.jvm.logs import log_path, open_log
from upswell.local.home import clear, holding, launcher_pid, read_record, running_children
from upswell.local.supervision.processes import Service, spawn, stop, upswell_command
from upswell.local.supervision.supervisor import stop_in_order

STOP_SECONDS = 70  # more than the launcher needs to stop its children


def detach(home: Path, *arguments: str) -> int:
    """Runs the command in the background, and relays what it says until it is ready. Returns an exit code."""
    with holding(home):
        open_log(home, "launcher").close()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with log_path(home, "launcher").open(errors="replace") as log:
        log.seek(0, os.SEEK_END)
        launcher = spawn(Service("launcher", upswell_command(*arguments)), home)
        try:
            while True:
                code, record = launcher.poll(), read_record(home)
                for line in log.readlines():
                    print(
                        line, end="", file=sys.stderr if line.startswith("Error:") else sys.stdout, flush=True
                    )
                if code is not None:
                    return max(code, 1)
                if record.ready and record.pid == launcher.pid:
                    return 0
                time.sleep(0.1)
        except BaseException:
            stop([launcher.pid], STOP_SECONDS)
            raise


def shut_down(home: Path) -> bool:
    """Stops the launcher, or what a dead one left. Returns whether anything was running."""
    if launcher := launcher_pid(home):
        stop([launcher], STOP_SECONDS, groups=False)
    if read_record(home).pid is None:
        return bool(launcher)
    with holding(home):
        record = read_record(home)
        orphans = running_children(home, record)
        stop_in_order(orphans)
        with suppress(OSError):  # on a full disk, all has stopped nonetheless
            clear(home, record)
    return bool(launcher or orphans)
