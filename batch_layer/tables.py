"""The Delta tables. docs/batch.md describes them for those who query them."""

import pyarrow as pa

from upswell.core.windows import WINDOWS
from upswell.storage.delta.catalog import DAY, HASH, TIME, Table

TEXT, NUMBER = pa.string(), pa.int64()

# The archive writes these two, and batch all others: a table never has two writers.
MESSAGES = Table(
    "messages",
    {
        "topic": TEXT,
        "log": TEXT,  # names one unbroken numbering of the topic's offsets
        "partition": TEXT,
        "offset": NUMBER,
        "received": TIME,
        "key": pa.binary(),
        "value": pa.binary(),
    },
    order="offset",
    # So that the table's own statistics say how far each of Kafka's partitions has been archived.
    partitions=("topic", "log", "partition"),
    properties=(("delta.dataSkippingStatsColumns", "offset,received"), ("delta.checkpointInterval", "50")),
)
STARTS = Table(
    "starts",
    {
        "noted": TIME,
        "topic": TEXT,
        "log": TEXT,
        "partition": TEXT,
        "offset": NUMBER,
        "gap_start": TIME,
        "gap_end": TIME,
    },
    order="noted",
)

SET_ASIDE = Table(
    "set_aside",
    {"received": TIME, "topic": TEXT, "log": TEXT, "partition": TEXT, "offset": NUMBER, "reason": TEXT},
    order="received",
)
# Every post id that has been seen, to find repeats and the time of a deleted post. A row without a time
# is a delete. Hashes don't compress, and bare ones can be searched in place.
POST_IDS = Table("post_ids", {"post": NUMBER, "time": TIME}, order="post", compressed=False)
# A row per tag of each post's first copy. A post's rows are adjacent.
USES = Table(
    "uses",
    {
        "time": TIME,
        "post": NUMBER,
        "author": HASH,
        "has_author": pa.bool_(),
        "search": pa.bool_(),
        "region": TEXT,
        "lang": TEXT,
        "client": TEXT,
        "tag": HASH,
        "spelling": TEXT,
    },
    order="time",
)
DELETED = Table("deleted", {"time": TIME, "post": NUMBER}, order="time")

_COUNTS = {"scope": TEXT, "key": TEXT, "hashtag": TEXT, "count": NUMBER, "authors": NUMBER}
# Over the hour's twelve five-minute slots: the sum of squared counts, and the sum and the most of authors.
SLOT_COLUMNS = ("slot_squares", "slot_authors", "slot_peak")
HOURLY = Table(
    "hourly_counts", {"hour": TIME, **_COUNTS, **dict.fromkeys(SLOT_COLUMNS, NUMBER)}, order="hour"
)
DAILY = Table("daily_counts", {"day": DAY, **_COUNTS}, order="day")

_STATISTICS = [f"{name}_{window}" for name in ("mean", "spread", "swing") for window in WINDOWS]
BASELINES = Table(
    "baselines",
    {
        "cutoff": TIME,
        "scope": TEXT,
        "key": TEXT,
        **dict.fromkeys([*_STATISTICS, "posts_per_author"], pa.float32()),
        "curve": pa.list_(pa.float32()),
    },
    order="cutoff",
)

OUTCOMES = ("counted", "repeat", "taken_back", "delete", "search", "without_tags", "set_aside")
RUNS = Table(
    "runs",
    {
        "finished": TIME,
        "version": NUMBER,
        "cutoff": TIME,
        "seconds": pa.float64(),
        "live_error": pa.float64(),
        **dict.fromkeys(OUTCOMES, NUMBER),
    },
    order="finished",
)

# Those whose changes go through the job state.
DERIVED = (SET_ASIDE, POST_IDS, USES, DELETED, HOURLY, DAILY)
