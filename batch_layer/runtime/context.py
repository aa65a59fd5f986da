"""What the steps of one batch run share, and its fenced commit."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from batch_layer.runtime.engine import Engine
from batch_layer.runtime.job_state import JobState, commit
from upswell import clock
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import Table
from upswell.storage.locks import Lock

Say = Callable[[str], None]


@dataclass(frozen=True)
class Sink:
    """Cassandra for a task. Its writes are dated at the run's last commit, so a later run's always win."""

    settings: Settings
    as_of: int

    def open(self) -> Store:
        store = Store(self.settings)
        store.write_as_of(self.as_of)
        return store


class RunContext:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        catalog: DeltaCatalog,
        store: Store,
        lock: Lock,
        job_state: JobState,
        say: Say,
    ) -> None:
        self.settings, self.engine, self.catalog, self.store = settings, engine, catalog, store
        self.lock, self.job_state, self.say = lock, job_state, say
        self.started = time.monotonic()
        self._private = job_state.private_paths()
        self.commit()  # which fences the run before

    def commit(self) -> None:
        self.lock.confirm()
        as_of = int(time.time() * 1e6)
        commit(self.catalog, self.job_state)
        self.sink = Sink(self.settings, as_of)
        self.store.write_as_of(as_of)
        before, self._private = self._private, self.job_state.private_paths()
        self.catalog.remove(before - self._private)

    def overwrite(self, table: Table, rows: pl.DataFrame) -> None:
        change = self.job_state.change(table)
        change.added, change.removed = self.catalog.write(table, rows), self.catalog.files(table)

    def new_version(self) -> int:
        """By the clock, so that none is used twice even if the job state and Cassandra are both lost."""
        staged = self.job_state.staged
        return max(clock.now(), self.job_state.version + 1, staged.version + 1 if staged else 0)
