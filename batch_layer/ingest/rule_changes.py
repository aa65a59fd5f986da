"""Finds the hours to count again after a ban or an alias was made or lifted."""

from collections.abc import Iterable
from functools import partial

import polars as pl

from batch_layer.ingest.messages import Unread, read_messages
from batch_layer.runtime.engine import Engine
from batch_layer.runtime.job_state import JobState
from batch_layer.tables import USES
from upswell.core.moderation.decisions import Decision
from upswell.core.moderation.rules import Rules
from upswell.core.windows import HOUR
from upswell.storage.decisions import parse_decisions
from upswell.storage.delta.catalog import DataFile, DeltaCatalog

SCANNED_AT_ONCE = 8_000_000


def archived_decisions(catalog: DeltaCatalog, parts: Iterable[Unread]) -> list[Decision]:
    return parse_decisions(
        value for part in parts for rows in read_messages(catalog, part) for value in rows["value"]
    )


def adopt_rules(engine: Engine, catalog: DeltaCatalog, job_state: JobState, rules: Rules) -> set[int]:
    """Notes the rules in the job state. Returns the hours whose counts they change."""
    aliases = {tag: (target, rules.alias_names[target]) for tag, target in rules.aliases.items()}
    changed = {
        "author": set(job_state.banned).symmetric_difference(rules.banned),
        "tag": {tag for tag, _ in job_state.aliases.items() ^ aliases.items()},
    }
    job_state.banned, job_state.aliases = list(rules.banned), aliases
    wanted = {
        column: pl.Series(list(hashes), dtype=pl.UInt64) for column, hashes in changed.items() if hashes
    }
    tasks = engine.bundles(catalog.files(USES), SCANNED_AT_ONCE) if wanted else []
    return {hour for hours in engine.run(tasks, partial(_hours, catalog, wanted)) for hour in hours}


def _hours(catalog: DeltaCatalog, wanted: dict[str, pl.Series], files: list[DataFile]) -> list[int]:
    among = (
        pl.col(column).is_in(hashes.reinterpret(signed=True).implode()) for column, hashes in wanted.items()
    )
    times = catalog.read(USES, files, columns=["time"], where=pl.any_horizontal(among))["time"]
    return (times // HOUR * HOUR).unique().to_list()
