"""A source connector: it copies the user's topic to Upswell's as events, at least once.

Events are keyed by post, so each post's stay in order. A batch's offsets are stored before it is sent.
After a crash the batch in doubt is sent again as one, with only the last edit of each post; its other
events are repeats, which count once. Whatever is away stalls the copying, and nothing is skipped.
"""

import logging
import threading
from concurrent.futures import Future
from contextlib import closing
from time import monotonic

from upswell.core.errors import Unavailable
from upswell.settings import Settings
from upswell.sources.checkpoint import Checkpoint, Position
from upswell.sources.topic import SourceTopic
from upswell.sources.translation import Translator
from upswell.storage.kafka import Sender, ensure_topics

BATCH_MESSAGES = 50_000
BATCH_SECONDS = 0.3
RETRY_SECONDS = 1.0
REFRESH_SECONDS = 30.0
log = logging.getLogger(__name__)


def copy_topic(settings: Settings, stop: threading.Event) -> None:
    """Runs until `stop` is set. Raises `UpswellError` for a setting that can't work."""
    translator = Translator(settings)
    told, told_at = "", 0.0
    while not stop.is_set():
        try:
            _copy(settings, translator, stop)
        except (Unavailable, OSError) as error:
            if str(error) != told or monotonic() > told_at + REFRESH_SECONDS:
                log.warning("Reading %s waits. %s", settings.source_topic, error)
                told, told_at = str(error), monotonic()
            stop.wait(RETRY_SECONDS)


def _copy(settings: Settings, translator: Translator, stop: threading.Event) -> None:
    """Also returns when the topic has changed its partitions, or was made anew."""
    ensure_topics(settings)
    checkpoint = Checkpoint(settings)
    with closing(SourceTopic(settings)) as topic, closing(Sender(settings)) as sender:
        extent, refreshed = topic.extent(), monotonic()
        start = checkpoint.resume(extent)
        topic.start_at(start.done)
        messages, sent = topic.read_until(start.sending), start.done
        acknowledged: Future[None] = sender.submit([])
        while True:
            read = topic.position()
            values, keys = translator.encoded(translator.events(messages), messages) if messages else ([], [])
            # Kafka takes in one batch while the next is read and mapped.
            acknowledged.result()
            sending = {part: max(offset, start.sending[part]) for part, offset in read.items()}
            checkpoint.save(Position(extent.topic_id, sent, sending))
            acknowledged, sent = sender.submit(values, keys=keys), read
            if monotonic() > refreshed + REFRESH_SECONDS:
                now, refreshed = topic.extent(), monotonic()
                if (now.topic_id, now.first.keys()) != (extent.topic_id, extent.first.keys()):
                    break
            if stop.is_set():
                break
            messages = topic.read(BATCH_MESSAGES, BATCH_SECONDS)
        acknowledged.result()
        checkpoint.save(Position(extent.topic_id, sent, sending))
