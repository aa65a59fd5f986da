"""What a Mastodon client needs to read our trends."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from serving_layer.backend import Backed
from serving_layer.http import examples
from serving_layer.http.openapi import answers
from serving_layer.http.parameters import Where
from serving_layer.http.schemas import MastodonInstance
from serving_layer.query.mastodon import mastodon_tags

MOST_TAGS = 20
# 3.5 is the release that gave the trends call its present path.
INSTANCE = MastodonInstance("Upswell", "3.5.0 (compatible; Upswell)")

router = APIRouter(prefix="/api/v1", tags=["Mastodon"])


@router.get("/instance/", include_in_schema=False)
@router.get("/instance", summary="Mastodon's version call", responses=answers(INSTANCE, 304))
async def get_mastodon_instance(request: Request, backend: Backed) -> Response:
    """Clients ask for the version before they ask for trends."""
    return await backend.cache.answer(request, (), lambda _: INSTANCE)


@router.get("/trends", include_in_schema=False)  # its path before 3.5
@router.get(
    "/trends/tags", summary="Mastodon's trends call", responses=answers(examples.MASTODON, 304, 422, 503)
)
async def get_mastodon_trends(
    request: Request,
    backend: Backed,
    where: Where,
    limit: Annotated[int, Query(ge=1, description=f"More than {MOST_TAGS} gives that many.")] = 10,
    offset: Annotated[int, Query(ge=0, description="Trends to skip.")] = 0,
) -> Response:
    """The hour's trends, then the day's, for any Mastodon client."""
    public_url = backend.settings.public_url
    site, end = (public_url or str(request.base_url)).rstrip("/"), offset + min(limit, MOST_TAGS)
    build = partial(mastodon_tags, backend.views, where=where, page=slice(offset, end), site=site)
    # Links made from one client's Host header must not be served to another.
    return await backend.cache.answer(request, (where, offset, end, site), build, by_url=bool(public_url))
