"""The materialised views that the speed and batch layers hand to the serving layer.

Times are Unix milliseconds. Field names are part of the stored format.
"""

import msgspec
import numpy as np

# Scopes this small carry their authors' hashes, so that the merge is a plain union.
LIVE_AUTHOR_HASHES = 1_024
BATCH_AUTHOR_HASHES = 50_000


class PastAliases(msgspec.Struct):
    """Aliases that have been replaced since, but that the stream's older counts were made under."""

    aliases: dict[int, int]
    until: int  # receipt of the last post that was too old to be counted again
    batch_version: int  # at the time


class Heartbeat(msgspec.Struct):
    """Written after each refresh of the live views. A view that is older than it had nothing to change."""

    generation: str  # names the stream's state; a rebuild starts a new one
    sequence: int
    computed_at: int
    read_until: int  # every message received before this time has been processed
    cutoff: int | None = None  # where the 24h views are split
    gaps: list[tuple[int, int]] = []  # stretches of which Kafka dropped messages before they were read
    messages: int = 0  # read by this generation, like the next three
    uses: int = 0
    repeats: int = 0
    set_aside: int = 0
    lag: int = 0  # messages that Kafka held unread
    seconds: float = 0.0  # what the micro-batch took
    scopes: int = 0
    refused_scopes: list[str] = []  # some of those that count only in their parents
    refused_scope_count: int = 0
    unsettled_at: int = 0  # receipt of the last message that changes what batch has counted
    format: int = 1  # of the live views
    shards: int = 1
    batch_version: int = 0  # that the views' corrections are to; 0 for none
    aliases: dict[int, int] = {}  # those that the stream applies
    past_aliases: list[PastAliases] = []
    forgotten_until: int = 0  # posts received by then are out of reach of deletes, edits, bans and aliases
    refused_uses: int = 0  # no refused scope has more
    rebuilding: bool = False  # the state was damaged, and these views wait for their replacement
    erasure_epoch: int = 0  # no file or view of the stream is from before it


class LiveSeries(msgspec.Struct):
    """Counts per bucket (lower bounds) for the tags of a scope's live view. The last bucket is open."""

    computed_at: int
    tags: np.ndarray
    minutes: np.ndarray  # tags × 61, from `ONE_HOUR.start(computed_at)`
    hours: np.ndarray  # tags × 25, from `ONE_DAY.start(computed_at)`


class BatchState(msgspec.Struct):
    """The one row that publishes a batch run."""

    version: int  # keys this run's views
    cutoff: int  # a whole hour; everything before it is exact
    finished_at: int
    baselines: int = 0  # the version that keys baselines and known authors, which are made less often
    first_post_at: int | None = None
    messages: dict[str, int] = {}  # all archived messages, by what became of them
    gaps: list[tuple[int, int]] = []  # stretches that the archive is missing
    live_error: float | None = None  # mean relative error of the live counts against this run's
    unlisted_uses: int = 0  # the most uses in the 49 hours of a scope that the cap left without RecentHours


class BatchInputs(msgspec.Struct):
    """What a version of the batch views was made from, so that the stream can add what came after."""

    offsets: dict[int, int]  # by partition of the topic of events, the first message that it lacks
    banned: np.ndarray  # uint64, ascending
    aliases: dict[int, int]
    alias_names: dict[int, str]


class RecentHours(msgspec.Struct):
    """One scope's exact hours up to the cutoff, for its leading tags. Column `i` is `start + i` hours."""

    start: int  # 49 hours before the cutoff: the oldest 24h window that it can end, and the one before
    tags: np.ndarray  # uint64, ascending
    names: list[str]
    counts: np.ndarray  # tags × hours
    last_seen: np.ndarray  # tags × hours: authors whose last use of the tag is in that hour
    ceilings: np.ndarray  # per hour: the highest count of a tag that is left out
    totals: np.ndarray  # per hour: uses of all tags
    # Each (row, author) pair with the hour of its last use; None past BATCH_AUTHOR_HASHES.
    author_rows: np.ndarray | None
    author_hashes: np.ndarray | None
    author_hours: np.ndarray | None
