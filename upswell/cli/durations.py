"""Lengths of time, as options give them."""

import re

from upswell.core.windows import DAY, HOUR, MINUTE, SECOND

UNITS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


def duration(text: str) -> int:
    """A type for click: milliseconds, and at least a second."""
    if not (found := re.fullmatch(r"([1-9][0-9]{0,5}) ?([smhdw])", text.strip().lower())):
        raise ValueError(f"{text!r} is not a length of time such as 5m, 1h or 1d.")
    return int(found[1]) * UNITS[found[2]]
