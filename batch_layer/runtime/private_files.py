"""Operator state: files that only batch reads. The job state lists them, so they have no log."""

import msgspec
import pyarrow as pa

from batch_layer.tables import FLAG, NUMBER, SLOT_COLUMNS, TEXT
from upswell.storage.delta.table import HASH, Column, Table

FOLDER = "batch"


class IndexFile(msgspec.Struct, array_like=True):
    """A file of a hash index: see index/hash_index.py."""

    path: str
    rows: int
    low: int  # it holds the keys from `low` to `high` of its layer
    high: int
    ordinals: list[tuple[int, int]] | None  # the ranges that its keys' ordinals lie in; None: any


def _private(name: str, order: str, **kinds: pa.DataType) -> Table:
    return Table(f"{FOLDER}/{name}", "", {column: Column(kind) for column, kind in kinds.items()}, order)


# The dictionary of what the index of uses stores as one hash.
PLACES = _private("places", "place", place=NUMBER, search=FLAG, region=TEXT, lang=TEXT, client=TEXT)
# The changelog: a use that came (count 1) or went (-1) where counts stood already, after bans and aliases.
# One that went is known only by `variant`, the hash of its spelling.
CORRECTIONS = _private(
    "corrections",
    "time",
    **{"time": NUMBER, "author": HASH, "search": FLAG, "region": TEXT, "lang": TEXT},
    **{"tag": HASH, "spelling": TEXT, "variant": NUMBER, "count": NUMBER},
)

# What one version of the recent hours hands to the next: see batch_layer/window.
_CELL = {"scope": TEXT, "tag": HASH}
LEADERS = _private("leaders", "size", **_CELL, size=NUMBER, limit=HASH, fresh=FLAG)
LEADER_COUNTS = _private(
    "leader_counts", "hour", **_CELL, hour=NUMBER, spelling=TEXT, variant=NUMBER, count=NUMBER
)
LEADER_AUTHORS = _private("leader_authors", "hour", **_CELL, hour=NUMBER, author=HASH, count=NUMBER)
SCOPE_HOURS = _private("scope_hours", "hour", scope=TEXT, hour=NUMBER, total=NUMBER, ceiling=NUMBER)

# A day's summary for the baselines: see publish/baseline_inputs.py.
SUMMARIES = {
    "hours": _private(
        "summary_hours",
        "hour",
        **_CELL,
        key=TEXT,
        **dict.fromkeys(("hour", "count", "authors", *SLOT_COLUMNS), NUMBER),
    ),
    "days": _private("summary_days", "day", **_CELL, day=NUMBER, authors=NUMBER),
    "totals": _private("summary_totals", "hour", scope=TEXT, hour=NUMBER, count=NUMBER),
    "authors": _private("summary_authors", "hour", author=HASH, hour=NUMBER),
    "sources": _private(
        "summary_sources", "hour", scope=TEXT, hour=NUMBER, region=TEXT, client=TEXT, count=NUMBER
    ),
}
