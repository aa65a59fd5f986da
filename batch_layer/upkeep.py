"""Merges small files and removes those that nothing needs. It commits nothing to the archive's tables."""

from contextlib import suppress
from functools import partial
from urllib.parse import unquote

from batch_layer.engine import Engine, bundles
from batch_layer.ledger import Change, Ledger
from batch_layer.tables import BASELINES, DERIVED, MESSAGES, RUNS, STARTS
from upswell.storage.delta import KEEP_REPLACED_HOURS, DataFile, Lake, Table

FILE_ROWS = 1_000_000
# A plain run merges a table's small files once it has this many.
MANY_FILES = 48


def compact(engine: Engine, lake: Lake, ledger: Ledger, at_least: int) -> int:
    """Notes the changes in the ledger, and returns how many files they save."""
    tasks: list[tuple[Table, list[DataFile]]] = []
    for table in (*DERIVED, RUNS):
        small = [file for file in lake.files(table) if file.rows < FILE_ROWS // 2]
        if len(small) >= at_least:
            tasks += [(table, files) for files in bundles(small, FILE_ROWS) if len(files) > 1]
    for name, removed, added in engine.run(tasks, partial(_merge, lake)):
        change = ledger.pending.setdefault(name, Change(data_change=False))
        change.added += added
        change.removed += removed
    return sum(len(files) - 1 for _, files in tasks)


def vacuum(lake: Lake, hours: int = KEEP_REPLACED_HOURS) -> int:
    """Removes files that were replaced, or never committed, that long ago. Returns their number."""
    system, root = lake.filesystem()
    removed = 0
    for table in (MESSAGES, STARTS, BASELINES, RUNS, *DERIVED):
        if found := lake.find(table):
            # A dry run only lists them, where a real one would also commit to the table's log.
            for path in found.vacuum(hours, dry_run=True, enforce_retention_duration=False, full=True):
                with suppress(FileNotFoundError):
                    system.delete_file(f"{root}/{table.name}/{unquote(path)}")
                    removed += 1
    return removed


def _merge(lake: Lake, task: tuple[Table, list[DataFile]]) -> tuple[str, list[DataFile], list[DataFile]]:
    table, files = task
    return (
        table.name,
        files,
        lake.write(table, lake.read(table, files).sort(table.order, maintain_order=True)),
    )
