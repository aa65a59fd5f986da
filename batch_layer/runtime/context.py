"""What the steps of one batch run share."""

from collections.abc import Callable
from dataclasses import dataclass

from batch_layer.runtime.engine import Engine
from batch_layer.runtime.job_state import JobState
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.locks import Lock

Say = Callable[[str], None]


@dataclass
class RunContext:
    settings: Settings
    engine: Engine
    catalog: DeltaCatalog
    store: Store
    lock: Lock
    job_state: JobState
    say: Say
    started: float
