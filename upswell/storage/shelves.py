"""The views that the speed and batch layers publish, and their keys."""

from upswell.core.views import BatchState, Heartbeat, LiveSeries, LiveView, RecentHours
from upswell.storage.cassandra import Shelf

# Longer than any window, so a live view expires only when it is empty or its generation is gone.
LIVE_SECONDS = 3 * 24 * 3600

HEARTBEAT = Shelf("state", "heartbeat", Heartbeat)
LIVE_VIEW = Shelf("live_views", "view", LiveView, LIVE_SECONDS)  # key: view_key(generation, scope)
LIVE_SERIES = Shelf("live_views", "series", LiveSeries, LIVE_SECONDS)  # key: view_key(generation, scope)
LIVE_SCOPES = Shelf("live_views", "scopes", list[str])  # key: generation; part: shard

BATCH_STATE = Shelf("state", "batch", BatchState)
RECENT_HOURS = Shelf("batch_views", "hours", RecentHours)  # key: view_key(version, scope)


def view_key(version: int | str, scope: str) -> str:
    return f"{version}/{scope}"
