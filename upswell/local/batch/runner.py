"""Runs `upswell batch` as a child of the launcher, one run at a time."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from upswell.clock import now
from upswell.core.windows import SECOND
from upswell.jvm.logs import last_words, log_path
from upswell.local.batch.progress import Progress
from upswell.local.batch.schedule import Backlog, Schedule
from upswell.local.supervision.processes import Service, kill_group, spawn, upswell_command


class Batches:
    def __init__(self, home: Path, schedule: Schedule, say: Callable[[str], None]) -> None:
        self.schedule = schedule
        self.process: subprocess.Popen | None = None
        self._home = home
        self._say = say
        self._began = 0, Backlog()

    def tick(self, progress: Progress, may_start: bool) -> None:
        published = progress.batch is not None
        if self.process is None:
            empty = not (progress.heartbeat and progress.heartbeat.messages)
            if may_start and (reason := self.schedule.due(now(), progress.backlog, published, empty)):
                self.start(reason, progress.backlog)
        elif self.process.poll() is not None:
            kill_group(self.process.pid)
            succeeded, self.process = self.process.returncode == 0, None
            started_at, backlog = self._began
            if succeeded:
                self.schedule.succeeded(started_at, now(), backlog, published)
                self._say(f"batch finished in {(now() - started_at) // SECOND} s")
            else:
                self.schedule.failed(now())
                log = log_path(self._home, "batch")
                self._say(f"batch failed: {last_words(log)} (see {log}); it will be tried again")

    def start(self, reason: str, backlog: Backlog) -> None:
        self._began = now(), backlog
        self.schedule.started()
        try:
            self.process = spawn(Service("batch", upswell_command("batch")), self._home)
        except OSError as error:
            self.schedule.failed(now())
            self._say(f"batch could not be started: {error}")
        else:
            self._say(f"batch is running, because {reason}")
