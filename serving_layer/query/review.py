"""The review queue. Nothing is stored: it is what the live lists are holding back now."""

import logging
from dataclasses import dataclass

from serving_layer.cache.poller import Poller
from serving_layer.cache.views import Views
from serving_layer.http.admin_schemas import Held
from serving_layer.query.lists import merged_list
from upswell.core.errors import UpswellError
from upswell.core.events.places import language_key, region_key
from upswell.core.scopes import GLOBAL, LANGUAGE, REGION, SEARCH, scope_name
from upswell.core.windows import WINDOWS
from upswell.settings import Settings

MOST_SCOPES = 600  # each costs three merges


@dataclass(frozen=True)
class Queue:
    held: list[Held]  # most authors first
    scopes_left_out: int


def review_queue(views: Views, region: str | None = None, lang: str | None = None) -> Queue:
    """Each tag once: in the broadest scope and shortest window of those where it has the most authors."""
    if region and lang:
        raise UpswellError("region: can't be combined with lang; a scope is one or the other")
    if region or lang:
        place = region and region_key(region), lang and language_key(lang)
        scopes = [scope_name(*place, kind) for kind in ("post", "search")]
    else:
        scopes = sorted(views.scopes(), key=_breadth)
    published = views.poller.published
    found: dict[tuple[int, str], Held] = {}
    for scope in scopes[:MOST_SCOPES]:
        kind, in_region, in_lang = _parts(scope)
        for name, window in WINDOWS.items():
            for hold in merged_list(views, scope, window, published).ranker.held():
                if (hold.tag, kind) not in found or found[hold.tag, kind].authors < hold.authors:
                    reason = " ".join(hold.reasons)
                    held = Held(
                        hold.hashtag, kind, in_region, in_lang, name, hold.count, hold.authors, reason
                    )
                    found[hold.tag, kind] = held
    ordered = sorted(found.values(), key=lambda held: (-held.authors, held.hashtag))
    return Queue(ordered, max(0, len(scopes) - MOST_SCOPES))


def read_queue(settings: Settings, region: str | None, lang: str | None) -> Queue:
    """For a process that runs no API."""
    logging.getLogger("upswell.api").addHandler(logging.NullHandler())  # a fault is raised, not also logged
    poller = Poller(settings)
    try:
        poller.look()
        poller.store()  # raises if Cassandra is away
        return review_queue(Views(poller, settings), region, lang)
    finally:
        poller.stop()


def _parts(scope: str) -> tuple[str, str, str | None]:
    kind, place = "search" if scope.startswith(SEARCH) else "post", scope.removeprefix(SEARCH)
    if place.startswith(LANGUAGE):
        return kind, GLOBAL, place.removeprefix(LANGUAGE)
    return kind, place.removeprefix(REGION), None


def _breadth(scope: str) -> tuple[int, bool, str]:
    kind, region, lang = _parts(scope)
    depth = 1 if lang else 0 if region == GLOBAL else 1 + region.count("/")
    return depth, kind == "search", scope
