"""The accounts behind a tag, from parsed messages: their standing posts, and the signals against each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from upswell.core.events.deduplication import deduplicate, kind_numbers
from upswell.core.events.parsing import Messages
from upswell.core.scoring.holds import SMALL_SITE_RING_TAGS
from upswell.core.scoring.signals import MANY_POSTS, MANY_TAGS, NEW_ACCOUNT_AGE
from upswell.core.windows import iso

EXAMPLES = 3
SIGNALS = {
    "flooding": pl.col("posts") > MANY_POSTS,
    "new account": pl.col("age") < NEW_ACCOUNT_AGE,
    "bot": pl.col("weight") == 0,
    "low weight": pl.col("weight").is_between(0, 1 / 3, "none"),
    "stuffing": pl.col("fewest_tags") > MANY_TAGS[0],
    "many tags": pl.col("tags") >= SMALL_SITE_RING_TAGS,
}


@dataclass(frozen=True)
class Account:
    user_id: str
    posts: int
    tags: int  # distinct, of all their posts
    signals: list[str]
    client: str | None
    region: str | None
    weight: float | None
    created_at: str | None
    banned: bool
    examples: list[str]


def accounts_behind(
    messages: Messages, tag: int, inside: pl.Expr, banned: Sequence[int]
) -> tuple[list[Account], int]:
    """Most posts first; and the number of posts that name no user.

    Takes valid messages in order of receipt, with the further columns `user_id` and `post_id`.
    """
    posts = messages.posts
    copies = deduplicate(posts["post"].to_numpy(), kind_numbers(posts))
    owner = np.where(copies.stands & posts.select(inside).to_series().to_numpy(), np.arange(len(posts)), -1)
    owner[copies.edits], owner[copies.edited] = owner[copies.edited], -1
    uses = messages.uses.select("tag", row=owner[messages.uses["row"].to_numpy()]).filter(pl.col("row") >= 0)
    uses = uses.with_columns(author=posts["author"].gather(uses["row"]), in_post=pl.len().over("row"))
    own = uses.filter(pl.col("tag") == pl.lit(tag, pl.UInt64)).sort("row")
    tagged = posts[own["row"]].with_columns(own["in_post"])
    named = tagged.filter("has_author")
    found = (
        named.group_by("author")
        .agg(
            pl.col("user_id").first(),
            pl.col("client", "region", "account_created").drop_nulls().last(),
            pl.col("weight").min(),
            posts=pl.len(),
            age=(pl.col("time") - pl.col("account_created")).min(),
            fewest_tags=pl.col("in_post").min(),
            examples=pl.col("post_id").tail(EXAMPLES),
        )
        .join(uses.group_by("author").agg(tags=pl.col("tag").n_unique()), on="author")
        .with_columns(**SIGNALS, banned=pl.col("author").is_in(pl.Series(banned, dtype=pl.UInt64).implode()))
        .sort("posts", "user_id", descending=[True, False])
    )
    return [_account(row) for row in found.iter_rows(named=True)], len(tagged) - len(named)


def _account(row: dict) -> Account:
    created = row["account_created"]
    return Account(
        **{
            name: row[name] for name in ("user_id", "posts", "tags", "client", "region", "banned", "examples")
        },
        signals=[name for name in SIGNALS if row[name]],
        weight=None if row["weight"] is None else round(row["weight"], 3),
        created_at=iso(created) if created is not None and 0 <= created < _YEAR_9999 else None,
    )


_YEAR_9999 = 253_370_764_800_000
