"""Crash recovery: finishes the last commit, and starts over from the archive where that is the only way."""

import polars as pl

from batch_layer.runtime.job_state import Change, JobState, load_job_state, make_changes
from batch_layer.tables import BASELINES, DERIVED, MESSAGES, OF_BATCH, POST_IDS
from upswell.core.errors import UpswellError
from upswell.core.events.tags import TAG_KEY_VERSION
from upswell.storage.delta.catalog import APPLICATION, DeltaCatalog
from upswell.storage.delta.table import TABLE_FORMAT


def recover(catalog: DeltaCatalog, topic: str, recount: bool = False) -> JobState:
    """The job state to go on from. It is of an older format only if the archive can't replace it."""
    job_state = load_job_state(catalog)
    for table in OF_BATCH:
        catalog.open(table)
    # A job state that is replacing tables names none until it has done so.
    if job_state.format and (not job_state.tables or job_state.tables == table_ids(catalog, job_state)):
        make_changes(catalog, job_state)
        job_state.tables = table_ids(catalog, job_state)
        if not recount and (is_current(job_state) or not _archive_holds_all(catalog, topic, job_state)):
            return job_state
    elif not recount and not _archive_holds_all(catalog, topic, job_state):
        ids = table_ids(catalog, job_state)
        lost = [name for name, known in job_state.tables.items() if ids[name] != known] or ["The job state"]
        raise UpswellError(
            f"{', '.join(lost)} is gone from {catalog.url}, and the archive no longer holds every message. "
            "Restore it, or run `upswell batch rebuild --recount` to count only what the archive holds."
        )
    return starting_over(catalog, job_state)


def is_current(job_state: JobState) -> bool:
    return (job_state.format, job_state.tag_keys) == (TABLE_FORMAT, TAG_KEY_VERSION)


def table_ids(catalog: DeltaCatalog, job_state: JobState) -> dict[str, str]:
    tables = (table for table in DERIVED if not job_state.tables or table.name in job_state.tables)
    return {table.name: str(catalog.open(table).metadata().id) for table in tables}


def starting_over(catalog: DeltaCatalog, old: JobState) -> JobState:
    """Its commit empties the tables, and gives them today's format."""
    sequences = (catalog.open(table).transaction_version(APPLICATION) or 0 for table in OF_BATCH)
    emptied = (*DERIVED, BASELINES)
    return JobState(
        format=TABLE_FORMAT,
        tag_keys=TAG_KEY_VERSION,
        sequence=max(old.sequence, *sequences),
        pending={
            table.name: Change(removed=catalog.files(table) if catalog.is_current(table) else [])
            for table in emptied
        },
        read_until=old.read_until,
        unreported_days=old.unreported_days | old.days.keys(),
        version=old.version,
        decisions=old.decisions,
        blocked=old.blocked,
        hidden=old.hidden,
    )


def _archive_holds_all(catalog: DeltaCatalog, topic: str, job_state: JobState) -> bool:
    """Whether it still has every message that was ingested."""
    files = catalog.listing(MESSAGES, "offset").filter(pl.col("topic") == topic)
    if not job_state.format:
        return files["rows"].sum() >= catalog.listing(POST_IDS)["rows"].sum()
    held = (
        min(rows, max(job_state.offsets.get((log, partition), 0) - low, 0))
        for log, partition, low, rows in files.select("log", "partition", "low_offset", "rows").rows()
    )
    return sum(held) >= job_state.messages
