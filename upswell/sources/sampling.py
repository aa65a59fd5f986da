"""A dry run of the connector on the newest records of the source topic. It sends and stores nothing."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from upswell import clock
from upswell.core.errors import UpswellError
from upswell.core.events.decoding import Faults
from upswell.core.events.parsing import check_events
from upswell.formats.documents.routes import value_paths
from upswell.formats.platforms.conversion import decoded
from upswell.formats.reader import Batch
from upswell.formats.rows import rows_of
from upswell.settings import Settings
from upswell.sources.topic import SourceTopic
from upswell.sources.translation import Translator


def sample_topic(settings: Settings, records: int) -> tuple[Batch, list[str]]:
    """The events of about so many records, and the paths that those records have."""
    translator = Translator(settings)
    with closing(SourceTopic(settings)) as topic:
        extent = topic.extent()
        each = -(-records // len(extent.end))
        topic.start_at({part: max(end - each, extent.first[part]) for part, end in extent.end.items()})
        messages = topic.read_until(extent.end)
    if not messages:
        raise UpswellError(f"The topic {settings.source_topic} holds no record.")
    events = translator.events(messages)
    places = np.array([f"{message.partition()}:{message.offset()}" for message in messages])
    rows = replace(
        rows_of(events, places[events["row"].to_numpy()], "offset"),
        skipped=len(messages) - events["row"].n_unique(),
        form=settings.source_format,
        sources=translator.mapping.described(),
    )
    texts = translator.as_json([message.value() for message in messages], Faults(len(messages))).drop_nulls()
    paths = {".".join(path): None for text in texts for path in value_paths(decoded(text))}
    return Batch(check_events(rows.fields, clock.now()), rows, settings.source_topic, True), list(paths)
