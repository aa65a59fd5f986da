"""Reconciliation: how far the speed layer's counts are from the exact ones."""

import numpy as np

from batch_layer.window.views import HOURS
from upswell.core.scopes import GLOBAL
from upswell.core.windows import HOUR, ONE_DAY
from upswell.storage.cassandra.live import hourly_live_counts
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import HEARTBEAT, RECENT_HOURS, view_key

COMPARED_TAGS = 100


def live_error(store: Store, version: int) -> float | None:
    """The mean relative error of the leading tags' live counts, over the hours that both layers hold."""
    heartbeat, exact = store.get(HEARTBEAT), store.get(RECENT_HOURS, view_key(version, GLOBAL))
    live = heartbeat and hourly_live_counts(store, heartbeat, GLOBAL)
    if not live or not exact:
        return None
    first = (ONE_DAY.start(live.computed_at) - exact.start) // HOUR
    shared = min(HOURS - first, live.hours.shape[1] - 1)
    if first < 0 or shared <= 0:
        return None
    counts = exact.counts[:, first : first + shared].sum(axis=1)
    leaders = [row for row in np.argsort(-counts, kind="stable")[:COMPARED_TAGS] if counts[row]]
    seen = dict(zip(live.tags.tolist(), live.hours[:, :shared].sum(axis=1).tolist(), strict=True))
    errors = [abs(seen.get(int(exact.tags[row]), 0) / counts[row] - 1) for row in leaders]
    return float(np.mean(errors)) if errors else None
