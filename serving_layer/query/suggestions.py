"""Completes a prefix from a scope's current tags and searches. Each needs `min_authors` people."""

from itertools import islice

import numpy as np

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
        best: dict[int, Suggestion] = {}
        # Each window speaks for itself, or a flood in the shortest could hide a story of the others.
        for one in lists:
            found, hidden = one.candidates, one.ranker.hidden
            for row in np.flatnonzero(one.ranker.crowds.voters >= settings.min_authors).tolist():
                tag, authors = int(found.tags[row]), int(found.authors[row])
                if tag not in hidden and (tag not in best or authors >= best[tag].authors):
                    best[tag] = Suggestion(
                        found.names[row], "search" if kind == "search" else "hashtag", authors
                    )
        choices += [(tag_key(choice.text), choice) for choice in best.values()]
    return stale, sorted(choices, key=lambda pair: (-pair[1].authors, pair[0], pair[1].kind))
