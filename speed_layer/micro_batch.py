"""What the driver tells the shards for one micro-batch, and what each reports back."""

import msgspec

from speed_layer.state.segments import Segment
from upswell.core.moderation.rules import Rules


class MicroBatch(msgspec.Struct):
    generation: str
    sequence: int
    now: int
    cutoff: int | None
    baselines: int  # their version; 0 for none
    rules: Rules
    republish: bool  # write every view, changed or not
    heads: list[Segment]  # by shard, from the round before; none at first


class Report(msgspec.Struct):
    shard: int
    manifest: Segment
    messages: int
    set_aside: int
    repeats: int
    uses: int
    unsettled_at: int
    last_received: int | None
    scopes: int
    refused_scopes: list[str]
    refused_scope_count: int
