"""One of `upswell stream`'s two queries alone, until it has read its topic. Prints the seconds taken."""

import sys
import threading
import time

from batch_layer.archive.end_offsets import EndOffsets, wait_for_archive
from batch_layer.archive.query import start_archive
from speed_layer.driver import keep_live, stream_session
from upswell.settings import load_settings
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import HEARTBEAT
from upswell.storage.kafka import watermarks

settings = load_settings()
messages = sum(high for _, high in watermarks(settings, settings.kafka_topic).values())
spark, store, stop = stream_session(settings), Store(settings), threading.Event()
began = time.monotonic()
if sys.argv[1] == "archive":
    start_archive(spark, settings)
    wait_for_archive(settings, EndOffsets.now(settings), lambda _: None)
else:
    live = threading.Thread(target=keep_live, args=[spark, lambda: settings, stop])
    live.start()
    while live.is_alive() and not ((beat := store.get(HEARTBEAT)) and beat.messages == messages):
        time.sleep(0.1)
print(time.monotonic() - began)
stop.set()
if sys.argv[1] != "archive":
    live.join()
