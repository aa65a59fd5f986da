"""Data quality checks. A step's own run before it commits, and the audit before the views are published."""

from batch_layer.runtime.job_state import JobState
from batch_layer.tables import OUTCOMES, POST_IDS, SET_ASIDE, USES
from upswell.core.errors import UpswellError
from upswell.storage.delta.catalog import DeltaCatalog

ADVICE = (
    "The last good views stay in place. If a table was changed by hand, `upswell batch rebuild --recount` "
    "makes all tables again from the archive."
)


class CheckFailed(UpswellError):
    """Two totals that must agree don't."""


def require(what: str, found: int, expected: int) -> None:
    if found != expected:
        raise CheckFailed(
            f"A quality check failed: {found:,} {what}, where there should be {expected:,}. {ADVICE}"
        )


def audit(catalog: DeltaCatalog, job_state: JobState) -> list[tuple[str, int, int]]:
    """Each figure with what it should be. It reads the tables' statistics, and no row."""
    accounts = dict.fromkeys(OUTCOMES, 0) | job_state.accounts()
    rows = {table.name: int(catalog.listing(table)["rows"].sum()) for table in (USES, SET_ASIDE, POST_IDS)}
    firsts = sum(accounts[name] for name in ("counted", "taken_back", "search", "without_tags"))
    return [
        ("messages with an outcome", sum(accounts.values()), job_state.messages),
        ("rows in uses", rows[USES.name], job_state.uses_in(job_state.hours)),
        ("rows in set_aside", rows[SET_ASIDE.name], accounts["set_aside"]),
        ("first copies in post_ids", min(rows[POST_IDS.name], firsts), firsts),
    ]
