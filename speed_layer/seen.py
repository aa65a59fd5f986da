"""The ids of the posts that were received lately: 8 bytes each, and no false hits."""

from typing import NamedTuple

import numpy as np

from speed_layer.packets import Packet
from speed_layer.pieces import Piece, Pieces
from upswell.core.summary.repeats import first_sightings
from upswell.core.windows import MINUTE, floor


class Run(NamedTuple):
    last_received: int
    ids: Piece


def sift(runs: list[Run], pieces: Pieces, packets: list[Packet], horizon: int) -> np.ndarray:
    """Marks the packets' posts that count, and updates `runs`."""
    oldest = min(packet.first_received for packet in packets) - horizon
    latest = max(packet.last_received for packet in packets)
    runs[:] = [run for run in runs if run.last_received >= oldest]
    first, ids = first_sightings(
        np.concatenate([packet.ids for packet in packets]),
        np.concatenate([packet.precedence for packet in packets]),
        [pieces.run(run.ids) for run in runs],
    )
    for run in runs:
        pieces.releaser(run.ids)()
    # Fewer runs are quicker to search; keeping minutes apart lets them expire.
    minute, joined = floor(latest, MINUTE), [ids]
    while (
        runs and runs[-1].last_received >= minute and runs[-1].ids.size <= 2 * sum(x.nbytes for x in joined)
    ):
        latest = max(latest, runs[-1].last_received)
        joined.append(pieces.run(runs.pop().ids))
    ids = np.sort(np.concatenate(joined)) if len(joined) > 1 else ids
    if len(ids):
        runs.append(Run(latest, Pieces.new(ids)))
    return first
