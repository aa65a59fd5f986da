"""Every error leaves as RFC 9457 problem details."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from upswell.core.errors import Unavailable, UpswellError

MEDIA_TYPE = "application/problem+json"
RETRY_SOON = {"Retry-After": "2"}


class FieldError(msgspec.Struct):
    """A parameter, header or field of the body that is at fault."""

    field: str
    reason: str


class ProblemDetails(msgspec.Struct):
    """An error, as RFC 9457 describes it."""

    type: str
    title: str
    status: int
    detail: str
    errors: list[FieldError]


class Problem(HTTPException):
    def __init__(
        self, status: int, detail: str, field: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, f"{field}: {detail}" if field else detail, headers)
        self.errors = [FieldError(field, detail)] if field else []


def too_large(limit: int) -> Problem:
    return Problem(413, f"is larger than this call's limit of {limit:,} bytes", "body")


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Names the field in what the core says of a bad value."""
    try:
        yield
    except Unavailable:
        raise
    except UpswellError as error:
        raise Problem(422, str(error).removeprefix(f"{field}: "), field) from None


def problem_response(error: Exception, *, trusted: bool = False) -> Response:
    """Only a `trusted` caller, who has shown a token, is told the addresses of the servers."""
    match error:
        case Problem():
            return _response(error.status_code, error.detail, error.errors, error.headers)
        case HTTPException():
            return _response(error.status_code, error.detail, headers=error.headers)
        case RequestValidationError():
            errors = [FieldError(_field(fault), fault["msg"]) for fault in error.errors()[:20]]
            return _response(422, "; ".join(f"{fault.field}: {fault.reason}" for fault in errors), errors)
        case Unavailable():
            detail = str(error) if trusted else "The data can't be read now. Try again shortly."
            return _response(503, detail, headers=RETRY_SOON)
        case UpswellError():
            return _response(422, str(error))
        case ClientDisconnect():
            return _response(400, "The body was cut short.")
        case _:
            return _response(500, "Something went wrong. The cause is in the server's log.")


def handle_problems(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        return problem_response(error, trusted="trusted" in request.scope)

    for kind in (HTTPException, RequestValidationError, UpswellError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, handle)


def _field(fault: dict) -> str:
    place, *path = fault["loc"]
    return ".".join(map(str, path)) if path and fault["type"] != "json_invalid" else place


def _response(
    status: int, detail: str, errors: Sequence[FieldError] = (), headers: Mapping[str, str] | None = None
) -> Response:
    body = ProblemDetails("about:blank", HTTPStatus(status).phrase, status, detail, list(errors))
    headers = {"Cache-Control": "no-store", **(headers or {})}
    return Response(msgspec.json.encode(body), status, headers, MEDIA_TYPE)
