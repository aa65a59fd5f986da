"""Who is behind a tag. No layer keeps user ids where they can be looked up, so they are read from Kafka."""

import threading
from dataclasses import dataclass

import polars as pl
from msgspec.structs import replace

from upswell import clock
from upswell.core.accounts import Account, accounts_behind
from upswell.core.events.decoding import decode_messages
from upswell.core.events.membership import in_scope
from upswell.core.events.parsing import Messages, check_events
from upswell.core.events.tags import tag_hash
from upswell.core.moderation.rules import Rules, apply_rules, without_erased
from upswell.core.windows import Window
from upswell.settings import Settings
from upswell.storage.recent import RecentMessages

_scanning = threading.Lock()  # one at a time bounds the memory


@dataclass(frozen=True)
class Found:
    accounts: list[Account]
    anonymous_posts: int
    start: int
    complete: bool


def find_authors(
    settings: Settings,
    rules: Rules,
    name: str,
    window: Window,
    region: str | None,
    lang: str | None,
    kind: str,
) -> Found:
    """Banned accounts are among them, and erased ones are not."""
    start = window.start(clock.now())
    with _scanning:
        recent, posts, uses, rows = RecentMessages(settings, start), [], [], 0
        for raw in recent:
            parsed = _parsed(raw, rules)
            posts.append(parsed.posts)
            uses.append(parsed.uses.select("tag", pl.col("row") + rows))
            rows += len(raw)
        if not posts:
            return Found([], 0, start, recent.complete)
        ordered = pl.concat(posts).with_row_index("row").filter(pl.col("reason").is_null())
        ordered = ordered.sort("received", "partition", "offset")
        places = ordered.select("row").with_row_index("place")
        messages = Messages(ordered, pl.concat(uses).join(places, on="row").select("tag", row="place"))
        inside = in_scope(region, lang, kind) & (pl.col("time") >= start)
        accounts, anonymous = accounts_behind(
            messages, rules.counted_as(tag_hash(name)), inside, rules.banned
        )
    if not recent.complete and len(ordered):
        start = max(start, ordered["received"][0])
    return Found(accounts, anonymous, start, recent.complete)


def _parsed(raw: pl.DataFrame, rules: Rules) -> Messages:
    fields = decode_messages(raw["value"])
    messages = without_erased(check_events(fields, raw["received"]), rules)
    messages = apply_rules(messages, replace(rules, banned=Rules().banned))
    ids = {"user_id": pl.Series(fields.columns["userId"]), "post_id": pl.Series(fields.columns["postId"])}
    return Messages(messages.posts.hstack(raw.drop("value")).with_columns(**ids), messages.uses)
