"""The tables of the live and batch views, and their keys."""

from upswell.core.views import BatchInputs, BatchState, Heartbeat, RecentHours
from upswell.storage.cassandra.store import KeyValueTable

# Longer than any window, so a live view expires only when it is empty or its generation is gone.
LIVE_SECONDS = 3 * 24 * 3600

HEARTBEAT = KeyValueTable("state", "heartbeat", Heartbeat)
# How far a stream has come that is still catching up with the views that are served.
UNPUBLISHED = KeyValueTable("state", "unpublished", Heartbeat, 3600)
LIVE_SCOPES = KeyValueTable("live_views", "scopes", list[str])  # key: generation

BATCH_STATE = KeyValueTable("state", "batch", BatchState)
BATCH_INPUTS = KeyValueTable("batch_views", "inputs", BatchInputs)  # key: version
RECENT_HOURS = KeyValueTable("batch_views", "hours", RecentHours)  # key: view_key(version, scope)


def view_key(version: int | str, scope: str) -> str:
    return f"{version}/{scope}"
