"""The Prometheus exporter: the API's own metrics, and the other layers' from what they publish."""

import os
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from serving_layer.cache.poller import Published
from serving_layer.metrics import REGISTRY
from upswell.core.views import BatchState, Heartbeat
from upswell.core.windows import SECOND

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


def exposition(published: Published, kafka: bool) -> bytes:
    """Whichever worker is asked answers for all of them."""
    own = MultiProcessCollector(CollectorRegistry()) if SHARED_FOLDER in os.environ else REGISTRY
    return generate_latest(own) + generate_latest(_Pipeline(published, kafka))


class _Pipeline(Collector):
    def __init__(self, published: Published, kafka: bool) -> None:
        self._published = published
        self._kafka = kafka

    def collect(self) -> Iterator[Metric]:
        published = self._published
        yield _gauge("kafka_up", "1 if this API reaches Kafka.", self._kafka)
        yield _gauge("cassandra_up", "1 if this API reaches Cassandra.", published.reachable)
        yield _gauge("stream_stale", "1 if the speed layer is over a minute behind.", published.behind)
        yield _gauge("blocked_tags", "Tags that are blocked.", len(published.rules.blocked))
        yield _gauge("banned_authors", "Authors who are banned.", len(published.rules.banned))
        if published.heartbeat:
            yield from _stream(published.heartbeat)
        if published.state:
            yield from _batch(published.state)


def _stream(beat: Heartbeat) -> Iterator[Metric]:
    yield _moment("stream_computed", "When the live views were last refreshed.", beat.computed_at)
    yield _moment("stream_read_until", "Every message received before this is counted.", beat.read_until)
    yield _gauge("stream_lag_messages", "Messages that Kafka held unread.", beat.lag)
    yield _gauge("stream_round_seconds", "What the last micro-batch took.", beat.seconds)
    yield _gauge("stream_scopes", "Scopes with live lists.", beat.scopes)
    yield _gauge("stream_refused_scopes", "Scopes past the max_scopes setting.", beat.refused_scope_count)
    yield _gauge("stream_gaps", "Stretches that Kafka dropped before they were read.", len(beat.gaps))
    for name, meaning, value in (
        ("messages", "Messages read.", beat.messages),
        ("uses", "Uses of a hashtag counted.", beat.uses),
        ("repeats", "Repeated posts dropped.", beat.repeats),
        ("set_aside", "Messages that were not valid events.", beat.set_aside),
    ):
        yield CounterMetricFamily(f"upswell_stream_{name}", meaning, value)


def _batch(state: BatchState) -> Iterator[Metric]:
    yield _moment("batch_finished", "When the last batch run published.", state.finished_at)
    yield _moment("batch_cutoff", "Counts before this are exact.", state.cutoff)
    yield _gauge("archive_gaps", "Stretches that the archive is missing.", len(state.gaps))
    messages = GaugeMetricFamily(
        "upswell_archive_messages", "Archived messages at the last batch run.", labels=["outcome"]
    )
    for outcome, count in state.messages.items():
        messages.add_metric([outcome], count)
    yield messages
    if state.live_error is not None:
        yield _gauge("live_error_ratio", "Mean relative error of live counts, by batch.", state.live_error)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"upswell_{name}", meaning, value)


def _moment(name: str, meaning: str, time: int) -> Metric:
    return _gauge(f"{name}_timestamp_seconds", meaning, time / SECOND)
