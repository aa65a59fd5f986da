"""The tables of the years in review. Blocks apply as a report is read."""

from collections.abc import Container

import msgspec

from upswell.core.year_report import DEFAULT_TOP, YearReport, for_readers
from upswell.storage.cassandra.store import KeyValueTable, Store


class Edition(msgspec.Struct):
    """What a year's stored reports were made from. Written after them."""

    made_at: int
    outline: int  # hash of the settings, and of what makes it a part year
    rules: int  # hash of the bans and aliases
    source: int  # hash of the counts' versions, and of the blocks
    uses: int  # in the year and the one before
    scopes: int = 0
    capped: bool = False  # some small scopes have no report


YEAR_REPORT = KeyValueTable("reports", "year", YearReport)  # key: report_key(year, scope)
YEAR_SCOPES = KeyValueTable("reports", "year-scopes", list[str])  # key: year
EDITION = KeyValueTable("reports", "year-edition", Edition)  # part: year


def report_key(year: int, scope: str) -> str:
    return f"{year}/{scope}"


def year_report(
    store: Store, year: int, scope: str, blocked: Container[int], k: int = DEFAULT_TOP
) -> YearReport | None:
    """The report as readers see it, with `k` entries in `top`; None if the scope has none for the year."""
    stored = store.get(YEAR_REPORT, report_key(year, scope))
    return stored and for_readers(stored, blocked, k)


def report_years(store: Store) -> list[int]:
    return sorted(int(year) for year, edition in store.parts(EDITION).items() if edition.scopes)
