"""Runs the connector in a child process, where it shares no interpreter lock with Spark's driver.

The child gets its settings through a pipe, and stops when that closes. So it never outlives its parent.
"""

import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading

from upswell.core.errors import EXIT_FAULT, UpswellError
from upswell.settings import Settings

STOP_SECONDS = 10
TUNING = {
    "POLARS_MAX_THREADS": "1",  # the stream needs the other cores
    # glibc would hand each batch's memory back, and fresh pages are slow.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


def check_source(settings: Settings) -> None:
    """Raises `UpswellError` for a mapping or a format that can't work. It asks no server."""
    if settings.source_topic:
        from upswell.sources.translation import Translator

        Translator(settings)


def keep_connected(settings: Settings, stop: threading.Event) -> None:
    """Copies `source_topic`, if one is set, to Upswell's topic. Returns once `stop` is set."""
    if not settings.source_topic:
        stop.wait()
        return
    check_source(settings)
    variables = os.environ | TUNING | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-m", __name__], stdin=subprocess.PIPE, env=variables) as child:
        assert child.stdin
        try:
            pickle.dump(settings, child.stdin)
            child.stdin.flush()
            while not stop.wait(0.2):
                if child.poll() is not None:
                    raise UpswellError(f"Reading {settings.source_topic} stopped; the lines above say why.")
        finally:
            child.stdin.close()
            try:
                child.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()


def _child() -> None:
    from upswell.sources.connector import copy_topic

    for number in (signal.SIGINT, signal.SIGTERM):  # these are for the parent, which then closes the pipe
        signal.signal(number, signal.SIG_IGN)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    settings, stop = pickle.load(sys.stdin.buffer), threading.Event()

    def watch_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()
        threading.Event().wait(STOP_SECONDS)
        os._exit(EXIT_FAULT)

    threading.Thread(target=watch_parent, daemon=True).start()
    gc.freeze()
    gc.set_threshold(200_000)  # a batch's messages would set off many collections, and hold no cycle
    try:
        copy_topic(settings, stop)
    except UpswellError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    _child()
