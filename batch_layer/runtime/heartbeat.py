"""A long run's heartbeat in Cassandra, by which `upswell status` names one that is overdue."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from batch_layer.runtime.context import Say
from upswell import clock
from upswell.core.errors import Unavailable
from upswell.settings import Settings
from upswell.storage.cassandra.reports import BATCH_RUN, BatchRun
from upswell.storage.cassandra.store import Store

BEAT_SECONDS = 30


@contextmanager
def heartbeat(settings: Settings, command: str, say: Say) -> Iterator[Say]:
    """Gives a `say` whose last words go into each beat. A short run writes nothing."""
    run, ended = BatchRun(command, clock.now()), threading.Event()

    def beat() -> None:
        with suppress(Unavailable):
            if not ended.wait(BEAT_SECONDS):
                with Store(settings) as store:
                    while not ended.is_set():
                        with suppress(Unavailable):
                            store.put(BATCH_RUN, run)
                        ended.wait(BEAT_SECONDS)
                    store.delete(BATCH_RUN, [("", "")])

    def noted(words: str) -> None:
        run.doing = words
        say(words)

    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield noted
    finally:
        ended.set()
        thread.join()
