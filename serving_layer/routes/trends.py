"""The live calls."""

from functools import partial
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Path, Query, Request, Response
from msgspec.structs import asdict

from serving_layer.backend import Backed
from serving_layer.cache.poller import Published
from serving_layer.http import examples
from serving_layer.http.openapi import answers
from serving_layer.http.parameters import K, Kind, Where, WindowName
from serving_layer.http.problems import Problem
from serving_layer.http.schemas import EntryWithSeries, Scopes
from serving_layer.query.lists import merged_list
from serving_layer.query.series import bucket_counts
from serving_layer.query.suggestions import suggest
from serving_layer.query.tag_page import tag_page
from upswell.core.answer import Answer, Sort, answer
from upswell.core.events.limits import MAX_TAG_LENGTH
from upswell.core.events.tags import SIGNS, SPACES
from upswell.core.scopes import GLOBAL, LANGUAGE, REGION, SEARCH
from upswell.core.windows import WINDOWS

USUAL = (304, 422, 503)
Tag = Annotated[
    str,
    Path(
        description="In any spelling, with or without `#`.",
        examples=["WorldCup"],
        max_length=MAX_TAG_LENGTH + 1,
    ),
]

router = APIRouter(prefix="/api/v1", tags=["Trends"])


@router.get("/trending", summary="The top tags", responses=answers(examples.TRENDING, *USUAL))
async def get_trending(
    request: Request,
    backend: Backed,
    where: Where,
    k: K = 10,
    window: WindowName = "1h",
    sort: Annotated[Sort, Query(description="The score to rank by. Ties go by tag.")] = "trending",
    kind: Kind = "post",
    series: Annotated[
        bool, Query(description="Adds each entry's counts per bucket, for sparklines.")
    ] = False,
) -> Response:
    """The live and batch layers, merged. A region or language with no data gives an empty list."""
    scope, views = where.scope(kind), backend.views

    def build(published: Published) -> Answer:
        found = merged_list(views, scope, WINDOWS[window], published)
        entries = found.ranker.rank(sort, k)
        if series and entries:
            listed = found.candidates.take(np.array(found.ranker.leaders(sort, k)))
            counts = bucket_counts(views, published, scope, WINDOWS[window], found.span, listed.tags.tolist())
            entries = [
                EntryWithSeries(**asdict(entry), series=row, previous_count=previous)
                for entry, row, previous in zip(
                    entries, counts.tolist(), listed.previous.tolist(), strict=True
                )
            ]
        return answer(
            entries, found.span, sort=sort, region=where.region, lang=where.lang, kind=kind, stale=found.stale
        )

    return await backend.cache.answer(request, (scope, window, sort, k, series), build)


@router.get("/hashtags/{tag:path}", summary="One tag", responses=answers(examples.TAG_PAGE, *USUAL))
async def get_hashtag(
    request: Request, backend: Backed, tag: Tag, where: Where, window: WindowName = "1h", kind: Kind = "post"
) -> Response:
    """The tag's series, what was expected of it, and why it is or isn't listed.

    A tag that is blocked or held gets the answer of one that nobody has used.
    """
    name = tag.lstrip(SIGNS + SPACES).rstrip(SPACES)
    if not name:
        raise Problem(422, "is empty; in a URL, leave out the # or write it as %23", "tag")
    build = partial(tag_page, backend.views, name=name, where=where, window=WINDOWS[window], kind=kind)
    return await backend.cache.answer(request, (name, where, window, kind), build)


@router.get("/scopes", summary="Regions and languages", responses=answers(examples.SCOPES, *USUAL))
async def get_scopes(request: Request, backend: Backed, kind: Kind = "post") -> Response:
    """Those that have live lists or a year in review, as they are spelled in answers."""

    def build(published: Published) -> Scopes:
        views, years = backend.views, backend.views.years(published)
        scopes = set(views.scopes(published)).union(*(views.year_scopes(published, year) for year in years))

        def named(prefix: str) -> list[str]:
            prefix = SEARCH + prefix if kind == "search" else prefix
            return sorted(scope.removeprefix(prefix) for scope in scopes if scope.startswith(prefix))

        return Scopes([GLOBAL, *named(REGION)], named(LANGUAGE), years)

    return await backend.cache.answer(request, (kind,), build)


@router.get("/suggest", summary="Complete a prefix", responses=answers(examples.SUGGESTIONS, *USUAL))
async def get_suggestions(
    request: Request,
    backend: Backed,
    q: Annotated[
        str,
        Query(
            description="What was typed. With `#`: tags only.", examples=["wor"], max_length=MAX_TAG_LENGTH
        ),
    ],
    where: Where,
    k: K = 10,
) -> Response:
    """From the leading tags and searches of the last 24 hours. Blocked and held ones are left out."""
    build = partial(suggest, backend.views, where=where, typed=q, k=k)
    return await backend.cache.answer(request, (q, where, k), build)
