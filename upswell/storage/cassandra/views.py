"""The tables of the live and batch views, and their keys."""

from upswell.core.views import BatchInputs, BatchState, Heartbeat, LiveSeries, LiveView, RecentHours
from upswell.storage.cassandra.store import KeyValueTable

# Longer than any window, so a live view expires only when it is empty or its generation is gone.
LIVE_SECONDS = 3 * 24 * 3600

HEARTBEAT = KeyValueTable("state", "heartbeat", Heartbeat)
LIVE_VIEW = KeyValueTable("live_views", "view", LiveView, LIVE_SECONDS)  # key: view_key(generation, scope)
LIVE_SERIES = KeyValueTable(
    "live_views", "series", LiveSeries, LIVE_SECONDS
)  # key: view_key(generation, scope)
LIVE_SCOPES = KeyValueTable("live_views", "scopes", list[str])  # key: generation; part: shard

BATCH_STATE = KeyValueTable("state", "batch", BatchState)
BATCH_INPUTS = KeyValueTable("batch_views", "inputs", BatchInputs)  # key: version
RECENT_HOURS = KeyValueTable("batch_views", "hours", RecentHours)  # key: view_key(version, scope)


def view_key(version: int | str, scope: str) -> str:
    return f"{version}/{scope}"
