"""Compaction and vacuum of the Delta tables and the indexes. Neither changes a row.

Compaction commits through the job state, like every change to batch's tables. Delta's own OPTIMIZE would not
be fenced, and could part the rows of a post. Vacuum commits nothing, so it is safe beside the archive.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from urllib.parse import unquote

from pyarrow import fs

from batch_layer.index.hash_index import HashIndex, Stretch, merges
from batch_layer.index.history import INDEXES
from batch_layer.runtime.engine import Engine, bundles
from batch_layer.runtime.job_state import COMMITS, Change, JobState
from batch_layer.runtime.private_files import FOLDER, PLACES, IndexFile
from batch_layer.tables import DERIVED, MESSAGES, OF_BATCH, RUNS, STARTS
from upswell.storage.delta.catalog import KEEP_REPLACED_HOURS, DeltaCatalog
from upswell.storage.delta.table import DataFile, Table

FILE_ROWS = 1_000_000
# A plain run merges a partition's small files once it has this many.
MANY_FILES = 48


def compact(engine: Engine, catalog: DeltaCatalog, job_state: JobState, at_least: int) -> int:
    """Notes the changes in the job state, and returns how many files they replace."""
    tasks: list[tuple[Table, list[DataFile]]] = []
    for table in (*DERIVED, RUNS, PLACES):
        partitions = defaultdict(list)
        for file in job_state.files.get(table.name, []) if table is PLACES else catalog.files(table):
            if file.rows < FILE_ROWS // 2:
                partitions[table.by_day and table.day_of(file.low)].append(file)
        for small in partitions.values():
            if len(small) >= at_least:
                tasks += [(table, some) for some in bundles(small, FILE_ROWS) if len(some) > 1]
    rows = [sum(file.rows for file in files) for _, files in tasks]
    for (table, files), added in zip(
        tasks, engine.run_sized(tasks, rows, partial(_merge, catalog)), strict=True
    ):
        if table is PLACES:
            job_state.files[table.name] = [
                file for file in job_state.files[table.name] if file not in files
            ] + added
        else:
            change = job_state.pending.setdefault(table.name, Change(data_change=False))
            change.added += added
            change.removed += files
    return sum(len(files) for _, files in tasks)


def compact_indexes(engine: Engine, catalog: DeltaCatalog, job_state: JobState) -> int:
    """Merges layers of like size. Returns how many files that replaces."""
    tasks: list[tuple[HashIndex, list[IndexFile], Stretch]] = []
    rows, replaced = [], 0
    for index in INDEXES:
        for layers, stretches in list(merges(job_state.indexes.get(index.name, []))):
            tasks += [(index, layers, stretch) for stretch in stretches]
            rows += [sum(file.rows for file in layers) // len(stretches)] * len(stretches)
            merged = {file.path for file in layers}
            job_state.indexes[index.name] = [
                file for file in job_state.indexes[index.name] if file.path not in merged
            ]
            replaced += len(layers)
    merged_files = engine.run_sized(tasks, rows, lambda task: task[0].merge(catalog, *task[1:]))
    for (index, *_), files in zip(tasks, merged_files, strict=True):
        job_state.indexes[index.name] += files
    return replaced


def vacuum(
    catalog: DeltaCatalog,
    job_state: JobState,
    hours: int = KEEP_REPLACED_HOURS,
    tables: Sequence[Table] = (MESSAGES, STARTS, *OF_BATCH),
) -> int:
    """Removes files that were replaced, or never committed, that long ago. Returns their number."""
    unused = []
    for table in tables:
        if found := catalog.find(table):
            # A dry run only lists them, where a real one would also commit to the table's log.
            paths = found.vacuum(hours, dry_run=True, enforce_retention_duration=False, full=True)
            unused += [f"{table.name}/{unquote(path)}" for path in paths]
    return catalog.remove(unused) + vacuum_private(catalog, job_state, hours)


def vacuum_private(catalog: DeltaCatalog, job_state: JobState, hours: int) -> int:
    (system, root), used, unused = catalog.filesystem(), job_state.private_paths(), []
    for file in system.get_file_info(fs.FileSelector(f"{root}/{FOLDER}", recursive=True)):
        path = file.path.removeprefix(f"{root}/")
        if file.is_file and path not in used and not path.startswith(COMMITS):
            unused += [path] * (file.mtime.timestamp() < time.time() - hours * 3600)
    return catalog.remove(unused)


def _merge(catalog: DeltaCatalog, task: tuple[Table, list[DataFile]]) -> list[DataFile]:
    return catalog.write(task[0], catalog.read(*task).sort(task[0].order, maintain_order=True))
