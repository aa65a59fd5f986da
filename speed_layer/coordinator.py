"""The coordinator of one generation: it plans each micro-batch, commits it, and publishes its views.

Progress changes only when a micro-batch has succeeded, so one that fails can run again. Only the coordinator
writes the view pages and the heartbeat, and only once they are as complete as those being served.
"""

import logging
import secrets
import time
from array import array
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from speed_layer.micro_batch import LogReport, MicroBatch, ParseReport, Report, ScopeReport, SummaryReport
from speed_layer.publisher import Publisher
from speed_layer.state.checkpoint import BatchVersion, Checkpoint, Outdated, Progress
from upswell.core.live_pages import LIVE_FORMAT
from upswell.core.moderation.rules import Rules
from upswell.core.views import BatchState, Heartbeat, PastAliases
from upswell.core.windows import MINUTE, ONE_DAY, floor
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_INPUTS, BATCH_STATE

log = logging.getLogger(__name__)
Marks = dict[int, tuple[int, int]]  # by partition, Kafka's first offset and its end
RunJob = Callable[[MicroBatch], list[Report]]
T = TypeVar("T")
# A snapshot is taken as a minute begins. After a restart, Kafka is read again from the last one. That is
# quick in any case, so they are taken seldom unless they are small, or much has been read.
SNAPSHOT_EVERY = 10 * MINUTE
FEW_MESSAGES, MANY_MESSAGES = 20_000, 3_000_000


def first_progress(
    generation: str, since: int, offsets: dict[int, int], gaps: list[tuple[int, int]]
) -> Progress:
    """Of a generation that reads what was received from `since` on, which begins at `offsets`."""
    return Progress(Heartbeat(generation, 0, 0, since, gaps=gaps, format=LIVE_FORMAT), offsets)


class Coordinator:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        generation: str,
        begin: Callable[[], Progress],
        confirm_lease: Callable[[], None] = lambda: None,
    ) -> None:
        """Takes the generation over from its last snapshot, or else from what `begin` gives."""
        self.generation = generation
        self.always_snapshot = False  # for workers that can't be relied on to keep their scratch state
        self._settings, self._store, self._confirm_lease = settings, store, confirm_lease
        self._checkpoint = Checkpoint(settings)
        self.progress = self._checkpoint.take_over(generation) or begin()
        self._snapshot, self._restored, self._sweep = self.progress, True, False
        self._publisher = Publisher(settings, store, self._checkpoint, generation)
        self._rules = Rules(
            banned=array("Q", self.progress.banned),
            aliases=self.progress.heartbeat.aliases,
            alias_names=self.progress.alias_names,
        )

    @property
    def unsaved(self) -> bool:
        """Whether a restart would have to read Kafka again."""
        return self.progress.offsets != self._snapshot.offsets

    def step(
        self, now: int, rules: Rules, marks: Marks, run: RunJob, *, messages: bool, snapshot: bool = False
    ) -> Heartbeat:
        """One micro-batch. Without `messages`, it runs a job only if the clock, rules or batch moved."""
        began, before = time.monotonic(), self.progress
        if before.erasure_epoch not in (None, rules.erased.epoch):
            raise Outdated("a user has been erased")
        state = self._store.get(BATCH_STATE)
        micro_batch = self._plan(max(now, before.heartbeat.computed_at), rules, state, marks, snapshot)
        moved = floor(micro_batch.now, MINUTE) != floor(before.heartbeat.computed_at, MINUTE)
        due = messages or moved or micro_batch.republish or micro_batch.batch_is_new or micro_batch.snapshot
        reports = run(micro_batch) if due or rules.banned != self._rules.banned else []

        progress = self._counted(self._read(before, reports, marks, micro_batch.now), micro_batch, reports)
        progress.heartbeat.seconds = round(time.monotonic() - began, 3)
        progress.erasure_epoch = rules.erased.epoch
        progress.heartbeat.erasure_epoch = rules.erased.epoch if self._publisher.cleaned else 0
        confirmed_at = time.time_ns() // 1_000
        self._confirm_lease()
        if micro_batch.snapshot:
            self._checkpoint.commit(self.generation, progress)
            self._snapshot = progress
        self.progress, self._rules = progress, rules
        if reports:
            self._restored, self._sweep = False, micro_batch.snapshot
        # If this process is paused from here on, what it then writes loses to its successor's views.
        self._store.write_as_of(confirmed_at)
        try:
            self._publisher.publish(progress.heartbeat, reports)
        finally:
            self._store.write_as_of(None)
        return progress.heartbeat

    def skip_to(self, offsets: dict[int, int]) -> None:
        """Moves past offsets that hold no message, such as the markers of transactions."""
        known = self.progress.offsets
        later = {
            partition: offset for partition, offset in offsets.items() if offset > known.get(partition, 0)
        }
        self.progress = replace(self.progress, offsets=known | later)

    def _plan(
        self, now: int, rules: Rules, state: BatchState | None, marks: Marks, snapshot: bool
    ) -> MicroBatch:
        progress, beat, saved = self.progress, self.progress.heartbeat, self._snapshot.heartbeat
        batch = self._batch_version(state)
        if self.unsaved and floor(now, MINUTE) != floor(beat.computed_at, MINUTE):
            snapshot |= not FEW_MESSAGES < beat.messages - saved.messages < MANY_MESSAGES
            snapshot |= now - saved.computed_at >= SNAPSHOT_EVERY
        shown = (rules.blocked, rules.aliases, rules.alias_names)
        return MicroBatch(
            generation=self.generation,
            sequence=beat.sequence + 1,
            now=now,
            read_until=beat.read_until,
            rules=rules,
            rules_before=self._rules,
            batch=batch,
            batch_is_new=batch is not progress.batch,
            baselines=state.baselines if state else 0,
            logs=progress.logs,
            summaries=progress.summaries,
            tail=2 * (1 + secrets.randbits(40)),
            restored=self._restored,
            republish=self._publisher.views_lost()
            or self._restored
            or shown != (self._rules.blocked, self._rules.aliases, self._rules.alias_names),
            backlog=_unread(marks, progress.offsets) > self._settings.batch_messages,
            snapshot=snapshot or self.always_snapshot,
            sweep=self._sweep,
        )

    def _batch_version(self, state: BatchState | None) -> BatchVersion | None:
        """The published version, unless the post logs have dropped messages that it lacks."""
        progress = self.progress
        if state is None or (progress.batch and progress.batch.version == state.version):
            return progress.batch if state else None
        inputs = self._store.get(BATCH_INPUTS, str(state.version))
        if inputs and any(end > inputs.offsets.get(at, 0) for at, end in progress.forgotten_offsets.items()):
            return None
        return BatchVersion(state.version, state.cutoff, state.finished_at, inputs)

    def _read(self, before: Progress, reports: list[Report], marks: Marks, now: int) -> Progress:
        """With the offsets that were read, and any that Kafka dropped first."""
        beat, parsed = before.heartbeat, _of(reports, ParseReport)
        last = dict(sorted(item for report in parsed for item in report.last.items()))
        lost = {at: low for at, (low, high) in marks.items() if not low <= before.offsets.get(at, 0) <= high}
        offsets = before.offsets | lost | {at: offset + 1 for at, (offset, _) in last.items()}
        received = before.received | {at: receipt for at, (_, receipt) in last.items()}
        behind = [received.get(at, 0) for at, (_, high) in marks.items() if offsets.get(at, 0) < high]
        read_until = min(max(min(behind, default=now), beat.read_until), now)
        gaps = [gap for gap in beat.gaps if gap[1] > ONE_DAY.start(now)]
        if lost:
            log.warning(
                "Kafka dropped messages before they were read. Windows that lack them are marked stale."
            )
            gaps.append((beat.read_until, read_until))
        beat = replace(
            beat,
            sequence=beat.sequence + 1,
            computed_at=now,
            read_until=read_until,
            gaps=gaps,
            lag=_unread(marks, offsets),
            messages=beat.messages + sum(report.messages for report in parsed),
            set_aside=beat.set_aside + sum(report.dead_letters for report in parsed),
        )
        return replace(before, heartbeat=beat, offsets=offsets, received=received)

    def _counted(self, progress: Progress, micro_batch: MicroBatch, reports: list[Report]) -> Progress:
        """With the shards' new state."""
        if not reports:
            return progress
        logs = sorted(_of(reports, LogReport), key=lambda report: report.shard)
        summaries = sorted(_of(reports, SummaryReport), key=lambda report: report.shard)
        beat, [scopes], rules, batch = (
            progress.heartbeat,
            _of(reports, ScopeReport),
            micro_batch.rules,
            micro_batch.batch,
        )
        past = beat.past_aliases
        if rules.aliases != beat.aliases:
            past = [*past, PastAliases(beat.aliases, beat.forgotten_until, beat.batch_version)]
        beat = replace(
            beat,
            shards=self._settings.shards,
            cutoff=batch.cutoff if batch else None,
            batch_version=batch.version if batch and batch.inputs else 0,
            aliases=rules.aliases,
            past_aliases=[one for one in past if one.until >= ONE_DAY.start(micro_batch.now)],
            forgotten_until=max(report.forgotten_until for report in logs),
            uses=beat.uses + sum(report.uses for report in logs),
            repeats=beat.repeats + sum(report.repeats for report in logs),
            unsettled_at=max(beat.unsettled_at, *(report.unsettled_at for report in logs)),
            scopes=scopes.count,
            refused_scopes=scopes.refused_names,
            refused_scope_count=scopes.refused_count,
            refused_uses=scopes.refused_uses,
        )
        return replace(
            progress,
            heartbeat=beat,
            logs=[report.manifest for report in logs],
            summaries=[report.manifest for report in summaries],
            banned=rules.banned.tobytes(),
            alias_names=rules.alias_names,
            batch=batch,
            forgotten_offsets=dict(
                sorted(item for report in logs for item in report.forgotten_offsets.items())
            ),
        )


def _of(reports: list[Report], kind: type[T]) -> list[T]:
    return [report for report in reports if isinstance(report, kind)]


def _unread(marks: Marks, offsets: dict[int, int]) -> int:
    return sum(max(high - max(offsets.get(partition, 0), low), 0) for partition, (low, high) in marks.items())
