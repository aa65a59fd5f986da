"""`upswell stream`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from upswell.settings import Settings
    from upswell.storage.locks import Lock


@click.command()
@click.option("--rebuild", is_flag=True, help="Replay Kafka into fresh state. The API keeps answering.")
def stream(rebuild: bool) -> None:
    """Runs the speed layer and the archive alone, as deployed.

    Where a stream is running already, --rebuild has that one replay, and returns when the new lists are
    served.

    \b
    Examples:
      UPSWELL_KAFKA_SERVERS=kafka:9092 UPSWELL_CASSANDRA_HOSTS=db:9042 upswell stream
      upswell stream --rebuild
    """
    from speed_layer.state.checkpoint import Checkpoint
    from upswell.core.errors import UpswellError
    from upswell.local.launcher import is_running
    from upswell.settings import load_settings
    from upswell.storage.locks import LEASE_SECONDS, claim_within, named_lock

    settings = load_settings()
    lock, checkpoint = named_lock(settings, "stream"), Checkpoint(settings)
    if rebuild:
        generation = checkpoint.start_generation()
        if is_running(settings) or lock.taken():
            return _await_rebuild(settings, generation)
    # A bucket's lease outlives a holder that was killed.
    if not claim_within(lock, LEASE_SECONDS + 5 if settings.data.startswith("s3://") else 2):
        raise UpswellError(f"Another `upswell stream` is running on {settings.data}. Stop it first.")
    try:
        _run(settings, lock)
    finally:
        lock.release()


def _run(settings: Settings, lock: Lock) -> None:
    import logging
    import signal
    import threading
    from concurrent.futures import ThreadPoolExecutor

    from batch_layer.archive.positions import archive_only_until
    from batch_layer.archive.query import keep_archiving
    from speed_layer.driver import check_state, keep_live, stream_session
    from upswell.settings import load_settings
    from upswell.sources.process import check_source, keep_connected
    from upswell.storage.cassandra.store import Store
    from upswell.storage.kafka import ensure_topics

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.ERROR)
    for own in ("speed_layer", "batch_layer", "upswell"):
        logging.getLogger(own).setLevel(logging.INFO)
    for noisy in ("py4j", "cassandra", "pyspark"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    check_state(settings)
    check_source(settings)
    ensure_topics(settings)
    Store(settings).close()  # so that a wrong login is named before Spark takes its time to start
    spark, stop = stream_session(settings), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with ThreadPoolExecutor(3) as pool:
        jobs = [
            pool.submit(keep_live, spark, load_settings, stop, archive_only_until, lock.confirm),
            pool.submit(keep_archiving, spark, settings, stop),
            pool.submit(keep_connected, settings, stop),
        ]
        try:
            while not stop.wait(0.5) and not any(job.done() for job in jobs):
                lock.confirm()
        finally:
            stop.set()
    for job in jobs:
        job.result()


def _await_rebuild(settings: Settings, generation: str) -> None:
    import time

    from rich.console import Console

    from speed_layer.state.checkpoint import Checkpoint
    from upswell.core.errors import UpswellError
    from upswell.storage.cassandra.store import Store
    from upswell.storage.cassandra.views import HEARTBEAT, UNPUBLISHED

    checkpoint = Checkpoint(settings)
    with Store(settings) as store, Console(stderr=True).status("Waiting for the stream") as status:
        while not (served := store.get(HEARTBEAT)) or served.generation != generation:
            if checkpoint.current() != generation:
                raise UpswellError("A later rebuild has replaced this one.")
            if (progress := store.get(UNPUBLISHED)) and progress.generation == generation:
                status.update(f"Replayed {progress.messages:,} messages, {progress.lag:,} to go")
            time.sleep(0.5)
    click.echo(f"Rebuilt the live state from {served.messages:,} messages.")
