"""What the driver tells the tasks of one micro-batch, and what each stage reports back."""

from dataclasses import dataclass

from speed_layer.state.checkpoint import BatchVersion
from speed_layer.state.segments import Segment
from upswell.core.moderation.rules import Rules


@dataclass(frozen=True)
class MicroBatch:
    generation: str
    sequence: int
    now: int
    read_until: int  # before this micro-batch
    rules: Rules
    rules_before: Rules  # those that the state follows
    batch: BatchVersion | None
    batch_is_new: bool
    baselines: int  # their version; 0 for none
    logs: list[Segment]  # by shard, the manifests of the micro-batch before; none at first
    summaries: list[Segment]
    tail: int  # an even number that names the tails that it writes
    restored: bool  # the manifests are a snapshot's, so the workers have no scratch state
    republish: bool  # make every view, changed or not
    backlog: bool  # more micro-batches follow at once
    snapshot: bool
    sweep: bool  # the one before committed a snapshot, so files that it doesn't name can go


@dataclass(frozen=True)
class ParseReport:
    messages: int
    dead_letters: int
    last: dict[int, tuple[int, int]]  # by partition, the offset and the receipt of the last message


@dataclass(frozen=True)
class LogReport:
    shard: int
    manifest: Segment
    uses: int
    repeats: int
    unsettled_at: int
    forgotten_until: int
    forgotten_offsets: dict[int, int]


@dataclass(frozen=True)
class ScopeReport:
    """Every shard has the same scopes, so the first reports for all."""

    count: int
    names: list[str] | None  # if they have changed
    refused_names: list[str]
    refused_count: int
    refused_uses: int


@dataclass(frozen=True)
class SummaryReport:
    shard: int
    manifest: Segment
    pages: dict[int, bytes]  # the packed view pages that have changed; empty where one has no scope


Report = ParseReport | LogReport | ScopeReport | SummaryReport
