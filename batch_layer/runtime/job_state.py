"""The job state: what batch has done and what it still owes. It is also the write-ahead log of the tables.

Creating the file of the next sequence number is the commit point of a step. That is a conditional write, so
of two runs only one commits: it fences the other. The file names the step's changes to every table before any
is made, so the next run finishes what a crash cut short.
"""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import msgspec
from pyarrow import fs

from batch_layer.days import hours_of
from batch_layer.runtime.private_files import FOLDER, IndexFile
from batch_layer.tables import OF_BATCH
from upswell.core.errors import Superseded
from upswell.core.moderation.erasure import Erased
from upswell.core.moderation.rules import Rules
from upswell.core.views import BatchState
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import TABLE_FORMAT, DataFile, Table
from upswell.storage.files import create_file, read_file
from upswell.storage.packing import pack, require_format, unpack

COMMITS = f"{FOLDER}/commits"
FIRST_FORMAT_FILE = "ledger"
Files = dict[str, list[DataFile]]  # by table


class Hour(msgspec.Struct, array_like=True):
    """The first copies whose time is in one hour."""

    uses: int = 0
    posts: int = 0  # with tags, and no searches
    # The next two are as of the hour's last count.
    retracted: int = 0  # of `posts`
    counted_uses: int = 0


class ChangedDay(msgspec.Struct, array_like=True):
    """How a day differs from its last count."""

    since: int  # the sequence of its first change
    uses: int = 0
    logged: bool = True  # every change went to the corrections


class Change(msgspec.Struct):
    added: list[DataFile] = []
    removed: list[DataFile] = []
    data_change: bool = True


class Window(msgspec.Struct):
    """The state of the recent hours, and the corrections that it has yet to see."""

    cutoff: int
    files: Files


class JobState(msgspec.Struct):
    format: int = 1
    tag_keys: int = 1  # the `TAG_KEY_VERSION` of the stored tags
    sequence: int = 0  # rises with every commit
    pending: dict[str, Change] = {}  # by table; made by this `sequence`
    tables: dict[str, str] = {}  # Delta's id of each table that this job state describes
    files: Files = {}  # the private ones
    indexes: dict[str, list[IndexFile]] = {}

    offsets: dict[tuple[str, str], int] = {}  # (log, partition) → the next message to ingest
    read_until: int = 0  # every message received before this time has been ingested
    messages: int = 0
    outcomes: dict[str, int] = {}  # those that no later message can change
    hours: dict[int, Hour] = {}  # by the hour's start
    authors: list[int] = []  # the smallest hashes, from which their number is estimated

    # What the counts follow, once nothing is owed.
    zone: str = "UTC"
    banned: list[int] = []
    erased: Erased = Erased()
    aliases: dict[int, tuple[int, str]] = {}  # tag → its target, and the target's spelling
    decisions: int = 0  # a hash of those in the table
    blocked: list[int] = []
    hidden: int = 0  # a hash of the blocks that `hidden_keys` follows

    # Stale periods are counted again by the next run. Changed ones may wait: see aggregate/backlog.py.
    stale_hours: set[int] = set()
    stale_days: set[int] = set()  # days since 1970, in `zone`
    changed_hours: dict[int, int] = {}  # → uses that came or went since the last count
    changed_days: dict[int, ChangedDay] = {}
    patching: set[int] = set()  # days whose reports a crash may have left half corrected
    unreported_days: set[int] = set()  # counted, but Cassandra has older reports or none
    days: dict[int, int] = {}  # each day that has been counted → the `sequence` of its last count

    cutoff: int = 0  # of the last views that were made
    window: Window | None = None
    staged: BatchState | None = None  # written, and waiting for its check
    staged_seconds: float = 0
    failed_checks: dict[str, str] = {}  # by step, for a staged run
    version: int = 0  # the last that was published
    views_stale: bool = True
    baselines_cutoff: int = 0  # 0: they are stale, or there are none
    baselines_changed: int = 0  # uses of their history that have changed since
    summaries: dict[int, Files] = {}  # by day of UTC
    announced: dict[str, int] = {}  # asset → the version that Airflow last heard of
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

    def uses_in(self, hours: Iterable[int]) -> int:
        return sum(self.hours[hour].uses for hour in hours if hour in self.hours)

    def uses_on(self, day: int) -> int:
        return self.uses_in(hours_of(day, self.zone))

    def change(self, table: Table) -> Change:
        return self.pending.setdefault(table.name, Change())

    def private_paths(self) -> set[str]:
        groups = [
            self.files,
            self.window.files if self.window else {},
            self.indexes,
            *self.summaries.values(),
        ]
        return {f"{name}/{file.path}" for group in groups for name, files in group.items() for file in files}  # type: ignore[attr-defined]


def load_job_state(catalog: DeltaCatalog) -> JobState:
    system, root = catalog.filesystem()
    stored = None
    while stored is None and (sequences := _sequences(catalog)):  # a run may replace it meanwhile
        stored = read_file(system, f"{root}/{_name(max(sequences))}")
    stored = stored or read_file(system, f"{root}/{FIRST_FORMAT_FILE}")
    job_state = unpack(stored, JobState) if stored else JobState(format=0)
    require_format(f"The job state in {catalog.url}", job_state.format, TABLE_FORMAT)
    return job_state


def commit(catalog: DeltaCatalog, job_state: JobState) -> None:
    """Saves the job state, and then makes its pending changes."""
    job_state.sequence += 1
    created = create_file(catalog.url, catalog.endpoint, _name(job_state.sequence), pack(job_state))
    # The name is also free if the run that took it has since removed it.
    if not created or max(sequences := _sequences(catalog)) != job_state.sequence:
        raise Superseded("A later batch run has taken over, so this one has committed nothing more.")
    make_changes(catalog, job_state)
    catalog.remove(_name(old) for old in sequences if old < job_state.sequence)


def make_changes(catalog: DeltaCatalog, job_state: JobState) -> None:
    """Can be repeated: a table knows the last sequence that it has had."""
    for table in OF_BATCH:
        if (change := job_state.pending.pop(table.name, None)) is not None:
            if job_state.format < TABLE_FORMAT:
                table = replace(table, by_day=False)
            else:
                catalog.upgrade(table)
            if change.added or change.removed:
                catalog.commit(table, change.added, change.removed, job_state.sequence, change.data_change)


def _name(sequence: int) -> str:
    return f"{COMMITS}/{sequence:012}"


def _sequences(catalog: DeltaCatalog) -> list[int]:
    system, root = catalog.filesystem()
    found = system.get_file_info(fs.FileSelector(f"{root}/{COMMITS}", allow_not_found=True))
    return [int(file.base_name) for file in found if file.base_name.isdigit()]
