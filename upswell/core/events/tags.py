"""Normalisation of tags by NFKC and case folding: spellings that differ only in those share a key."""

import re
import unicodedata

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from upswell.core.events.limits import MAX_TAG_LENGTH
from upswell.core.events.strings import as_arrow, layout, rows_holding
from upswell.core.hashing import hash_text

# Raise it when `tag_key` changes for any spelling: the batch layer then corrects the stored counts.
TAG_KEY_VERSION = 2
# Case folding turns the Turkish İ into an i with a second dot, which nobody types.
DOTTED_I = re.compile("i\u0307+")
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
SPACES = " \t\n\r\x0b\x0c\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
SIGNS = "#＃"


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    # Case folding can undo the normal form (ǰ, ΐ), so it is applied on both sides.
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def fold_tag(text: str) -> str:
    """`fold`, with İ as the capital of i. The dotless ı stays a letter of its own."""
    folded = fold(text)
    return unicodedata.normalize("NFKC", DOTTED_I.sub("i", folded)) if "\u0307" in folded else folded


def tag_key(text: str) -> str:
    return fold_tag(text.lstrip(SIGNS + SPACES).rstrip(SPACES))


def tag_hash(text: str) -> int:
    return hash_text(tag_key(text))


def tag_keys(spellings: pl.Series) -> pl.Series:
    """`tag_key` of a whole column."""
    return spell_and_fold(as_arrow(spellings))[1].alias(spellings.name)


def spell_and_fold(tags: pa.Array) -> tuple[pa.Array, pl.Series, np.ndarray]:
    """The tags without sign or outer spaces, their keys, and which of them are not printable ASCII."""
    foreign = np.zeros(0, np.int64)
    offsets, data = layout(tags)
    # Most tags are printable ASCII with no space or sign, and their key is just their lower case.
    if len(data) and (data.min() <= ord("#") or data.max() > ord("~")):
        tags = pc.utf8_rtrim(pc.utf8_ltrim(tags, SIGNS + SPACES), SPACES)
        offsets, data = layout(tags)
        foreign = rows_holding(offsets, data - np.uint8(ord(" ")) > ord("~") - ord(" "))
    keys = pl.Series(pc.ascii_lower(tags))
    if len(foreign):
        distinct = as_arrow(pl.Series(tags).gather(foreign)).dictionary_encode()
        folded = [fold_tag(tag[:MAX_TAG_LENGTH]) for tag in pl.Series(distinct.dictionary).to_list()]
        keys.scatter(foreign, pl.Series(folded, dtype=pl.String).gather(pl.Series(distinct.indices)))
    return tags, keys, foreign
