"""Follows the moderators' decisions: a ban becomes retractions, and a changed alias or lifted ban a recount.

An author's posts are found through the index. A tag's are found by a scan of one column.
"""

from collections import Counter
from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl

from batch_layer.aggregate.backlog import mark_stale, note_changes
from batch_layer.aggregate.uses import as_corrections
from batch_layer.archive.reading import Unread, read_messages
from batch_layer.index.history import History, standing
from batch_layer.ingest.results import Ingested, hour, note_ingested
from batch_layer.runtime.engine import Engine
from batch_layer.runtime.job_state import JobState
from batch_layer.runtime.private_files import CORRECTIONS
from batch_layer.tables import EDITED_USES, USES
from upswell.core.moderation.decisions import Decision
from upswell.core.moderation.rules import Rules
from upswell.core.windows import DAY
from upswell.storage.decisions import parse_decisions
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import HIGHEST, DataFile, Table

SCANNED_AT_ONCE = 8_000_000
LOOKED_UP_AT_ONCE = 200_000  # pairs of an author and a day


def archived_decisions(catalog: DeltaCatalog, parts: Iterable[Unread]) -> list[Decision]:
    return parse_decisions(
        value for part in parts for rows in read_messages(catalog, part) for value in rows["value"]
    )


def adopt_rules(engine: Engine, catalog: DeltaCatalog, job_state: JobState, rules: Rules) -> None:
    """Notes the rules, and the periods whose counts they change, in the job state."""
    aliases = {tag: (target, rules.alias_names[target]) for tag, target in rules.aliases.items()}
    tags = {tag for tag, _ in job_state.aliases.items() ^ aliases.items()}
    before, now = set(job_state.banned), set(rules.banned)
    job_state.banned, job_state.aliases = list(rules.banned), aliases
    if not job_state.hours or not (tags or before != now):
        return
    job_state.views_stale = True
    days = np.unique(np.array(list(job_state.hours)) // DAY)
    find = partial(_posts_of, History.of(catalog, job_state), rules, days)

    changed: Counter[int] = Counter()
    for found in engine.run(_in_tasks(now - before, len(days)), partial(find, retract=True)):
        note_ingested(job_state, found)
        changed.update(found.changed)
    note_changes(job_state, changed, HIGHEST)
    for found in engine.run(_in_tasks(before - now, len(days)), partial(find, retract=False)):
        mark_stale(job_state, found.changed.keys())
    if tags:
        tasks = [
            (table, files)
            for table in (USES, EDITED_USES)
            for files in engine.bundles(catalog.files(table), SCANNED_AT_ONCE)
        ]
        for hours in engine.run(tasks, partial(_hours_with, catalog, pl.Series(list(tags), dtype=pl.UInt64))):
            mark_stale(job_state, hours)


def _in_tasks(authors: set[int], days: int) -> list[np.ndarray]:
    tasks = min(len(authors), -(-len(authors) * days // LOOKED_UP_AT_ONCE))
    return np.array_split(np.array(list(authors), np.uint64), tasks) if tasks else []


def _posts_of(
    history: History, rules: Rules, days: np.ndarray, authors: np.ndarray, retract: bool
) -> Ingested:
    records = history.records(np.repeat(authors, len(days)), np.tile(days, len(authors)))
    found = Ingested(changed=Counter(dict(records.group_by(hour).len().rows())))
    if retract:
        aliases = Rules(aliases=rules.aliases, alias_names=rules.alias_names)
        went = as_corrections(standing(records).with_columns(count=-1), aliases)
        found.files[CORRECTIONS.name] = history.catalog.write(CORRECTIONS, went)
    return found


def _hours_with(catalog: DeltaCatalog, tags: pl.Series, task: tuple[Table, list[DataFile]]) -> list[int]:
    among = pl.col("tag").is_in(tags.reinterpret(signed=True).implode())
    return catalog.read(*task, columns=["time"], where=among).select(hour.unique())["hour"].to_list()
