"""The two calls that take events."""

import asyncio
import codecs
import gzip
import io
import zlib
from itertools import islice

import msgspec
from fastapi import APIRouter, Request, Response

from serving_layer.http import examples
from serving_layer.http.openapi import answers, request_body
from serving_layer.http.problems import Problem, too_large
from serving_layer.http.schemas import Accepted, BulkResult, Rejection
from serving_layer.producer import EventProducer
from upswell.core.events.decoding import FIELDS
from upswell.core.events.limits import MAX_EVENT_BYTES, MAX_REQUEST_BYTES

MOST_LINES = 500_000
MOST_REJECTIONS = 1_000  # that an answer lists
ACCEPTED = msgspec.json.encode(Accepted("accepted"))
ONE_EVENT = {"schema": {"$ref": "#/components/schemas/Event"}, "example": examples.EVENT}
# Any type is read. Few generators of clients know the first, so plain text is named too.
LINES, EXAMPLE_LINES = {"schema": {"type": "string"}}, {"example": examples.EVENT_LINES}

router = APIRouter(prefix="/api/v1/events/hashtags", tags=["Events"])


@router.post(
    "",
    summary="Send one event",
    status_code=202,
    responses=answers(Accepted("accepted"), 400, 413, 415, 422, 503, status=202),
    openapi_extra=request_body({"application/json": ONE_EVENT}),
)
async def send_event(request: Request) -> Response:
    """Answers once Kafka has the event. After a 503, send it again: repeats of a `postId` count once."""
    producer: EventProducer = request.app.state.backend.producer
    value = _unpacked(await request.body(), request.headers.get("content-encoding"), MAX_EVENT_BYTES)
    if reason := await producer.accept(value):
        field, _, why = reason.partition(": ")
        raise Problem(422, why, field) if field in FIELDS else Problem(400, why or reason, "body")
    return Response(ACCEPTED, 202, media_type="application/json")


@router.post(
    "/bulk",
    summary="Send many events",
    status_code=202,
    responses=answers(examples.BULK_RESULT, 400, 408, 413, 415, 503, status=202),
    openapi_extra=request_body({"application/x-ndjson": LINES, "text/plain": LINES | EXAMPLE_LINES}),
)
async def send_events(request: Request) -> Response:
    """Takes JSON Lines, an event to a line, and answers once Kafka has all the valid ones.

    The body may be gzipped, with `Content-Encoding: gzip`.
    """
    producer: EventProducer = request.app.state.backend.producer
    async with producer.uploads.body(request) as body, producer.bulk_slots:
        result = await asyncio.to_thread(_send_lines, producer, body, request.headers.get("content-encoding"))
    return Response(result, 202, media_type="application/json")


def _send_lines(producer: EventProducer, body: bytes, encoding: str | None) -> bytes:
    body = _unpacked(body, encoding, MAX_REQUEST_BYTES)
    if body[:100].lstrip().startswith(b"["):
        raise Problem(400, "is a JSON array; send JSON Lines, one event to a line", "body")
    if body.count(b"\n") > MOST_LINES:
        raise Problem(413, f"has more than {MOST_LINES:,} lines", "body")
    lines = body.split(b"\n")
    values = list(filter(bytes.strip, lines))
    rejected, sent = producer.submit(values) if values else ({}, None)
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()] if rejected else []
    rejections = [
        Rejection(numbers[index], reason) for index, reason in islice(rejected.items(), MOST_REJECTIONS)
    ]
    if sent:
        sent.result()
    total = len(rejected) if len(rejected) > MOST_REJECTIONS else None
    return msgspec.json.encode(BulkResult(len(values) - len(rejected), rejections, total))


def _unpacked(body: bytes, encoding: str | None, limit: int) -> bytes:
    if encoding and encoding.lower() == "gzip":
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise Problem(400, f"is not valid gzip: {error}", "body") from None
        if len(body) > limit:
            raise too_large(limit)
    elif encoding and encoding.lower() != "identity":
        raise Problem(415, "only gzip is read", "Content-Encoding")
    elif body.startswith(b"\x1f\x8b"):
        raise Problem(400, "must be gzip, as the body is gzipped", "Content-Encoding")
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Problem(400, "is UTF-16; send UTF-8", "body")
    return body.removeprefix(codecs.BOM_UTF8)
