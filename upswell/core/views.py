"""The materialised views that the speed and batch layers hand to the serving layer.

Times are Unix milliseconds. Field names are part of the stored format.
"""

import msgspec
import numpy as np

from upswell.core.candidates import Candidates

# Scopes this small carry their authors' hashes, so that the merge is a plain union.
LIVE_AUTHOR_HASHES = 1_024
BATCH_AUTHOR_HASHES = 50_000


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
    unsettled_at: int = 0  # receipt of the last message that only batch can settle: a delete or an old post


class SinceCutoff(msgspec.Struct):
    """The part of the 24h window that batch hasn't settled, for the tags of the 24h candidates."""

    cutoff: int
    low: np.ndarray
    high: np.ndarray
    authors: np.ndarray
    new_authors: np.ndarray  # those who didn't use the tag in the window before the cutoff
    decayed: np.ndarray
    ceiling: int
    total: int
    author_rows: np.ndarray | None  # with `author_hashes`: each (row, author) pair of a small scope
    author_hashes: np.ndarray | None  # uint32, from `signals.author_hash`


class LiveView(msgspec.Struct):
    """One scope, as the speed layer has counted it."""

    computed_at: int
    windows: dict[str, Candidates]
    since_cutoff: SinceCutoff | None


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
    taken_back: dict[int, int] = {}  # tag → time of its last post that a ban or delete mostly took back
    live_error: float | None = None  # mean relative error of the live counts against this run's
    unlisted_uses: int = 0  # the most uses in the 49 hours of a scope that the cap left without RecentHours
    taken_back_posts: dict[int, int] = {}  # by tag, how many of the last day's posts were taken back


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
