"""Prometheus metrics of the API's own work."""

from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

disable_created_metrics()
REGISTRY = CollectorRegistry()
REQUEST_SECONDS = Histogram(
    "upswell_http_request_seconds", "Time to answer.", ["route", "status"], registry=REGISTRY, buckets=BUCKETS
)
BUILD_SECONDS = Histogram(
    "upswell_build_seconds",
    "Time to read, merge and rank an answer that was not in the cache.",
    ["route"],
    registry=REGISTRY,
    buckets=BUCKETS,
)
INGESTED = Counter("upswell_ingest_messages", "Messages sent over HTTP.", ["outcome"], registry=REGISTRY)
ACCEPTED, REJECTED, FAILED = (INGESTED.labels(outcome) for outcome in ("accepted", "rejected", "failed"))


@cache
def request_timer(route: str, status: int) -> Callable[[float], None]:
    return REQUEST_SECONDS.labels(route, status).observe
