"""Keeps the table of the keys that blocks hide, so that an anti-join gives what the public may see."""

from functools import partial

import polars as pl

from batch_layer.runtime.context import RunContext
from batch_layer.tables import DAILY, HIDDEN, HOURLY
from upswell.core.hashing import hash_text, hashed
from upswell.core.moderation.blocking import shows_blocked
from upswell.core.scopes import GLOBAL, SEARCH
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import DataFile, Table

SCANNED_AT_ONCE = 8_000_000


def write_hidden_keys(run: RunContext) -> None:
    """Goes in the commit of the counts that it covers. Changed blocks have all daily counts scanned."""
    job_state, catalog, blocked = run.job_state, run.catalog, frozenset(run.job_state.blocked)
    digest = hash_text(repr(sorted(blocked))) if blocked else 0
    tasks, known = [], catalog.read(HIDDEN, catalog.files(HIDDEN) if blocked else [])
    for table in (HOURLY, DAILY) if blocked else ():
        files = list(job_state.pending[table.name].added) if table.name in job_state.pending else []
        if digest != job_state.hidden:  # the hours add only what no day has been counted with
            late = min(job_state.changed_days.keys() | job_state.stale_days, default=None)
            files += [
                file
                for file in catalog.files(table)
                if table is DAILY or (late is not None and table.day_of(file.high) >= late - 1)
            ]
        tasks += [(table, some) for some in run.engine.bundles(files, SCANNED_AT_ONCE)]
    found = run.engine.run(tasks, partial(_hidden, catalog, blocked))
    keys = pl.concat([known["key"] if digest == job_state.hidden else known["key"].clear(), *found]).unique()
    if digest != job_state.hidden or len(keys) != known.height:
        tags = keys.to_frame().with_columns(tag=hashed(pl.col("key")).reinterpret(signed=True))
        run.overwrite(HIDDEN, tags)
    job_state.hidden = digest


def _hidden(catalog: DeltaCatalog, blocked: frozenset[int], task: tuple[Table, list[DataFile]]) -> pl.Series:
    key, everyone = pl.col("key"), pl.col("scope").is_in([GLOBAL, SEARCH + GLOBAL])
    rows = catalog.read(*task, columns=["scope", "key"], where=everyone).unique()
    named = hashed(key).is_in(pl.Series(list(blocked), dtype=pl.UInt64).implode())
    found = [rows.filter(named)["key"]]
    # Only a search, or a key with other characters than ASCII, can show a blocked tag without being it.
    for searches in (False, True):
        keys = rows.filter(scope=SEARCH * searches + GLOBAL)["key"]
        keys = keys if searches else keys.filter(keys.str.len_bytes() != keys.str.len_chars())
        found.append(
            keys.filter(
                pl.Series(shows_blocked(keys.to_list(), blocked, searches=searches), dtype=pl.Boolean)
            )
        )
    return pl.concat(found)
