"""Compaction and vacuum of the Delta tables. Neither changes a row, or commits to the archive's tables."""

from contextlib import suppress
from functools import partial
from urllib.parse import unquote

from batch_layer.ingest.post_ids import merges
from batch_layer.runtime.engine import Engine, bundles
from batch_layer.runtime.job_state import Change, JobState
from batch_layer.tables import BASELINES, DERIVED, MESSAGES, POST_IDS, RUNS, STARTS
from upswell.storage.delta.catalog import (
    HIGHEST,
    KEEP_REPLACED_HOURS,
    LOWEST,
    DataFile,
    DeltaCatalog,
    Table,
    overlapping,
)

FILE_ROWS = 1_000_000
# A plain run merges a table's small files once it has this many.
MANY_FILES = 48


def compact(engine: Engine, catalog: DeltaCatalog, job_state: JobState, at_least: int) -> int:
    """Notes the changes in the job state, and returns how many files they replace."""
    tasks: list[tuple[Table, list[DataFile], int, int]] = []
    for table in (*DERIVED, RUNS):
        files = catalog.files(table)
        small = [file for file in files if file.rows < FILE_ROWS // 2]
        if len(small) >= at_least:
            tasks += [(table, some, LOWEST, HIGHEST) for some in bundles(small, FILE_ROWS) if len(some) > 1]
        if table is POST_IDS:
            for layers, stretches in merges(
                [file for file in files if file.rows >= FILE_ROWS // 2], FILE_ROWS
            ):
                tasks += [(table, overlapping(layers, *stretch), *stretch) for stretch in stretches]
    for (table, *_), added in zip(tasks, engine.run(tasks, partial(_merge, catalog)), strict=True):
        job_state.pending.setdefault(table.name, Change(data_change=False)).added += added
    replaced = {(table.name, file) for table, files, *_ in tasks for file in files}
    for name, file in sorted(replaced):
        job_state.pending[name].removed.append(file)
    return len(replaced)


def vacuum(catalog: DeltaCatalog, hours: int = KEEP_REPLACED_HOURS) -> int:
    """Removes files that were replaced, or never committed, that long ago. Returns their number."""
    system, root = catalog.filesystem()
    removed = 0
    for table in (MESSAGES, STARTS, BASELINES, RUNS, *DERIVED):
        if found := catalog.find(table):
            # A dry run only lists them, where a real one would also commit to the table's log.
            for path in found.vacuum(hours, dry_run=True, enforce_retention_duration=False, full=True):
                with suppress(FileNotFoundError):
                    system.delete_file(f"{root}/{table.name}/{unquote(path)}")
                    removed += 1
    return removed


def _merge(catalog: DeltaCatalog, task: tuple[Table, list[DataFile], int, int]) -> list[DataFile]:
    table, files, low, high = task
    return catalog.write(table, catalog.read(table, files, low, high).sort(table.order, maintain_order=True))
