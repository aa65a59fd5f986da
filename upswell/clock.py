"""The wall clock. It lies outside `upswell.core`, whose rules are told the time."""

import time


def now() -> int:
    """Unix milliseconds."""
    return time.time_ns() // 1_000_000
