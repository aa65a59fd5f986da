"""Data quality checks. They run before anything is committed or published, so a failure changes nothing."""

from upswell.core.errors import UpswellError


class CheckFailed(UpswellError):
    """Two totals that must agree don't."""


def require(what: str, found: int, expected: int) -> None:
    if found != expected:
        raise CheckFailed(
            f"A quality check failed: {found:,} {what}, where there should be {expected:,}. The last good "
            "views stay in place. If a table was changed by hand, `upswell batch rebuild --recount` makes "
            "all tables again from the archive."
        )
