"""One tag's page. A blocked or held tag takes the same path as a tag that nobody has used."""

import numpy as np

from serving_layer.cache.poller import Published
from serving_layer.cache.views import Views
from serving_layer.http.parameters import MOST_K, Audience
from serving_layer.http.schemas import Series, TagPage
from serving_layer.query.lists import merged_list
from serving_layer.query.series import bucket_counts, bucket_edges
from upswell.core.events.tags import tag_hash
from upswell.core.scoring.explain import explain
from upswell.core.windows import SECOND, WINDOWS, Window, iso

UNUSED = 0  # no tag's hash


def tag_page(
    views: Views, published: Published, name: str, where: Audience, window: Window, kind: str
) -> TagPage:
    scope, rules = where.scope(kind), published.rules
    lists = {one: merged_list(views, scope, one, published) for one in WINDOWS.values()}
    found, tag = lists[window], rules.counted_as(tag_hash(name))
    told = explain(found.ranker, tag, MOST_K)
    # The other windows count too, or they would give away a held tag's history.
    withheld = [rules.blocked, rules.rejected, *(one.ranker.hidden for one in lists.values())]
    if not told.listed and any(tag in tags for tags in withheld):
        tag = UNUSED
        told = explain(found.ranker, tag, MOST_K)

    candidates, span, bounds = found.candidates, found.span, (0, found.candidates.ceiling)
    for row in np.flatnonzero(candidates.tags == np.uint64(tag)).tolist():
        name = candidates.names[row]
        bounds = int(candidates.low[row]) - candidates.overlaps.get(tag, 0), int(candidates.high[row])
    usual, expected = None, told.expected
    if found.baseline and found.ranker.expected:
        curve = found.baseline.expected_posts(tag, bucket_edges(span, window))
        usual = curve.round(2).tolist()
        expected = round(float(curve.sum()), 2) if expected is None else expected
    counts = bucket_counts(views, published, scope, window, span, [tag])[0].tolist()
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
        why=told.reason,
        series=Series(window.bucket // SECOND, counts, usual),
    )
