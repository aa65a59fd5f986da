"""Copy-on-write for the archive: batch writes a file's replacement, and the table's one writer commits it.

That is the running archive, between two of its queries, or else batch under the archive's lock. A swap whose
old file has been compacted meanwhile is dropped, so no message is ever lost or doubled.
"""

import json
import time
from urllib.parse import unquote

import msgspec
import numpy as np
from deltalake.transaction import AddAction, RemoveAction

from batch_layer.archive.positions import ARCHIVE_LOCK
from batch_layer.tables import MESSAGES
from upswell import clock
from upswell.core.errors import Unavailable
from upswell.settings import Settings
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.files import read_file, replace_file
from upswell.storage.locks import named_lock

REQUEST = "archive.swaps"
PATIENCE_SECONDS = 1800


class Swap(msgspec.Struct):
    old: str  # as the table's log has it
    new: str  # with the same rows, but for their keys and values
    size: int


def swap_files(settings: Settings, catalog: DeltaCatalog, swaps: list[Swap]) -> None:
    """Returns when each is committed or dropped, and the table has no file but those in use."""
    system, root = catalog.filesystem()
    replace_file(system, f"{root}/{REQUEST}", msgspec.json.encode(swaps))
    lock, deadline = named_lock(settings, ARCHIVE_LOCK), time.monotonic() + PATIENCE_SECONDS
    while read_file(system, f"{root}/{REQUEST}") is not None:
        if lock.claim():
            try:
                commit_swaps(catalog)
            finally:
                lock.release()
        elif time.monotonic() > deadline:
            raise Unavailable("The archive has not replaced the files of an erasure. See the stream's log.")
        else:
            time.sleep(0.2)


def commit_swaps(catalog: DeltaCatalog) -> None:
    """For the holder of the archive's lock, while it has no write under way."""
    system, root = catalog.filesystem()
    if (request := read_file(system, f"{root}/{REQUEST}")) is None:
        return
    table, now = catalog.open(MESSAGES), clock.now()
    files = {file["path"]: file for file in catalog.listing(MESSAGES, "offset", "received").to_dicts()}
    actions: list[AddAction | RemoveAction] = []
    for swap in msgspec.json.decode(request, type=list[Swap]):
        if (file := files.get(swap.old)) and system.get_file_info(
            f"{root}/{MESSAGES.name}/{swap.new}"
        ).is_file:
            place = {name: file[name] for name in MESSAGES.partitions}
            actions.append(RemoveAction(unquote(swap.old), True, now, file["size"], place))
            actions.append(AddAction(swap.new, swap.size, place, now, True, _statistics(file)))
    if actions:
        table.create_write_transaction(
            actions, "append", MESSAGES.schema, partition_by=list(MESSAGES.partitions)
        )
    unused = catalog.open(MESSAGES).vacuum(0, dry_run=True, enforce_retention_duration=False, full=True)
    catalog.remove(f"{MESSAGES.name}/{unquote(path)}" for path in unused)
    if read_file(system, f"{root}/{REQUEST}") == request:
        catalog.remove([REQUEST])


def _statistics(file: dict) -> str:
    def bounds(end: str) -> dict:
        return {
            "offset": file[f"{end}_offset"],
            "received": f"{np.datetime64(file[f'{end}_received'], 'ms')}Z",
        }

    nulls = {"offset": 0, "received": 0}
    return json.dumps(
        {
            "numRecords": file["rows"],
            "minValues": bounds("low"),
            "maxValues": bounds("high"),
            "nullCount": nulls,
        }
    )
