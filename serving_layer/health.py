"""The state of the pipeline, for anyone to read: it names no address, scope or author."""

from collections.abc import Iterator

from serving_layer.backend import Backend
from serving_layer.cache.poller import Published
from serving_layer.http.schemas import BatchStatus, Status, StreamStatus
from upswell.clock import now
from upswell.core.views import BatchState, Heartbeat
from upswell.core.windows import HOUR, ONE_DAY, SECOND, iso
from upswell.storage.gaps import worth_alerting

# Batch may run as seldom as daily: the speed layer holds the 24h window until then.
BATCH_OVERDUE = 26 * HOUR


def pipeline_status(backend: Backend) -> Status:
    published = backend.published
    problems = list(_problems(published, backend.kafka_up))
    return Status(
        state="degraded" if problems else "ok",
        problems=problems,
        kafka=backend.kafka_up,
        cassandra=published.reachable,
        stream=_stream(published.heartbeat, backend.poller.uses_per_second())
        if published.heartbeat
        else None,
        batch=_batch(published.state) if published.state else None,
    )


def _problems(published: Published, kafka_up: bool) -> Iterator[str]:
    beat, state = published.heartbeat, published.state
    if not kafka_up:
        yield "Kafka can't be reached, so new events are refused."
    if not published.reachable:
        yield "Cassandra can't be reached, so lists are the last good ones."
    elif beat is None:
        yield "The speed layer has not published anything yet."
    elif beat.rebuilding:
        yield "The speed layer's state was damaged, and is being rebuilt. Lists are the last good ones."
    elif published.behind:
        yield "The speed layer is more than a minute behind."
    if beat and any(end > ONE_DAY.start(now()) for _, end in beat.gaps):
        yield "Kafka dropped messages of the last 24 hours before the speed layer had read them."
    if state and worth_alerting(state.gaps):
        yield "Kafka dropped messages before they were archived, so exact counts lack them."
    if beat and beat.refused_scope_count:
        yield "There are more regions and languages than the max_scopes setting allows."
    if state and now() - state.finished_at > BATCH_OVERDUE:
        yield f"The last batch run was {(now() - state.finished_at) // HOUR} hours ago."


def _stream(beat: Heartbeat, uses_per_second: float | None) -> StreamStatus:
    return StreamStatus(
        computed_at=iso(beat.computed_at),
        behind_seconds=round(max(0, now() - beat.read_until) / SECOND, 1),
        lag=beat.lag,
        messages=beat.messages,
        uses=beat.uses,
        repeats=beat.repeats,
        set_aside=beat.set_aside,
        round_seconds=round(beat.seconds, 3),
        scopes=beat.scopes,
        refused_scopes=beat.refused_scope_count,
        uses_per_second=uses_per_second,
    )


def _batch(state: BatchState) -> BatchStatus:
    return BatchStatus(
        cutoff=iso(state.cutoff),
        finished_at=iso(state.finished_at),
        first_post_at=None if state.first_post_at is None else iso(state.first_post_at),
        messages=state.messages,
        live_error=state.live_error,
        gaps=[(iso(start), iso(end)) for start, end in state.gaps],
    )
