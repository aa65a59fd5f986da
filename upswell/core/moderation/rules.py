"""Blocks, bans and aliases as sets of hashes, and their effect on posts and counts.

Bans and aliases change what is counted. A block changes only what is shown.
"""

from array import array
from collections.abc import Iterable

import msgspec
import numpy as np
import polars as pl

from upswell.core.events.parsing import Messages, parse_messages
from upswell.core.events.tags import tag_key
from upswell.core.events.uses import once_per_post
from upswell.core.hashing import hash_texts
from upswell.core.moderation.decisions import MATTERS, Action, Decision, Standing, alias_ends, standing
from upswell.core.moderation.erasure import ERASED, ERASED_REASON, PREFIX, Erased, scrubbed


class Rules(msgspec.Struct, frozen=True):
    """What stands now, by hash. It is sent to every Spark worker, so it holds next to no text."""

    blocked: frozenset[int] = frozenset()  # shown nowhere; with every alias of a blocked tag
    banned: array = msgspec.field(default_factory=lambda: array("Q"))  # authors, ascending
    aliases: dict[int, int] = {}  # tag → the tag at the end of its chain
    alias_names: dict[int, str] = {}  # the spelling of each tag at the end of a chain
    approved: frozenset[int] = frozenset()  # never held
    rejected: frozenset[int] = frozenset()  # kept out of trends and suggestions, but counted
    erased: Erased = Erased()

    @classmethod
    def from_decisions(cls, decisions: Iterable[Decision]) -> "Rules":
        decisions = list(decisions)
        erasures = (one for one in decisions if one.action == "erase")
        return cls.from_standing(standing(scrubbed(decisions, erasures)))

    @classmethod
    def from_standing(cls, latest: Standing) -> "Rules":
        by_action: dict[str, list[tuple[str, Decision]]] = {action: [] for action in MATTERS}
        for (_, key), decision in latest.items():
            by_action[decision.action].append((key, decision))

        def hashes(action: Action) -> list[int]:
            return hash_texts(
                [key for key, _ in by_action[action] if not key.startswith(PREFIX) or action != "ban"]
            )

        ends = alias_ends(decision for _, decision in by_action["alias"])
        targets = hash_texts([tag_key(name) for name in ends.values()])
        aliases = dict(zip(hash_texts(list(ends)), targets, strict=True))

        def with_aliases(tags: list[int]) -> frozenset[int]:
            roots = {aliases.get(tag, tag) for tag in tags}
            return frozenset(roots | {tag for tag, root in aliases.items() if root in roots})

        return cls(
            blocked=with_aliases(hashes("block")),
            banned=array("Q", sorted(hashes("ban"))),
            aliases=aliases,
            alias_names=dict(zip(targets, ends.values(), strict=True)),
            approved=with_aliases(hashes("approve")),
            rejected=with_aliases(hashes("reject")),
            erased=Erased.from_standing(latest),
        )

    def counted_as(self, tag: int) -> int:
        return self.aliases.get(tag, tag)


def apply_rules(messages: Messages, rules: Rules) -> Messages:
    """Drops banned authors' uses and counts aliases as their targets. Blocked tags are still counted."""
    uses = messages.uses
    if rules.banned:
        banned = pl.Series(np.frombuffer(rules.banned, np.uint64))
        dropped = messages.posts["author"].is_in(banned.implode())
        if dropped.any():
            uses = uses.filter(~dropped.gather(uses["row"]))
    if rules.aliases:
        uses = _follow_aliases(uses, rules)
    return messages if uses is messages.uses else Messages(messages.posts, uses)


def without_erased(messages: Messages, rules: Rules) -> Messages:
    """Refuses the messages of erased users, as if they were invalid."""
    if not rules.erased or not (erased := rules.erased.covers(messages.posts)).any():
        return messages
    blank = (
        parse_messages(pl.Series([ERASED]), 0).posts.drop("time").with_columns(reason=pl.lit(ERASED_REASON))
    )
    posts = messages.posts.with_columns(
        pl.when(pl.Series(erased)).then(pl.lit(column).first()).otherwise(column.name).alias(column.name)
        for column in blank
    )
    return Messages(posts, messages.uses.filter(~erased[messages.uses["row"].to_numpy()]))


def _follow_aliases(uses: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    sources = pl.Series(list(rules.aliases), dtype=pl.UInt64)
    moved = uses["tag"].is_in(sources.implode()).arg_true()
    if moved.is_empty():
        return uses
    targets = pl.Series(list(rules.aliases.values()), dtype=pl.UInt64)
    names = pl.Series([rules.alias_names[target] for target in rules.aliases.values()])
    old = uses["tag"].gather(moved)
    return once_per_post(
        uses.with_columns(
            uses["tag"].clone().scatter(moved, old.replace_strict(sources, targets)),
            uses["spelling"].clone().scatter(moved, old.replace_strict(sources, names)),
        )
    )
