"""Moderators' decisions, the rules that they add up to, and what those do to posts and counts."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import msgspec
import numpy as np
import polars as pl

from upswell.core.candidates import Candidates
from upswell.core.hashing import hash_texts
from upswell.core.tags import tag_key

if TYPE_CHECKING:
    from upswell.core.events import Messages

DECISION_FORMAT = 1
Action = Literal["block", "unblock", "ban", "unban", "alias", "unalias", "approve", "reject", "reopen"]
# The question that each action answers. Of the answers about one subject, the latest stands.
MATTERS = {
    **dict.fromkeys(("block", "unblock"), "block"),
    **dict.fromkeys(("ban", "unban"), "ban"),
    **dict.fromkeys(("alias", "unalias"), "alias"),
    **dict.fromkeys(("approve", "reject", "reopen"), "review"),
}


class Decision(msgspec.Struct, frozen=True, order=True, kw_only=True, gc=False):
    """One message of the moderation topic. They may be read in any order, and any number of times."""

    at: int = 0  # first, because decisions sort by it
    action: Action
    subject: str  # a tag as the moderator spelled it, or a user id
    target: str = ""  # the tag that an alias counts as
    note: str = ""
    format: int = DECISION_FORMAT

    @property
    def about(self) -> tuple[str, str]:
        matter = MATTERS[self.action]
        return matter, self.subject if matter == "ban" else tag_key(self.subject)

    def repeats(self, earlier: Decision) -> bool:
        """Of two decisions about one subject: whether this one adds nothing."""
        return (self.action, self.target) == (earlier.action, earlier.target) and self.note in (
            "",
            earlier.note,
        )


class Rules(msgspec.Struct, frozen=True):
    """What stands now, by hash. It is sent to every Spark worker, so it holds next to no text."""

    blocked: frozenset[int] = frozenset()  # shown nowhere; with every alias of a blocked tag
    banned: array = msgspec.field(default_factory=lambda: array("Q"))  # authors, ascending
    aliases: dict[int, int] = {}  # tag → the tag at the end of its chain
    alias_names: dict[int, str] = {}  # the spelling of each tag at the end of a chain
    approved: frozenset[int] = frozenset()  # never held
    rejected: frozenset[int] = frozenset()  # kept out of trends and suggestions, but counted

    @classmethod
    def from_decisions(cls, decisions: Iterable[Decision]) -> Rules:
        return cls.from_standing(standing(decisions))

    @classmethod
    def from_standing(cls, latest: dict[tuple[str, str], Decision]) -> Rules:
        by_action: dict[str, list[tuple[str, Decision]]] = {action: [] for action in MATTERS}
        for (_, key), decision in latest.items():
            by_action[decision.action].append((key, decision))

        def hashes(action: Action) -> list[int]:
            return hash_texts([key for key, _ in by_action[action]])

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
            approved=frozenset(hashes("approve")),
            rejected=with_aliases(hashes("reject")),
        )

    def counted_as(self, tag: int) -> int:
        return self.aliases.get(tag, tag)


def standing(decisions: Iterable[Decision]) -> dict[tuple[str, str], Decision]:
    """The latest decision about each subject, including those that lift an earlier one."""
    latest: dict[tuple[str, str], Decision] = {}
    for decision in decisions:
        about = decision.about
        if about not in latest or latest[about] < decision:
            latest[about] = decision
    return latest


def alias_ends(aliases: Iterable[Decision]) -> dict[str, str]:
    """Each alias's key, with the spelling of the tag at the end of its chain.

    An alias that would close a circle is left out: two moderators can make one at the same moment.
    """
    steps: dict[str, str] = {}

    def end(name: str) -> str:
        while (key := tag_key(name)) in steps:
            name = steps[key]
        return name

    for alias in sorted(aliases):
        if tag_key(end(alias.target)) != tag_key(alias.subject):
            steps[tag_key(alias.subject)] = alias.target
    return {key: end(name) for key, name in steps.items()}


def apply_rules(messages: Messages, rules: Rules) -> Messages:
    """Drops banned authors' uses and counts aliases as their targets. Blocked tags are still counted."""
    uses = messages.uses
    if rules.banned:
        banned = pl.Series(np.frombuffer(rules.banned, np.uint64))
        dropped = messages.posts["author"].is_in(banned.implode()).fill_null(False)
        if dropped.any():
            uses = uses.filter(~dropped.gather(uses["row"]))
    if rules.aliases:
        uses = _follow_aliases(uses, rules)
    return messages if uses is messages.uses else type(messages)(posts=messages.posts, uses=uses)


def _follow_aliases(uses: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    sources = pl.Series(list(rules.aliases), dtype=pl.UInt64)
    moved = uses["tag"].is_in(sources.implode())
    if not moved.any():
        return uses
    targets = pl.Series(list(rules.aliases.values()), dtype=pl.UInt64)
    names = pl.Series([rules.alias_names[target] for target in rules.aliases.values()])
    touched = uses["row"].is_in(uses["row"].filter(moved).implode())
    changed = uses.filter(touched).with_columns(
        tag=pl.col("tag").replace(sources, targets),
        spelling=pl.col("tag").replace_strict(sources, names, default=pl.col("spelling")),
    )
    once = changed.unique(["row", "tag"], keep="first", maintain_order=True)
    return uses.filter(~touched).merge_sorted(once, key="row")


def merge_aliases(candidates: Candidates, rules: Rules) -> Candidates:
    """Adds up the counts that a tag and its aliases got before the alias was made.

    A post may have used both tags, so only the largest part is certain; `overlaps` holds the rest.
    """
    if not rules.aliases:
        return candidates
    listed = candidates.tags.tolist()
    roots = [rules.counted_as(tag) for tag in listed]
    if roots == listed and not candidates.ceiling:
        return candidates
    tags, group = np.unique(np.array(roots, np.uint64), return_inverse=True)

    def added(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(tags), *values.shape[1:]), values.dtype)
        np.add.at(sums, group, values)
        return sums

    spellings = rules.alias_names | dict(zip(listed, candidates.names, strict=True))
    members = dict.fromkeys(rules.alias_names, 1)
    for root in rules.aliases.values():
        members[root] += 1
    unlisted = np.array([members.get(tag, 1) for tag in tags.tolist()], np.int64) - np.bincount(group)
    low, largest = added(candidates.low), np.zeros(len(tags), np.int64)
    np.maximum.at(largest, group, candidates.low)
    votes = np.maximum(candidates.authors, 1).astype(np.float32)[:, None]
    return msgspec.structs.replace(
        candidates,
        tags=tags,
        names=[spellings[tag] for tag in tags.tolist()],
        low=low,
        high=added(candidates.high) + unlisted * candidates.ceiling,
        authors=added(candidates.authors),
        previous=added(candidates.previous),
        decayed=added(candidates.decayed),
        shape=added(candidates.shape * votes) / added(votes),
        ceiling=candidates.ceiling * max(members.values()),
        overlaps={int(tags[row]): int(low[row] - largest[row]) for row in np.flatnonzero(low > largest)},
    )
