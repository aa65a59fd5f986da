"""Moderation as the archive holds it, and the hours that a new or lifted ban or alias touches."""

from collections.abc import Iterable
from functools import partial

import polars as pl

from batch_layer.engine import Engine
from batch_layer.intake import Unread, read_messages
from batch_layer.ledger import Ledger
from batch_layer.tables import USES
from upswell.core.decisions import Decision
from upswell.core.moderation import Rules
from upswell.core.windows import HOUR
from upswell.storage.delta import DataFile, Lake
from upswell.storage.moderation import parse_decisions

SCANNED_AT_ONCE = 8_000_000


def archived_decisions(lake: Lake, parts: Iterable[Unread]) -> list[Decision]:
    return parse_decisions(
        value for part in parts for rows in read_messages(lake, part) for value in rows["value"]
    )


def adopt_rules(engine: Engine, lake: Lake, ledger: Ledger, rules: Rules) -> set[int]:
    """Notes the rules in the ledger. Returns the hours whose counts they change."""
    aliases = {tag: (target, rules.alias_names[target]) for tag, target in rules.aliases.items()}
    changed = {
        "author": set(ledger.banned).symmetric_difference(rules.banned),
        "tag": {tag for tag, _ in ledger.aliases.items() ^ aliases.items()},
    }
    ledger.banned, ledger.aliases = list(rules.banned), aliases
    wanted = {
        column: pl.Series(list(hashes), dtype=pl.UInt64) for column, hashes in changed.items() if hashes
    }
    tasks = engine.bundles(lake.files(USES), SCANNED_AT_ONCE) if wanted else []
    return {hour for hours in engine.run(tasks, partial(_hours, lake, wanted)) for hour in hours}


def _hours(lake: Lake, wanted: dict[str, pl.Series], files: list[DataFile]) -> list[int]:
    among = (
        pl.col(column).is_in(hashes.reinterpret(signed=True).implode()) for column, hashes in wanted.items()
    )
    times = lake.read(USES, files, columns=["time"], where=pl.any_horizontal(among))["time"]
    return (times // HOUR * HOUR).unique().to_list()
