"""What batch has done and what it still owes, in one file beside the tables.

Writing the file is the commit point of a step. It names the step's changes to every table before any is
made, so the next run finishes what a crash cut short.
"""

from array import array
from collections import Counter

import msgspec

from batch_layer.tables import DERIVED, MESSAGES, POST_IDS, RUNS
from upswell.core.errors import UpswellError
from upswell.core.moderation import Rules
from upswell.storage.delta import APPLICATION, DataFile, Lake
from upswell.storage.files import read_file, replace_file
from upswell.storage.packing import pack, unpack


class Hour(msgspec.Struct, array_like=True):
    """The first copies whose time is in one hour."""

    uses: int = 0
    posts: int = 0  # with tags, and no searches
    # The next two are as of the hour's last count.
    taken_back: int = 0  # of `posts`
    counted_uses: int = 0


class Change(msgspec.Struct):
    added: list[DataFile] = []
    removed: list[DataFile] = []
    data_change: bool = True


class Ledger(msgspec.Struct):
    sequence: int = 0  # rises with every save
    pending: dict[str, Change] = {}  # by table; made by this `sequence`
    tables: dict[str, str] = {}  # Delta's id of each table that this ledger describes

    offsets: dict[tuple[str, str], int] = {}  # (log, partition) → the next message to take in
    read_until: int = 0  # every message received before this time has been taken in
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
        """Every message that has been taken in, by what became of it."""
        posts = sum(hour.posts for hour in self.hours.values())
        taken_back = sum(hour.taken_back for hour in self.hours.values())
        totals = Counter(self.outcomes)
        totals.update(counted=posts - taken_back, taken_back=taken_back)
        return dict(totals)


def load_ledger(lake: Lake) -> Ledger:
    system, root = lake.filesystem()
    stored = read_file(system, f"{root}/ledger")
    return unpack(stored, Ledger) if stored else Ledger()


def save_ledger(lake: Lake, ledger: Ledger) -> None:
    system, root = lake.filesystem()
    replace_file(system, f"{root}/ledger", pack(ledger))


def commit(lake: Lake, ledger: Ledger) -> None:
    """Saves the ledger, and then makes its pending changes."""
    ledger.sequence += 1
    save_ledger(lake, ledger)
    _make_changes(lake, ledger)


def recover(lake: Lake, recount: bool = False) -> Ledger:
    """Finishes the last commit. Starts over from the archive if asked to, or if a table has been lost."""
    ledger, opened = load_ledger(lake), {table.name: lake.open(table) for table in DERIVED}
    ids = {name: str(table.metadata().id) for name, table in opened.items()}
    if ids == ledger.tables and not recount:
        _make_changes(lake, ledger)
        return ledger
    files = {table.name: lake.files(table) for table in DERIVED}
    taken_in = max(ledger.messages, sum(file.rows for file in files[POST_IDS.name]))
    if not recount and taken_in > lake.listing(MESSAGES)["rows"].sum():
        lost = [name for name, known in ledger.tables.items() if ids.get(name) != known] or ["ledger"]
        raise UpswellError(
            f"{', '.join(lost)} is gone from {lake.url}, and the archive no longer holds every message. "
            "Restore it, or run `upswell batch rebuild --recount` to count only what the archive holds."
        )
    fresh = Ledger(
        sequence=max(
            ledger.sequence, *(table.transaction_version(APPLICATION) or 0 for table in opened.values())
        ),
        pending={name: Change(removed=held) for name, held in files.items()},
        tables=ids,
        read_until=ledger.read_until,
        unreported_days=ledger.unreported_days | ledger.days.keys(),
        version=ledger.version,
    )
    commit(lake, fresh)
    return fresh


def _make_changes(lake: Lake, ledger: Ledger) -> None:
    for table in (*DERIVED, RUNS):
        change = ledger.pending.pop(table.name, None)
        if change and (change.added or change.removed):
            lake.commit(table, change.added, change.removed, ledger.sequence, change.data_change)
