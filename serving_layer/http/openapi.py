"""Completes the OpenAPI document. Answers are msgspec types, which FastAPI can't describe by itself."""

from typing import Any

import msgspec
from fastapi import FastAPI

from serving_layer.http.problems import MEDIA_TYPE, ProblemDetails
from serving_layer.http.schemas import EntryWithSeries
from serving_layer.http.tokens import GUARDED, token_for
from upswell.core.events.limits import MAX_REGION_LENGTH, MAX_TAG_LENGTH, MAX_TAGS
from upswell.core.events.parsing import KINDS

REFERENCE = "#/components/schemas/{name}"
ERRORS = {
    400: "The body can't be read.",
    401: "The token is missing or wrong.",
    404: "There is no such thing.",
    408: "The body took too long to arrive.",
    413: "The body is too large.",
    415: "The body's encoding is not gzip.",
    422: "A value is not valid; `errors` names it.",
    503: "A server can't be reached now. Try again after `Retry-After` seconds.",
}
# A field means the same in every answer that has it.
MEANINGS = {
    "hashtag": "The most used spelling, without `#`.",
    "count": "Posts that used the tag.",
    "countBounds": "The true count lies between these two. They are equal where it is exact.",
    "expected": "Posts that the tag's history leads one to expect; null until there is a baseline.",
    "score": "The score of the list's `sort`.",
    "from": "The counts are of posts from this time until `computedAt`.",
    "computedAt": "When the speed layer last refreshed its counts.",
    "exactUntil": "The part before this time comes from the batch layer; null where no part does.",
    "stale": "The speed layer is over a minute behind, Cassandra is away, or part of the window is missing.",
    "previousCount": "Posts in the window before this one.",
    "listed": "Whether the tag is in the first 100 of `sort=trending`.",
    "why": "Why the tag is or isn't listed, in plain words.",
}
TIMES = {"from", "computedAt", "exactUntil", "countedUntil", "cutoff", "finishedAt", "firstPostAt"}
_ID = {"anyOf": [{"type": "string"}, {"type": "integer"}]}
_TIME = {"anyOf": [{"type": "string", "format": "date-time"}, {"type": "number"}]}
_TEXT = {"type": "string"}
EVENT = {
    "title": "Event",
    "description": "A post, a search, or the edit or deletion of a post. Unknown fields are ignored.",
    "type": "object",
    "required": ["postId"],
    "properties": {
        "postId": _ID | {"description": "Of repeats the first counts; a delete wins in either order."},
        "hashtags": {
            "type": "array",
            "items": _TEXT | {"maxLength": MAX_TAG_LENGTH},
            "maxItems": MAX_TAGS,
            "description": "Tags, with or without `#`. Each counts once per post.",
        },
        "text": _TEXT | {"description": "Text to extract the tags from, or a search's query."},
        "timestamp": _TIME | {"description": "RFC 3339 or Unix time. Absent or in the future: now."},
        "region": _TEXT | {"maxLength": MAX_REGION_LENGTH, "description": "`us-east`, or a path: `IN/KA`."},
        "lang": _TEXT | {"description": "The language; `en-GB` counts as `en`."},
        "userId": _ID | {"description": "The author. Absent: the post is its own author."},
        "userWeight": {"type": "number", "minimum": 0, "maximum": 1, "description": "Account quality."},
        "userCreatedAt": _TIME | {"description": "When the author's account was made."},
        "client": _TEXT | {"description": "The type of client, such as `ios`."},
        "kind": _TEXT | {"enum": list(KINDS), "default": KINDS[0], "description": "What happened."},
        "visibility": _TEXT
        | {"default": "public", "description": "With any other value the post is neither counted nor kept."},
    },
}

_examples: dict[type, Any] = {}


def answers(
    example: Any, *others: int, status: int = 200, also: tuple[str, ...] = ()
) -> dict[int | str, Any]:
    """A route's `responses`: its answer, whose type is the example's, and its other statuses."""
    kind = type(example[0] if isinstance(example, list) else example)
    _examples[kind] = example
    schema = {"type": "array", "items": _reference(kind)} if isinstance(example, list) else _reference(kind)
    content = {"application/json": {"schema": schema}} | {
        media_type: {"schema": _TEXT} for media_type in also
    }
    responses: dict[int | str, Any] = {status: {"description": "Done.", "content": content}}
    if 304 in others:
        responses[status]["headers"] = {"ETag": {"description": "For `If-None-Match`.", "schema": _TEXT}}
        responses[304] = {"description": "The answer has the ETag given in `If-None-Match`."}
    return responses | {code: _error(code) for code in others if code != 304}


def request_body(content: dict[str, Any]) -> dict[str, Any]:
    """For a route that reads the bytes itself."""
    return {"requestBody": {"required": True, "content": content}}


def complete(app: FastAPI) -> None:
    """Call it once all routes are in."""
    document = app.openapi()
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    kinds = [*_examples, ProblemDetails, EntryWithSeries]
    schemas |= _explained(msgspec.json.schema_components(kinds, ref_template=REFERENCE)[1]) | {"Event": EVENT}
    schemas["Entry"]["properties"] = schemas.pop("EntryWithSeries")["properties"]
    for name in ("series", "previousCount"):
        field = schemas["Entry"]["properties"][name]
        field["description"] = f"{field.get('description', 'Posts in each bucket.')} Only with `series=true`."
    components["securitySchemes"] = {
        name: {"type": "http", "scheme": "bearer", "description": f"`upswell token {name}` prints it."}
        for name in GUARDED.values()
    }
    for path, operations in document["paths"].items():
        for operation in operations.values():
            _complete_operation(operation, token_for(path))
    app.openapi = lambda: document  # type: ignore[method-assign]


def _complete_operation(operation: dict, token: str | None) -> None:
    responses = operation["responses"]
    if token:
        operation["security"] = [{token: []}]
        responses |= {str(code): _error(code) for code in (401, 413, 503)}
    if token == "admin":
        responses |= {str(code): _error(code) for code in (400, 404, 422)}
    if "422" in responses:
        responses["422"] = _error(422)
    for response in responses.values():
        # Added last, because FastAPI drops the nulls of an example.
        answer = response.get("content", {}).get("application/json", {})
        schema = answer.get("schema", {})
        for kind, example in _examples.items():
            if schema.get("items", schema).get("$ref") == _reference(kind)["$ref"]:
                answer["example"] = msgspec.json.decode(msgspec.json.encode(example))


def _explained(schemas: dict[str, Any]) -> dict[str, Any]:
    for schema in schemas.values():
        for name, field in schema["properties"].items():
            if name in MEANINGS:
                field["description"] = MEANINGS[name]
            if name in TIMES:
                next(one for one in field.get("anyOf", [field]) if one["type"] == "string")["format"] = (
                    "date-time"
                )
            if "prefixItems" in field:  # few generators of clients know tuples
                field["items"] = field.pop("prefixItems")[0]
    return schemas


def _reference(kind: type) -> dict[str, str]:
    return {"$ref": REFERENCE.format(name=kind.__name__)}


def _error(status: int) -> dict[str, Any]:
    return {"description": ERRORS[status], "content": {MEDIA_TYPE: {"schema": _reference(ProblemDetails)}}}
