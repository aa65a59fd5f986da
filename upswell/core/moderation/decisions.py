"""Moderators' decisions as last-writer-wins registers, one for each subject and matter.

The standing decisions are the same in whatever order, and however often, the log is read.
"""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from upswell.core.errors import UpswellError
from upswell.core.events.limits import MAX_TAG_LENGTH
from upswell.core.events.tags import CONTROL, SIGNS, SPACES, tag_key

MAX_NOTE_LENGTH = 200
DECISION_FORMAT = 1
Action = Literal[
    "block", "unblock", "ban", "unban", "alias", "unalias", "approve", "reject", "reopen", "erase"
]
# The question that each action answers. Of the answers about one subject, the latest stands.
MATTERS = {
    **dict.fromkeys(("block", "unblock"), "block"),
    **dict.fromkeys(("ban", "unban"), "ban"),
    **dict.fromkeys(("alias", "unalias"), "alias"),
    **dict.fromkeys(("approve", "reject", "reopen"), "review"),
    "erase": "erase",
}
LIFT_OF: dict[str, Action] = {"block": "unblock", "ban": "unban", "alias": "unalias", "review": "reopen"}
LIFTS = tuple(LIFT_OF.values())
SEVERAL_TAGS = re.compile(r"[\s,;][#＃]\S")
_A_LIST = re.compile(r"[,;](?:\s|$)")


class BadDecision(UpswellError):
    def __init__(self, field: str, reason: str) -> None:
        super().__init__(f"{field}: {reason}")
        self.field, self.reason = field, reason


class Decision(msgspec.Struct, frozen=True, order=True, kw_only=True, gc=False):
    """One message of the moderation topic. They may be read in any order, and any number of times."""

    at: int = 0  # first, because decisions sort by it
    action: Action
    subject: str  # a tag as it was spelled, a user id, or an erased user's pseudonym
    target: str = ""  # the tag that an alias counts as
    note: str = ""
    by: str = ""  # the moderator; empty in decisions from before they had names
    format: int = DECISION_FORMAT

    @property
    def about(self) -> tuple[str, str]:
        matter = MATTERS[self.action]
        return matter, self.subject if matter in ("ban", "erase") else tag_key(self.subject)

    def repeats(self, earlier: "Decision") -> bool:
        """Of two decisions about one subject: whether this one adds nothing."""
        same = (self.action, self.target) == (earlier.action, earlier.target)
        return same and self.action != "erase" and self.note in ("", earlier.note)


Standing = dict[tuple[str, str], Decision]  # by what each is about


def asked(action: Action, subject: str, target: str = "", note: str = "") -> Decision:
    """A decision from a moderator's input, not dated yet. A user id is taken exactly as it is."""
    if MATTERS[action] == "ban":
        subject = _checked("userId", subject, MAX_TAG_LENGTH)
    else:
        subject = _tag("tag", subject)
    return Decision(
        action=action,
        subject=subject,
        target=_tag("target", target) if action == "alias" else "",
        note=checked_note(note),
    )


def typed(action: Action, subject: str, target: str = "", note: str = "") -> Decision:
    """As `asked`, for a subject that someone typed, who may have meant several."""
    decision = asked(action, subject, target, note)
    if action == "ban" and _A_LIST.search(subject):
        raise BadDecision("userId", f"{subject!r} looks like a list. Give each id by itself, with no comma.")
    if action in ("block", "alias") and (_A_LIST.search(subject) or SEVERAL_TAGS.search(decision.subject)):
        raise BadDecision("tag", f"{subject!r} looks like a list. Give each tag by itself, with no comma.")
    return decision


def checked_note(note: str) -> str:
    note = " ".join(note.split())
    return note and _checked("note", note, MAX_NOTE_LENGTH)


def _tag(field: str, text: str) -> str:
    return _checked(field, text.lstrip(SIGNS + SPACES).rstrip(SPACES), MAX_TAG_LENGTH)


def _checked(field: str, text: str, longest: int) -> str:
    if not text:
        raise BadDecision(field, "is empty")
    if len(text) > longest:
        raise BadDecision(field, f"is longer than {longest} characters")
    if CONTROL.search(text):
        raise BadDecision(field, "holds a control character")
    if text.encode(errors="replace").decode() != text:
        raise BadDecision(field, "is not valid Unicode")
    return text


def standing(decisions: Iterable[Decision]) -> Standing:
    """The latest decision about each subject, including those that lift an earlier one."""
    latest: Standing = {}
    for decision in decisions:
        about = decision.about
        if about not in latest or latest[about] < decision:
            latest[about] = decision
    return latest


def side_effect(decision: Decision, latest: Standing) -> str | None:
    """What a moderator may not expect of a standing decision: a block covers a whole chain of aliases."""
    if decision.action not in ("block", "unblock", "alias"):
        return None
    aliases = [one for one in latest.values() if one.action == "alias"]
    ends = {key: tag_key(name) for key, name in alias_ends(aliases).items()}
    key = tag_key(decision.subject)
    chain = {
        tag_key(name): name
        for one in aliases
        if ends.get(tag_key(one.subject)) == ends.get(key, key)
        for name in (one.subject, one.target)
    }
    blocked = [one for one in chain if (block := latest.get(("block", one))) and block.action == "block"]
    hidden = ", ".join(f"#{name}" for one, name in sorted(chain.items()) if one not in blocked)
    if not (blocked and hidden):
        return None
    return f"The block on #{chain[blocked[0]]} hides {hidden} too, through an alias."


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
