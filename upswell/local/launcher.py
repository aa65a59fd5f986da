"""The control loop of `upswell up`: it supervises the services, schedules batch, and is a watchdog for the
stream. When it returns, nothing that it started is running.
"""

import os
import shutil
import signal
import threading
import time
from contextlib import suppress
from copy import deepcopy
from datetime import datetime

from upswell.clock import now
from upswell.core.errors import UpswellError
from upswell.core.windows import SECOND
from upswell.jvm.logs import last_words, log_path, trim
from upswell.local.batch.progress import Progress, ProgressReader, last_micro_batch_at
from upswell.local.batch.runner import Batches
from upswell.local.batch.schedule import Schedule
from upswell.local.downloads import download
from upswell.local.home import (
    Entry,
    Record,
    clear,
    holding,
    launcher_pid,
    read_record,
    running_children,
    write_local_settings,
    write_record,
)
from upswell.local.services.plan import addresses, api_url, choose_ports, plan
from upswell.local.services.ports import LOOPBACK, Ports
from upswell.local.supervision.processes import kill_group
from upswell.local.supervision.supervisor import SERVERS, Supervisor, stop_in_order
from upswell.settings import Settings, load_settings

STALL_SECONDS = 300
REMINDER_SECONDS = 30


def say(text: str) -> None:
    with suppress(OSError):  # a closed terminal or a full disk must not end the platform
        print(f"{datetime.now().astimezone():%H:%M:%S} {text}", flush=True)


def is_running(settings: Settings) -> bool:
    return launcher_pid(settings.home) is not None


class Launcher:
    def __init__(self, given: Settings, airflow: bool = False) -> None:
        """`given` holds only what the user has set."""
        self.settings = given
        self.home = given.home
        self.stopping = threading.Event()
        self._airflow = airflow
        self._claimed = Ports(given.cache)
        self._saved = Record()
        self._pulse: tuple[object, float] = None, time.monotonic()
        self._reminded = time.monotonic()

    def run(self) -> None:
        """Returns after Ctrl-C or `upswell down`, when nothing is left running."""
        with holding(self.home):
            self.record = read_record(self.home)
            self.record.pid, self.record.ready = os.getpid(), False
            write_record(self.home, self.record)
            if orphans := running_children(self.home, self.record):
                say(f"Stopping what the last launcher left running: {', '.join(orphans)}")
                stop_in_order(orphans)
            try:
                self._prepare()
                self._watch()
            except OSError as error:
                raise UpswellError(f"Can't run in {self.home}: {error}") from None
            finally:
                with suppress(OSError):
                    clear(self.home, self.record)

    def is_ready(self) -> bool:
        return self.supervisor.running(*self.supervisor.children)

    def announce(self) -> None:
        lines = [f"Upswell is ready at {self.record.url}"]
        if self._airflow:
            where = f"http://{LOOPBACK}:{self.record.ports['airflow']}"
            lines.append(
                f"Airflow is at {where}; log in as admin, with `upswell token airflow` as the password"
            )
        print("\n".join(lines), flush=True)

    def step(self, progress: Progress | None) -> None:
        """`progress` is None while a server is away."""
        if progress:
            self.batches.tick(progress, may_start=self.supervisor.running(*SERVERS, "stream"))

    def _prepare(self) -> None:
        given = self.settings
        ports = choose_ports(given, self._claimed, self.record.ports, self._airflow)
        download(given, self._airflow)
        say(f"Starting in {self.home}")
        if not (given.kafka_servers and given.cassandra_hosts):  # so no batch run can be using it
            shutil.rmtree(self.home / "scratch", ignore_errors=True)
        chosen = addresses(ports)
        write_local_settings(self.home, **chosen)
        # Children keep to these, whatever is edited while they run.
        os.environ.update({f"UPSWELL_{name.upper()}": str(value) for name, value in chosen.items()})
        self.settings = load_settings()
        self.record.url, self.record.ports = api_url(self.settings), self.record.ports | ports
        self.reader = ProgressReader(self.settings)
        self.supervisor = Supervisor(plan(self.settings, ports, self.reader), self.home, say)
        schedule = Schedule(self.record.last_batch, now(), hourly=not self._airflow)
        self.batches = Batches(self.home, schedule, say)

    def _watch(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda *_: self.stopping.set())
        try:
            while not self.stopping.is_set():
                self._tick()
                time.sleep(0.5 if self.record.ready else 0.25)
        finally:
            self.stopping.set()
            say("Stopping")
            batch = {"batch": self.batches.process.pid} if self.batches.process else {}
            self.reader.close()
            stop_in_order(self.supervisor.pids() | batch)
            say("Stopped")

    def _tick(self) -> None:
        self.supervisor.tick(on_start=self._save)
        self._save()
        progress = self.reader.read() if self.supervisor.running(*SERVERS) else None
        if progress is None:
            self.batches.schedule.server_away()
        self._end_stalled_stream(progress)
        self.step(progress)
        if not self.record.ready:
            if self.is_ready():
                self.announce()
                self.record.ready = True
            elif time.monotonic() - self._reminded > REMINDER_SECONDS:
                self._remind()
        self._save()
        for log in self.home.glob("logs/*.log"):
            with suppress(OSError):
                trim(log)

    def _end_stalled_stream(self, progress: Progress | None) -> None:
        """A stream that hangs or keeps failing is alive, so only its heartbeat shows that it is stuck."""
        pid = self.supervisor.pids().get("stream")
        limit = STALL_SECONDS if self.supervisor.was_ready else 2 * STALL_SECONDS
        pulse = pid, progress.heartbeat if progress else None
        if pid is None or progress is None or pulse != self._pulse[0]:
            self._pulse = pulse, time.monotonic()
        elif time.monotonic() - self._pulse[1] > limit:
            self._pulse = pulse, time.monotonic()
            if now() - last_micro_batch_at(self.settings) > limit * SECOND:
                log = log_path(self.home, "stream")
                fault = f"stream has done nothing for {limit} s: {last_words(log)} (see {log})"
                if not self.supervisor.was_ready:
                    raise UpswellError(fault)
                say(fault)
                kill_group(pid)

    def _remind(self) -> None:
        self._reminded = time.monotonic()
        waiting = [name for name in self.supervisor.children if not self.supervisor.running(name)]
        if waiting:
            say(f"Waiting for {', '.join(waiting)}; logs are in {self.home / 'logs'}")
        else:
            say(f"Waiting for batch. {last_words(log_path(self.home, 'batch'))}")

    def _save(self) -> None:
        pids, record = self.supervisor.pids(), self.record
        children = self.supervisor.children.items()
        record.services = {
            name: Entry(child.state, pids.get(name), child.restarts) for name, child in children
        }
        record.batch_pid = self.batches.process.pid if self.batches.process else None
        record.last_batch = self.batches.schedule.last
        if record != self._saved:
            with suppress(OSError):  # a full disk; the next tick tries again
                write_record(self.home, record)
                self._saved = deepcopy(record)
