"""Completes a prefix from a scope's current tags and searches."""

from itertools import islice

from serving_layer.cache.poller import Published
from serving_layer.cache.views import Views
from serving_layer.http.parameters import Audience
from serving_layer.http.schemas import Suggestion, Suggestions
from serving_layer.query.lists import merged_list
from upswell.core.events.tags import SIGNS, tag_key
from upswell.core.windows import WINDOWS


def suggest(views: Views, published: Published, where: Audience, typed: str, k: int) -> Suggestions:
    stale, choices = views.completions.get(
        where, published.made_at, lambda: _choices(views, published, where)
    )
    prefix, only_tags = tag_key(typed), typed.lstrip().startswith(tuple(SIGNS))
    found = (
        choice
        for key, choice in choices
        if key.startswith(prefix) and not (only_tags and choice.kind == "search")
    )
    return Suggestions(list(islice(found, k)), stale)


def _choices(
    views: Views, published: Published, where: Audience
) -> tuple[bool, list[tuple[str, Suggestion]]]:
    settings, stale, choices = views.settings, False, []
    for kind in ("post", "search"):
        lists = [merged_list(views, where.scope(kind), window, published) for window in WINDOWS.values()]
        stale |= any(one.stale for one in lists)
        hidden = set().union(*(one.ranker.hidden for one in lists))
        # What one person searched for is not offered to others, nor a tag too small to be reviewed.
        fewest = settings.min_authors if kind == "search" or settings.review_all else 1
        best: dict[int, Suggestion] = {}
        for found in (one.candidates for one in lists):
            for tag, name, authors in zip(
                found.tags.tolist(), found.names, found.authors.tolist(), strict=True
            ):
                if tag not in hidden and authors >= (best[tag].authors if tag in best else fewest):
                    best[tag] = Suggestion(name, "search" if kind == "search" else "hashtag", authors)
        choices += [(tag_key(choice.text), choice) for choice in best.values()]
    return stale, sorted(choices, key=lambda pair: (-pair[1].authors, pair[0], pair[1].kind))
