"""The audit log: every decision in order of time, with what would undo each one that still stands."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from upswell.core.hashing import hash_text
from upswell.core.moderation.decisions import LIFT_OF, MATTERS, Decision


@dataclass(frozen=True)
class LogEntry:
    decision: Decision
    undo: Decision | None  # not dated yet; None for an erasure, and once a later decision has replaced it

    @property
    def id(self) -> str:
        return f"{self.decision.at:x}-{hash_text(msgspec.json.encode(self.decision).decode()):016x}"


def audit_log(decisions: Iterable[Decision]) -> list[LogEntry]:
    """Newest first. An undo goes back to what stood before, or lifts the decision if nothing did."""
    ordered = sorted(decisions)
    before: dict[tuple[str, str], Decision | None] = {}
    latest: dict[tuple[str, str], Decision] = {}
    for decision in ordered:
        about = decision.about
        before[about], latest[about] = latest.get(about), decision
    undos = {}
    for about, decision in latest.items():
        if earlier := before[about]:
            undos[decision] = replace(earlier, at=0, by="")
        elif decision.action != "erase":
            undos[decision] = Decision(action=LIFT_OF[MATTERS[decision.action]], subject=decision.subject)
    return [LogEntry(one, None if one.action == "erase" else undos.get(one)) for one in reversed(ordered)]
