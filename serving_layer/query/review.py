"""The review queue. Nothing is stored: it is what the live lists are holding back or reporting now."""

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
    held: list[Held]  # the held ones, then the reported; each with the most authors first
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

    def weight(one: Held) -> tuple[bool, int]:
        """A story is not shown as held just because its flooder is alone in a shorter window."""
        return one.held and one.authors >= views.settings.min_authors, one.authors

    for scope in scopes[:MOST_SCOPES]:
        kind, in_region, in_lang = _parts(scope)
        for name, window in WINDOWS.items():
            ranker = merged_list(views, scope, window, published).ranker
            for is_held, holds in ((True, ranker.held()), (False, ranker.reported())):
                for hold in holds:
                    told = hold.count, hold.authors, " ".join(hold.reasons), is_held
                    entry = Held(hold.hashtag, kind, in_region, in_lang, name, *told)
                    found[hold.tag, kind] = max(found.get((hold.tag, kind), entry), entry, key=weight)
    ordered = sorted(found.values(), key=lambda one: (not one.held, -one.authors, one.hashtag))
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
