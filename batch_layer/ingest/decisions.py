"""A snapshot of the moderators' decisions that stand, as a table."""

import polars as pl

from batch_layer.runtime.context import RunContext
from batch_layer.tables import DECISIONS
from upswell.core.events.tags import tag_key
from upswell.core.hashing import hash_text, hashed
from upswell.core.moderation.decisions import LIFTS, Decision, alias_ends, standing

_TEXTS = dict.fromkeys(("action", "subject", "key", "target", "note"), pl.String)


def write_decisions(run: RunContext, decisions: list[Decision]) -> None:
    stand = sorted(one for one in standing(decisions).values() if one.action not in (*LIFTS, "erase"))
    if (digest := hash_text(repr(stand)) if stand else 0) == run.job_state.decisions:
        return
    ends = alias_ends(one for one in stand if one.action == "alias")

    def row(one: Decision) -> tuple:
        key = None if one.action == "ban" else tag_key(one.subject)
        target = tag_key(ends[key]) if one.action == "alias" and key in ends else None
        return one.at, one.action, one.subject, key, target, one.note

    rows = pl.DataFrame(map(row, stand), {"decided": pl.Int64} | _TEXTS, orient="row")
    author = pl.when(pl.col("action") == "ban").then(hashed(pl.col("subject")))
    run.overwrite(DECISIONS, rows.with_columns(author=author))
    run.job_state.decisions = digest
