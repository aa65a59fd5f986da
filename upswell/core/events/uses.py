"""Explodes posts into uses, one row for each distinct tag of a post, in the order of the posts."""

import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.events.decoding import Faults
from upswell.core.events.extraction import extract_tags
from upswell.core.events.limits import MAX_TAG_LENGTH, MAX_TAGS
from upswell.core.events.strings import as_arrow, hashes, layout
from upswell.core.events.tags import CONTROL, spell_and_fold


def find_uses(
    hashtags: pa.Array, text: pa.Array, is_post: np.ndarray, is_search: np.ndarray, faults: Faults
) -> pl.DataFrame:
    """Adds its own faults, and leaves out every row that has one."""
    offsets = pl.Series(hashtags.offsets).to_numpy()
    counts = np.diff(offsets)
    listed = np.repeat(np.arange(len(counts), dtype=np.uint32), counts)
    parts = [_hashed(listed, hashtags.values[offsets[0] : offsets[-1]], is_post, "hashtags", faults)]
    if text.null_count < len(text):
        texts = pl.Series(text)
        if len(rows := np.flatnonzero(is_post & (counts == 0) & ~faults.found).astype(np.uint32)):
            found = extract_tags(texts.gather(rows))
            parts.append(_hashed(rows[found["row"]], as_arrow(found["spelling"]), is_post, "text", faults))
    if is_search.any():
        rows = np.flatnonzero(is_search).astype(np.uint32)
        queries = pl.Series(text).gather(rows).str.replace_all(r"\s+", " ")
        parts.append(_hashed(rows, as_arrow(queries), is_search, "text", faults))
        faults.add(np.setdiff1d(rows, parts[-1]["row"].to_numpy()), "text: a search needs its query")
    parts = [part for part in parts if len(part)] or parts[:1]
    uses = parts[0] if len(parts) == 1 else pl.concat(parts).sort("row", maintain_order=True)
    if faults.found.any():
        uses = uses.filter(~faults.found[uses["row"].to_numpy()])
    return once_per_post(uses)


def once_per_post(uses: pl.DataFrame) -> pl.DataFrame:
    """Keeps the first use of each tag in each row. Takes uses in order of `row`."""
    rows, tags = uses["row"].to_numpy(), uses["tag"].to_numpy()
    # A post has few tags, so comparing each with those just before it beats any hash table.
    repeated = np.zeros(len(rows), bool)
    later, gap = np.flatnonzero(rows[1:] == rows[:-1]) + 1, 1
    while len(later):
        repeated[later[tags[later] == tags[later - gap]]] = True
        gap += 1
        later = later[later >= gap]
        later = later[rows[later] == rows[later - gap]]
    return uses.filter(~repeated) if repeated.any() else uses


def _hashed(rows: np.ndarray, tags: pa.Array, wanted: np.ndarray, field: str, faults: Faults) -> pl.DataFrame:
    faults.add(_kept(rows[MAX_TAGS:][rows[MAX_TAGS:] == rows[:-MAX_TAGS]], wanted), f"{field}: {TOO_MANY}")
    tags, keys, foreign = spell_and_fold(tags)
    spellings, sizes = pl.Series(tags), np.diff(layout(tags)[0])
    if len(long := np.flatnonzero(sizes > MAX_TAG_LENGTH)):
        long = long[(spellings.gather(long).str.len_chars() > MAX_TAG_LENGTH).to_numpy()]
        faults.add(_kept(rows[long], wanted), f"{field}: {TOO_LONG}")
    if len(foreign):
        unprintable = foreign[spellings.gather(foreign).str.contains(CONTROL.pattern).to_numpy()]
        faults.add(_kept(rows[unprintable], wanted), f"{field}: holds a control character")
    uses = pl.DataFrame([pl.Series("row", rows), pl.Series("tag", hashes(keys)), spellings.alias("spelling")])
    return uses if sizes.all() and wanted.all() else uses.filter((sizes > 0) & wanted[rows])


def _kept(rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.unique(rows[wanted[rows]]) if len(rows) else rows


TOO_MANY = f"more than {MAX_TAGS} tags"
TOO_LONG = f"a tag or query is longer than {MAX_TAG_LENGTH} characters"
