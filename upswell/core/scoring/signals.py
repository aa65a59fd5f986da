"""Bit-packed quality signals of a post's author, in one 32-bit word. An absent signal counts against nobody.

From the top: weight (4 bits), established account (1), seen before (1), two spare bits, client (12), region
(12). So the smallest of an author's words is the least trusted one.
"""

import numpy as np
import polars as pl

from upswell.core.hashing import hashed
from upswell.core.scoring.known_authors import KnownAuthors
from upswell.core.windows import DAY

SAMPLE = 128  # authors whose words stand for a tag
NEW_ACCOUNT_AGE = 7 * DAY

WEIGHT_SHIFT, ESTABLISHED_SHIFT, SEEN_SHIFT, CLIENT_SHIFT = 28, 27, 26, 12
FULL_WEIGHT = 15
LABEL_MASK = 0xFFF

# A row of zeros says nothing against a tag.
SHAPE = (
    "discount",  # the share of a full vote that the mean author loses to `userWeight` and account age
    "new_accounts",  # share of the authors
    "unseen",  # share of the authors
    "client_pairs",  # pairs of authors that both name a client
    "same_client",  # those of them that name the same one
    "region_pairs",
    "same_region",
)


def author_hash(author: pl.Expr) -> pl.Expr:
    return (author // (1 << 32)).cast(pl.UInt32)


def traits(posts: pl.DataFrame, known_authors: KnownAuthors | None) -> pl.Series:
    """One word for each row of `Messages.posts`."""
    weight = (pl.col("weight").fill_null(1) * FULL_WEIGHT).round()
    established = (pl.col("time") - pl.col("account_created") >= NEW_ACCOUNT_AGE).fill_null(True)
    words = posts.select(
        weight.cast(pl.UInt32) * (1 << WEIGHT_SHIFT)
        + established.cast(pl.UInt32) * (1 << ESTABLISHED_SHIFT)
        + (1 << SEEN_SHIFT)
        + _label(pl.col("client")) * (1 << CLIENT_SHIFT)
        + _label(pl.col("region"))
    ).to_series()
    if known_authors is not None:
        seen = known_authors.contains(posts["author"].fill_null(0).to_numpy())
        words = pl.Series(
            mark_unseen(words.to_numpy(), posts["has_author"].fill_null(False).to_numpy() & ~seen)
        )
    return words.alias("traits")


def mark_unseen(words: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    return words & ~(unseen.astype(np.uint32) << SEEN_SHIFT)


def _label(text: pl.Expr) -> pl.Expr:
    return (hashed(text) % LABEL_MASK + 1).fill_null(0).cast(pl.UInt32)
