"""The job state: what batch has done and what it still owes, in one file that is also its write-ahead log.

Writing the file is the commit point of a step. It names the step's changes to every table before any is
made, so the next run finishes what a crash cut short.
"""

from array import array
from collections import Counter

import msgspec

from batch_layer.tables import DERIVED, MESSAGES, POST_IDS, RUNS
from upswell.core.errors import UpswellError
from upswell.core.moderation.rules import Rules
from upswell.storage.delta.catalog import APPLICATION, DataFile, DeltaCatalog
from upswell.storage.files import read_file, replace_file
from upswell.storage.packing import pack, unpack


class Hour(msgspec.Struct, array_like=True):
    """The first copies whose time is in one hour."""

    uses: int = 0
    posts: int = 0  # with tags, and no searches
    # The next two are as of the hour's last count.
    retracted: int = 0  # of `posts`
    counted_uses: int = 0


class Change(msgspec.Struct):
    added: list[DataFile] = []
    removed: list[DataFile] = []
    data_change: bool = True


class JobState(msgspec.Struct):
    sequence: int = 0  # rises with every save
    pending: dict[str, Change] = {}  # by table; made by this `sequence`
    tables: dict[str, str] = {}  # Delta's id of each table that this job state describes

    offsets: dict[tuple[str, str], int] = {}  # (log, partition) → the next message to ingest
    read_until: int = 0  # every message received before this time has been ingested
    messages: int = 0
    outcomes: dict[str, int] = {}  # those that no later message can change
    hours: dict[int, Hour] = {}  # by the hour's start

    authors: list[int] = []  # the smallest hashes, from which their number is estimated

    # What the counts follow, once nothing is stale.
    zone: str = "UTC"
    banned: list[int] = []
    aliases: dict[int, tuple[int, str]] = {}  # tag → its target, and the target's spelling

    stale_hours: set[int] = set()
    stale_days: set[int] = set()  # days since 1970, in `zone`
    unreported_days: set[int] = set()  # counted, but Cassandra has older reports or none
    days: dict[int, int] = {}  # each day that has been counted → the `sequence` of its last count
    version: int = 0  # the last that was published
    views_stale: bool = True
    baselines_cutoff: int = 0  # 0: they are stale, or there are none
    vacuumed_at: int = 0

    def rules(self) -> Rules:
        return Rules(
            banned=array("Q", self.banned),
            aliases={tag: target for tag, (target, _) in self.aliases.items()},
            alias_names=dict(self.aliases.values()),
        )

    def accounts(self) -> dict[str, int]:
        """Every message that has been ingested, by what became of it."""
        posts = sum(hour.posts for hour in self.hours.values())
        retracted = sum(hour.retracted for hour in self.hours.values())
        totals = Counter(self.outcomes)
        totals.update(counted=posts - retracted, taken_back=retracted)
        return dict(totals)


def load_job_state(catalog: DeltaCatalog) -> JobState:
    system, root = catalog.filesystem()
    stored = read_file(system, f"{root}/ledger")
    return unpack(stored, JobState) if stored else JobState()


def save_job_state(catalog: DeltaCatalog, job_state: JobState) -> None:
    system, root = catalog.filesystem()
    replace_file(system, f"{root}/ledger", pack(job_state))


def commit(catalog: DeltaCatalog, job_state: JobState) -> None:
    """Saves the job state, and then makes its pending changes."""
    job_state.sequence += 1
    save_job_state(catalog, job_state)
    _make_changes(catalog, job_state)


def recover(catalog: DeltaCatalog, recount: bool = False) -> JobState:
    """Finishes the last commit. Starts over from the archive if asked to, or if a table has been lost."""
    job_state, opened = load_job_state(catalog), {table.name: catalog.open(table) for table in DERIVED}
    ids = {name: str(table.metadata().id) for name, table in opened.items()}
    if ids == job_state.tables and not recount:
        _make_changes(catalog, job_state)
        return job_state
    files = {table.name: catalog.files(table) for table in DERIVED}
    ingested = max(job_state.messages, sum(file.rows for file in files[POST_IDS.name]))
    if not recount and ingested > catalog.listing(MESSAGES)["rows"].sum():
        lost = [name for name, known in job_state.tables.items() if ids.get(name) != known] or ["ledger"]
        raise UpswellError(
            f"{', '.join(lost)} is gone from {catalog.url}, and the archive no longer holds every message. "
            "Restore it, or run `upswell batch rebuild --recount` to count only what the archive holds."
        )
    fresh = JobState(
        sequence=max(
            job_state.sequence, *(table.transaction_version(APPLICATION) or 0 for table in opened.values())
        ),
        pending={name: Change(removed=held) for name, held in files.items()},
        tables=ids,
        read_until=job_state.read_until,
        unreported_days=job_state.unreported_days | job_state.days.keys(),
        version=job_state.version,
    )
    commit(catalog, fresh)
    return fresh


def _make_changes(catalog: DeltaCatalog, job_state: JobState) -> None:
    for table in (*DERIVED, RUNS):
        change = job_state.pending.pop(table.name, None)
        if change and (change.added or change.removed):
            catalog.commit(table, change.added, change.removed, job_state.sequence, change.data_change)
