"""One tag's page, leader or not. A blocked tag, or a search by too few people, gets that of an unused one."""

import numpy as np

from serving_layer.cache.poller import Published
from serving_layer.cache.views import Views
from serving_layer.http.parameters import MOST_K, Audience
from serving_layer.http.schemas import Series, TagPage
from serving_layer.query.lists import merged_list
from serving_layer.query.series import bucket_edges, curves
from upswell.core.events.tags import tag_hash
from upswell.core.scoring.explain import explain
from upswell.core.windows import SECOND, Window, iso

UNUSED = "Not trending: nobody has used it in this window."
FEW_SEARCHES = "Not trending: fewer than {:,} people searched for it in this window."


def tag_page(
    views: Views, published: Published, name: str, where: Audience, window: Window, kind: str
) -> TagPage:
    scope, tag = where.scope(kind), published.rules.counted_as(tag_hash(name))
    found = merged_list(views, scope, window, published, also=[tag])
    if tag in published.rules.blocked or tag in found.ranker.concealed:
        tag ^= 1  # no tag's hash, but on the same shard, and so with the bounds that it would have unused
        found = merged_list(views, scope, window, published, also=[tag])
    told, span, grouped = explain(found.ranker, tag, MOST_K), found.span, found.grouped
    [row] = np.flatnonzero(grouped.tags == np.uint64(tag))
    bounds, why = (int(grouped.low[row]) - grouped.overlaps.get(tag, 0), int(grouped.high[row])), told.reason
    if told.count:
        name = grouped.names[row]
    elif kind == "search" and grouped.total:
        # The same for every search that isn't public, whether anyone made it or not.
        bounds, why = (0, grouped.total), FEW_SEARCHES.format(views.settings.min_authors)
    elif not bounds[1]:
        why = UNUSED
    usual, expected = None, told.expected
    if found.baseline and found.ranker.expected:
        curve = found.baseline.expected_posts(tag, bucket_edges(span, window))
        usual = curve.round(2).tolist()
        expected = round(float(curve.sum()), 2) if expected is None else expected
    counts = curves(found, window, span, [tag])[0].tolist()
    return TagPage(
        hashtag=name,
        window=window.name,
        region=where.region,
        lang=where.lang,
        kind=kind,
        start=iso(span.start),
        computed_at=iso(span.end),
        exact_until=None if span.exact_until is None else iso(span.exact_until),
        stale=found.stale,
        listed=told.listed,
        rank=told.rank,
        count=told.count,
        count_bounds=bounds,
        authors=told.authors,
        expected=expected,
        score=told.score,
        why=why,
        series=Series(window.bucket // SECOND, counts, usual),
    )
