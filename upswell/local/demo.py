"""`upswell demo`: the platform in a home of its own, fed by the simulator."""

import json
import os
import threading
from contextlib import suppress

from rich.console import Console
from rich.table import Table

from upswell.clock import now
from upswell.core.errors import Unavailable, UpswellError
from upswell.core.windows import DAY
from upswell.jvm.java import QUICK_COMPILER
from upswell.jvm.logs import log_path
from upswell.local.batch.progress import Progress
from upswell.local.home import DEMO, isolate, make_home, write_private
from upswell.local.launcher import Launcher, say
from upswell.local.services.probes import fetch_page
from upswell.local.supervision.supervisor import FIRST_TRIES
from upswell.settings import Settings, load_settings
from upswell.simulation.flow import flow
from upswell.simulation.traffic import Simulation
from upswell.storage.kafka import Sender

HISTORY = 14 * DAY
TRAFFIC = Simulation(seed=0, rate=0.15)
LOOKS = 60  # for trends, before it goes on without any
MARK_FILE = "simulated-until"


def enter_demo_home(given: Settings) -> Settings:
    home = given.home if (given.home / MARK_FILE).exists() else make_home(make_home(given.home) / DEMO)
    (home / MARK_FILE).touch()
    isolate(home, given.cache, keep=("host", "port", "spark_memory"))
    # The load is so light that Java's optimising compiler would only delay the start.
    os.environ.setdefault("SPARK_SUBMIT_OPTS", QUICK_COMPILER)
    return load_settings(local=False)


class Demo(Launcher):
    def __init__(self, given: Settings) -> None:
        super().__init__(given)
        self._feeder = threading.Thread(target=self._feed, name="simulator", daemon=True)
        self._loaded = threading.Event()
        self._batch_started_at = 0
        self._settled = threading.Event()
        self._rows: list[dict] = []
        self._looks = 0

    def step(self, progress: Progress | None) -> None:
        if self._feeder.ident is None and self.supervisor.running("kafka"):
            self._feeder.start()
        if self._batch_started_at:
            super().step(progress)
            if progress and progress.batch and progress.batch.finished_at > self._batch_started_at:
                self._settled.set()
            elif not self.record.ready and self.batches.schedule.last.failures >= FIRST_TRIES:
                raise UpswellError(f"batch keeps failing. See {log_path(self.home, 'batch')}")
        elif progress and self._loaded.is_set():
            self._batch_started_at = now()
            self.batches.schedule.last.failures = 0
            self.batches.start("the history needs baselines", progress.backlog)

    def is_ready(self) -> bool:
        """The API takes a moment to show a batch run."""
        if not (super().is_ready() and self._settled.is_set()):
            return False
        with suppress(OSError):
            self._rows = json.loads(fetch_page(f"{self.record.url}/api/v1/trending"))["trending"]
        self._looks += 1
        return any(row["expected"] is not None for row in self._rows) or self._looks > LOOKS

    def announce(self) -> None:
        table = Table(box=None, title="Trending in the last hour (simulated posts)", title_justify="left")
        for heading in ("", "hashtag", "posts", "authors", "expected", "score"):
            table.add_column(heading, justify="left" if heading == "hashtag" else "right")
        for row in self._rows:
            counts = (f"{row[name] or 0:,.0f}" for name in ("count", "authors", "expected"))
            table.add_row(str(row["rank"]), f"#{row['hashtag']}", *counts, f"{row['score']:.1f}")
        Console(markup=False, highlight=False).print("", table, "")
        super().announce()
        print(f"For `upswell status`, `token` and `down`, set UPSWELL_HOME={self.home}", flush=True)

    def _feed(self) -> None:
        """Goes on from where the last run stopped, so the history has no hole and no repeat."""
        mark = self.home / MARK_FILE
        start = max(int(mark.read_text() or 0), now() - HISTORY)
        say(f"Loading {(now() - start) / DAY:.1f} days of simulated posts")
        with Sender(self.settings) as sender:
            while not self.stopping.is_set():
                end = min(now(), start + DAY)
                try:
                    for values in flow(TRAFFIC, start, end):
                        sender.send(values)
                    write_private(mark, str(end).encode())
                except (Unavailable, OSError):
                    self.stopping.wait(1)
                    continue
                if end < start + DAY:
                    self._loaded.set()
                    # Each send costs a micro-batch, and the first batch run needs the cores.
                    self._settled.wait(20)
                    self.stopping.wait(1)
                start = end
