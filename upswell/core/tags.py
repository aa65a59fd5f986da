"""One key per tag: spellings that differ only by letter case or Unicode form share it."""

import re
import unicodedata

from upswell.core.hashing import hash_text

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
SPACES = " \t\n\r\x0b\x0c\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
SIGNS = "#＃"


def fold(text: str) -> str:
    # Case folding can undo the normal form (ǰ, ΐ), so it is applied on both sides.
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def tag_key(text: str) -> str:
    return fold(text.lstrip(SIGNS + SPACES).rstrip(SPACES))


def tag_hash(text: str) -> int:
    return hash_text(tag_key(text))
