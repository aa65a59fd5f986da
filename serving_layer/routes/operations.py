"""Probes, metrics and the health of the pipeline. None of them waits for Kafka or Cassandra."""

import msgspec
from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from serving_layer.backend import Backed
from serving_layer.exporter import exposition
from serving_layer.health import pipeline_status
from serving_layer.http import examples
from serving_layer.http.openapi import answers
from serving_layer.http.problems import RETRY_SOON, Problem
from serving_layer.http.schemas import Probe

OK = Probe("ok")

router = APIRouter(tags=["Operations"])


def _uncached(answer: object) -> Response:
    return Response(msgspec.json.encode(answer), 200, {"Cache-Control": "no-store"}, "application/json")


@router.get("/api/v1/status", summary="Health of the pipeline", responses=answers(examples.STATUS))
async def get_status(backend: Backed) -> Response:
    """How far each layer has come, and what is wrong, in words. It answers 200 whatever the state."""
    return _uncached(pipeline_status(backend))


@router.get("/healthz", summary="Liveness probe", responses=answers(OK))
async def check_alive() -> Response:
    """The process answers."""
    return _uncached(OK)


@router.get("/readyz", summary="Readiness probe", responses=answers(OK, 503))
async def check_ready(backend: Backed) -> Response:
    """Kafka and Cassandra can both be reached."""
    reached = {"Kafka": backend.kafka_up, "Cassandra": backend.published.reachable}
    if away := [name for name, up in reached.items() if not up]:
        raise Problem(503, f"{' and '.join(away)} can't be reached.", headers=RETRY_SOON)
    return _uncached(OK)


@router.get(
    "/metrics",
    summary="Prometheus metrics",
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}, "example": examples.METRICS}}}},
)
def get_metrics(backend: Backed) -> Response:
    """The API's own metrics, summed over its workers, and those of the speed and batch layers."""
    return Response(exposition(backend.published, backend.kafka_up), media_type=CONTENT_TYPE_PLAIN_0_0_4)
