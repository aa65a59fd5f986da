"""Normalisation of regions and languages: all spellings of one place get the same key."""

import re

from upswell.core.errors import UpswellError
from upswell.core.events.limits import MAX_REGION_DEPTH, MAX_REGION_LENGTH
from upswell.core.events.tags import CONTROL, fold
from upswell.core.scopes import GLOBAL

LANGUAGE = re.compile(r"([a-z]{1,16})(?:[-_][a-z0-9_.@-]*)?")


def region_key(text: str) -> str:
    """`IN / KA/` is `in/ka`, and no name at all is `global`."""
    if len(text) > MAX_REGION_LENGTH:
        raise UpswellError(f"region: longer than {MAX_REGION_LENGTH} characters")
    steps = [step for part in fold(text).split("/") if (step := part.strip())]
    if len(steps) > MAX_REGION_DEPTH:
        raise UpswellError(f"region: deeper than {MAX_REGION_DEPTH} levels")
    key = "/".join(steps)
    if CONTROL.search(key):
        raise UpswellError("region: holds a control character")
    return key or GLOBAL


def language_key(text: str) -> str:
    """`en-GB` and `EN_us` are `en`."""
    match = LANGUAGE.fullmatch(text.strip().lower())
    if not match:
        raise UpswellError("lang: must be a language code such as en or pt-BR")
    return match[1]
