"""What a shard of an ingest hands to the driver, and how the job state takes it up."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from batch_layer.runtime.job_state import Change, Files, Hour, JobState
from batch_layer.runtime.private_files import CORRECTIONS, FOLDER, IndexFile
from upswell.core.windows import HOUR

AUTHOR_SAMPLE = 1_024
hour = (pl.col("time") // HOUR * HOUR).alias("hour")


@dataclass
class Ingested:
    read: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    hours: list[tuple[int, int, int]] = field(default_factory=list)  # hour, and its new uses and posts
    changed: Counter[int] = field(default_factory=Counter)  # hour → uses that came or went
    authors: list[int] = field(default_factory=list)  # the smallest hashes
    files: Files = field(default_factory=dict)
    indexes: dict[str, list[IndexFile]] = field(default_factory=dict)


def note_ingested(job_state: JobState, ingested: Ingested) -> None:
    job_state.messages += ingested.read
    for outcome, messages in ingested.outcomes.items():
        job_state.outcomes[outcome] = job_state.outcomes.get(outcome, 0) + messages
    for start, uses, posts in ingested.hours:
        totals = job_state.hours.setdefault(start, Hour())
        totals.uses += uses
        totals.posts += posts
    job_state.authors = sorted({*job_state.authors, *ingested.authors})[:AUTHOR_SAMPLE]
    for name, files in ingested.files.items():
        if name.startswith(f"{FOLDER}/"):
            job_state.files.setdefault(name, []).extend(files)
        elif files:
            job_state.pending.setdefault(name, Change()).added += files
    if job_state.window:
        job_state.window.files.setdefault(CORRECTIONS.name, []).extend(
            ingested.files.get(CORRECTIONS.name, ())
        )
    for name, layers in ingested.indexes.items():
        job_state.indexes.setdefault(name, []).extend(layers)


def distinct_authors(job_state: JobState) -> int:
    """An estimate over all time, from how close to zero the smallest hashes lie."""
    sample = job_state.authors
    return len(sample) if len(sample) < AUTHOR_SAMPLE else (len(sample) - 1) * 2**64 // sample[-1]
