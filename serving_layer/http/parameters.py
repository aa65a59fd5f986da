"""The query parameters that several calls share, and the refusal of those that a call doesn't know."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import Depends, Query, Request

from serving_layer.http.problems import Problem, blaming
from upswell.core.events.places import language_key, region_key
from upswell.core.scopes import GLOBAL, scope_name

MOST_K = 100

K = Annotated[int, Query(ge=1, le=MOST_K, description="How many entries to give at most.")]
WindowName = Annotated[Literal["1h", "5m", "24h"], Query(description="How far back to count.")]
Kind = Annotated[Literal["post", "search"], Query(description="Hashtags of posts, or search queries.")]


@dataclass(frozen=True)
class Audience:
    region: str = GLOBAL
    lang: str | None = None

    def scope(self, kind: str = "post") -> str:
        return scope_name(self.region, self.lang, kind)


async def _audience(
    region: Annotated[
        str, Query(description="A label such as `us-east`, or a path such as `IN/KA`. Case is ignored.")
    ] = GLOBAL,
    lang: Annotated[str, Query(description="A language such as `en`, in place of a region.")] = "",
) -> Audience:
    with blaming("region"):
        region = region_key(region)
    if not lang.strip():
        return Audience(region)
    if region != GLOBAL:
        raise Problem(422, "can't be combined with region; a list is of one or the other", "lang")
    with blaming("lang"):
        return Audience(lang=language_key(lang))


Where = Annotated[Audience, Depends(_audience)]


async def only_known_parameters(request: Request) -> None:
    """A misspelt filter would otherwise give a wrong list that looks right."""
    if request.scope["query_string"]:
        calls = request.app.openapi()["paths"].get(request.scope["route"].path_format, {})
        if call := calls.get(request.method.lower()):
            refuse_unknown(
                request, [one["name"] for one in call.get("parameters", ()) if one["in"] == "query"]
            )


def refuse_unknown(request: Request, known: Collection[str]) -> None:
    """Names that begin with `_` are left to clients, for cache busting and the like."""
    for name in request.query_params:
        if name not in known and not name.startswith("_"):
            takes = f"it takes {', '.join(known)}" if known else "it takes none"
            raise Problem(422, f"is not a parameter of this call; {takes}", name[:100] or "query")
