"""Bit-packed quality signals of a post's author, in one 32-bit word. An absent signal counts against nobody.

From the top: weight (4 bits), established account (1), seen before (1), the post's share of a vote (2),
client (12), region (12). The smallest of an author's words stands for them: the least trusted one, and among
those the post with the fewest tags.
"""

import numpy as np
import polars as pl

from upswell.core.hashing import hashed
from upswell.core.scoring.known_authors import KnownAuthors
from upswell.core.windows import DAY

SAMPLE = 128  # authors whose words stand for a tag
SIGNATURE = 8  # of them, those that are compared between tags
NEW_ACCOUNT_AGE = 7 * DAY
MANY_POSTS = 10  # an author with more on one tag in a window is flooding it
SOME_POSTS = 3
MANY_TAGS = (8, 16, 48)  # a post with more tags than each of these gives them the next of `SHARES`
SHARES = (1.0, 1 / 2, 1 / 5, 1 / 50)

WEIGHT_SHIFT, ESTABLISHED_SHIFT, SEEN_SHIFT, SHARE_SHIFT, CLIENT_SHIFT = 28, 27, 26, 24, 12
FULL_WEIGHT = 15
LABEL_MASK = 0xFFF

# A row of zeros says nothing against a tag. An author is one voter; none if their `userWeight` is 0, and one
# of `SHARES` if their post has many tags. Rows can't be averaged, as some columns are labels.
SHAPE = (
    "discount",  # the share of a full vote that the mean author loses, for any reason
    "new_accounts",  # voters with a new account, per author
    "unseen",  # share of the votes
    "clients",  # voters in the sample who name a client
    "same_client",  # those of them who name the main one
    "region_pairs",  # pairs of authors that both name a region
    "same_region",
    "client",  # the main one's `label`
    "voteless",  # 1 − voters per author
    "flooding",  # voters with over `MANY_POSTS`, per author
    "weak",  # voters with over `SOME_POSTS` or a weight under a third, per author
    "repeats",  # the mean author's posts after the first, counted up to `MANY_POSTS`
    *(f"mark_{place}" for place in range(SIGNATURE)),  # the first voters: 2 × a short hash, + 1 if new
)


def author_hash(author: pl.Expr) -> pl.Expr:
    return (author // (1 << 32)).cast(pl.UInt32)


def traits(posts: pl.DataFrame, known_authors: KnownAuthors | None) -> pl.Series:
    """One word for each row of `Messages.posts`."""
    given = pl.col("weight").fill_null(1)
    weight = pl.max_horizontal((given * FULL_WEIGHT).round(), given > 0)  # only 0 itself has no vote
    share = pl.sum_horizontal(pl.col("tags") > limit for limit in MANY_TAGS)
    established = (pl.col("time") - pl.col("account_created") >= NEW_ACCOUNT_AGE).fill_null(True)
    words = posts.select(
        weight.cast(pl.UInt32) * (1 << WEIGHT_SHIFT)
        + established.cast(pl.UInt32) * (1 << ESTABLISHED_SHIFT)
        + (1 << SEEN_SHIFT)
        + share.cast(pl.UInt32) * (1 << SHARE_SHIFT)
        + label(pl.col("client")) * (1 << CLIENT_SHIFT)
        + label(pl.col("region"))
    ).to_series()
    if known_authors is not None:
        seen = known_authors.contains(posts["author"].fill_null(0).to_numpy())
        words = pl.Series(
            mark_unseen(words.to_numpy(), posts["has_author"].fill_null(False).to_numpy() & ~seen)
        )
    return words.alias("traits")


def mark_unseen(words: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    return words & ~(unseen.astype(np.uint32) << SEEN_SHIFT)


def edited(post_words: np.ndarray, edit_words: np.ndarray) -> np.ndarray:
    """The words of posts after their edits, which change nothing but the number of tags."""
    share = np.uint32(3 << SHARE_SHIFT)
    return post_words & ~share | edit_words & share


def label(text: pl.Expr) -> pl.Expr:
    return (hashed(text) % LABEL_MASK + 1).fill_null(0).cast(pl.UInt32)
