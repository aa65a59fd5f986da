"""The Delta tables. Their descriptions are stored with them, and docs/columns.md is written from these."""

import pyarrow as pa

from upswell.core.windows import WINDOWS
from upswell.storage.delta.table import DAY, HASH, TIME, Column, Table

TEXT, NUMBER, FLAG, BYTES = pa.string(), pa.int64(), pa.bool_(), pa.binary()

_PLACE_IN_KAFKA = {
    "topic": Column(TEXT, "The Kafka topic."),
    "log": Column(TEXT, "Names one unbroken numbering of the topic's offsets."),
    "partition": Column(TEXT, "The Kafka partition."),
    "offset": Column(NUMBER, "The Kafka offset."),
}
_RECEIVED = Column(TIME, "When Kafka received the message.")
_TIME = Column(TIME, "The post's own time, capped at its receipt.")
_POST = Column(NUMBER, "Hash of the postId.")
_ORDINAL = Column(NUMBER, "The number that the postId ends in; 0 if none, -1 if unknown.")

# The archive writes these two, and batch all others: a table never has two writers.
MESSAGES = Table(
    "messages",
    "Every Kafka message of the event and moderation topics. Of a non-public post only the id is kept.",
    {
        **_PLACE_IN_KAFKA,
        "received": _RECEIVED,
        "key": Column(BYTES, "The message's key."),
        "value": Column(BYTES, "The message's bytes."),
    },
    order="offset",
    # So that the table's own statistics say how far each of Kafka's partitions has been archived.
    partitions=("topic", "log", "partition"),
    properties=(("delta.dataSkippingStatsColumns", "offset,received"), ("delta.checkpointInterval", "50")),
    format=1,
)
STARTS = Table(
    "starts",
    "Each place where the archive began to read a partition.",
    {
        "noted": Column(TIME, "When it began."),
        **_PLACE_IN_KAFKA,
        "gap_start": Column(TIME, "If messages before this offset were lost: from when."),
        "gap_end": Column(TIME, "If messages before this offset were lost: until when."),
    },
    order="noted",
    format=1,
)

SET_ASIDE = Table(
    "set_aside",
    "The dead letter table: each message that is no valid event.",
    {"received": _RECEIVED, **_PLACE_IN_KAFKA, "reason": Column(TEXT, "What is wrong with it.")},
    order="received",
    by_day=True,
)
POST_IDS = Table(
    "post_ids",
    "The first copy of each post or search, and the first delete of each id.",
    {
        "post": _POST,
        "time": Column(TIME, "The post's own time; null for a delete."),
        "author": Column(HASH, "Hash of the userId; null for a delete."),
        "search": Column(FLAG, "Whether it is a search."),
        "ordinal": _ORDINAL,
        "received": _RECEIVED,
    },
    order="received",
    by_day=True,
)
ABOUT_POST = {
    "time": _TIME,
    "post": _POST,
    "author": Column(HASH, "Hash of the userId. A post without one is its own author."),
    "has_author": Column(FLAG, "Whether the post had a userId."),
    "search": Column(FLAG, "Whether it is a search."),
    "region": Column(TEXT, "The region's path, case folded."),
    "lang": Column(TEXT, "The language."),
    "client": Column(TEXT, "The app that sent it."),
}
_TAG = {
    "tag": Column(HASH, "Hash of the tag's key."),
    "spelling": Column(TEXT, "The tag as the post spelled it."),
}
_EDITED_TAG = _TAG | {"tag": Column(HASH, "Hash of the tag's key; null if the edit has no tag.")}
# Here and in `edited_uses` a post's rows are adjacent.
USES = Table(
    "uses",
    "Each tag of a post's first copy, before deletes, edits, bans and aliases.",
    ABOUT_POST | _TAG,
    order="time",
    by_day=True,
)
UNTAGGED = Table(
    "untagged", "Each first copy without a tag, which an edit may add.", ABOUT_POST, order="time", by_day=True
)
EDITS = Table(
    "edits",
    "Each tag of an edit that was its post's latest when batch read it. The post may not have come.",
    {"received": _RECEIVED, "post": _POST, "ordinal": _ORDINAL, **_EDITED_TAG},
    order="received",
    by_day=True,
)
EDITED_USES = Table(
    "edited_uses",
    "Each tag of an edited post. Its highest revision replaces the post's rows in uses.",
    ABOUT_POST | _EDITED_TAG | {"revision": Column(NUMBER, "Rises with each later edit of the post.")},
    order="time",
    by_day=True,
)
DELETED = Table(
    "deleted", "Each post that a delete retracted.", {"time": _TIME, "post": _POST}, order="time", by_day=True
)

_CELL = {
    "scope": Column(TEXT, "global, region:in/ka or lang:en; with search: in front for searches."),
    "key": Column(TEXT, "The tag after NFKC and case folding."),
}
_COUNTS = _CELL | {
    "hashtag": Column(TEXT, "The most used spelling in this row."),
    "count": Column(NUMBER, "Posts. Adds up over time, but not over scopes."),
    "authors": Column(NUMBER, "Distinct authors. Adds up over neither time nor scopes."),
}
_SLOTS = {
    "slot_squares": Column(NUMBER, "Sum of the squared counts of the hour's twelve five-minute slots."),
    "slot_authors": Column(NUMBER, "Sum of the slots' distinct authors."),
    "slot_peak": Column(NUMBER, "The most distinct authors in one slot."),
}
SLOT_COLUMNS = tuple(_SLOTS)
HOURLY = Table(
    "hourly_counts",
    "Exact counts by hour, scope and tag, after deletes, edits, bans and aliases. Has blocked tags.",
    {"hour": Column(TIME, "The hour's start."), **_COUNTS, **_SLOTS},
    order="hour",
    by_day=True,
)
DAILY = Table(
    "daily_counts",
    "Exact counts by day, scope and tag, after deletes, edits, bans and aliases. Has blocked tags.",
    {"day": Column(DAY, "The day in report_zone, by which the table is partitioned."), **_COUNTS},
    order="day",
    by_day=True,
)

_STATISTICS = {
    "mean": "Mean count of a {} window over seven days.",
    "spread": "Standard deviation of the count of a {} window.",
    "swing": "Authors above the curve in a {} window, at the peak of a busy day.",
}
BASELINES = Table(
    "baselines",
    "What is usual for each scope and tag above the floor.",
    {
        "cutoff": Column(TIME, "It was made from the 29 days before this time."),
        **_CELL,
        **{
            f"{name}_{window}": Column(pa.float32(), description.format(window))
            for name, description in _STATISTICS.items()
            for window in WINDOWS
        },
        "posts_per_author": Column(pa.float32(), "Usual posts of one author within an hour."),
        "curve": Column(pa.list_(pa.float32()), "Usual authors in the 168 hours from a day before cutoff."),
    },
    order="cutoff",
)
DECISIONS = Table(
    "decisions",
    "The moderators' decisions that stand. One that was lifted has no row.",
    {
        "decided": Column(TIME, "When it was made."),
        "action": Column(TEXT, "block, ban, alias, approve or reject."),
        "subject": Column(TEXT, "The tag as the moderator spelled it, or the userId of a ban."),
        "key": Column(TEXT, "The tag's key; null for a ban."),
        "target": Column(TEXT, "The key that an alias counts as, at the end of its chain."),
        "author": Column(HASH, "Hash of the userId of a ban, as in uses."),
        "note": Column(TEXT, "The moderator's note."),
    },
    order="decided",
)
HIDDEN = Table(
    "hidden_keys",
    "Each key that a block hides: the tag, its aliases, its lookalikes, and searches that hold it.",
    {"key": _CELL["key"], "tag": Column(NUMBER, "Hash of the key.")},
    order="tag",
)

_OUTCOMES = {
    "counted": "posts with tags that stand",
    "repeat": "later copies of a postId",
    "taken_back": "posts with tags that a delete or a ban retracted",
    "delete": "deletes and non-public posts",
    "edit": "edits",
    "search": "searches",
    "without_tags": "posts whose first copy has no tag",
    "set_aside": "invalid messages",
}
OUTCOMES = tuple(_OUTCOMES)
RUNS = Table(
    "runs",
    "Each published version of the views.",
    {
        "finished": Column(TIME, "When it was published."),
        "version": Column(NUMBER, "The version."),
        "cutoff": Column(TIME, "Counts are exact until this time."),
        "seconds": Column(pa.float64(), "What the run took."),
        "live_error": Column(pa.float64(), "Mean relative error of the live counts of the 100 leading tags."),
        **{name: Column(NUMBER, f"Messages so far: {what}.") for name, what in _OUTCOMES.items()},
    },
    order="finished",
)

# Made from the archive. If one is lost, all are made again.
DERIVED = (SET_ASIDE, POST_IDS, USES, UNTAGGED, EDITS, EDITED_USES, DELETED, HOURLY, DAILY)
# Every change to these goes through the job state.
OF_BATCH = (*DERIVED, BASELINES, DECISIONS, HIDDEN, RUNS)
