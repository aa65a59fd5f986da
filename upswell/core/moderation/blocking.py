"""Blocklist matching. A block also hides lookalikes with invisible characters, and searches that hold the
tag.
"""

from collections.abc import Container, Sequence

import regex

from upswell.core.events.extraction import WORD
from upswell.core.events.tags import tag_key
from upswell.core.hashing import hash_texts

_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_WORDS = regex.compile(f"[{WORD}]+")


def shows_blocked(names: Sequence[str], blocked: Container[int], *, searches: bool = False) -> list[bool]:
    """Characters that can't be seen hide no tag from its block, nor does the rest of a search."""
    forms = [(row, tag_key(form)) for row, name in enumerate(names) for form in _forms(name, searches)]
    hashes = hash_texts([form for _, form in forms])
    showing = {row for (row, _), tag in zip(forms, hashes, strict=True) if tag in blocked}
    return [row in showing for row in range(len(names))]


def _forms(name: str, is_search: bool) -> set[str]:
    forms = {name} if name.isascii() else {name, _INVISIBLE.sub("", name)}
    if is_search:  # by spaces too, as a tag such as c++ may hold punctuation
        forms |= {word for form in forms for word in (*form.split(), *_WORDS.findall(form))}
    return forms
