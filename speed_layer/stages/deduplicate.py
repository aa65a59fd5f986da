"""Deduplicates posts against the ids received lately: 8 bytes each, and no false hits."""

from typing import NamedTuple

import numpy as np

from speed_layer.stages.parse import ParsedBatch
from speed_layer.state.segments import Segment, SegmentStore
from upswell.core.sketches.sorted_runs import first_sightings
from upswell.core.windows import MINUTE, floor


class Run(NamedTuple):
    last_received: int
    ids: Segment


def deduplicate(
    runs: list[Run], segments: SegmentStore, batches: list[ParsedBatch], horizon: int
) -> np.ndarray:
    """Marks the packets' posts that count, and updates `runs`."""
    oldest = min(parsed.first_received for parsed in batches) - horizon
    latest = max(parsed.last_received for parsed in batches)
    runs[:] = [run for run in runs if run.last_received >= oldest]
    first, ids = first_sightings(
        np.concatenate([parsed.ids for parsed in batches]),
        np.concatenate([parsed.precedence for parsed in batches]),
        [segments.run(run.ids) for run in runs],
    )
    for run in runs:
        segments.releaser(run.ids)()
    # Fewer runs are quicker to search; keeping minutes apart lets them expire.
    minute, joined = floor(latest, MINUTE), [ids]
    while (
        runs and runs[-1].last_received >= minute and runs[-1].ids.size <= 2 * sum(x.nbytes for x in joined)
    ):
        latest = max(latest, runs[-1].last_received)
        joined.append(segments.run(runs.pop().ids))
    ids = np.sort(np.concatenate(joined)) if len(joined) > 1 else ids
    if len(ids):
        runs.append(Run(latest, SegmentStore.new(ids)))
    return first
