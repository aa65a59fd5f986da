"""Curves: a tag's counts per bucket, from both layers. A curve adds up to the tag's count."""

import numpy as np

from serving_layer.cache.poller import Published
from serving_layer.cache.views import Views
from serving_layer.query.lists import MergedList, merged_list
from serving_layer.query.merge import Sources
from upswell.core.answer import Span
from upswell.core.windows import HOUR, Window


def bucket_edges(span: Span, window: Window) -> np.ndarray:
    """The last bucket is open, and ends with the span."""
    return np.append(np.arange(span.start, span.end + 1, window.bucket), span.end)


def bucket_counts(
    views: Views, published: Published, scope: str, window: Window, span: Span, tags: list[int]
) -> np.ndarray:
    """A row for each tag, over the buckets of `span`."""
    return curves(merged_list(views, scope, window, published, also=tags), window, span, tags)


def curves(found: MergedList, window: Window, span: Span, tags: list[int]) -> np.ndarray:
    """A row for each tag, with its aliases in it. A tag that `found` lacks has zeros."""
    buckets, rules = len(bucket_edges(span, window)) - 1, found.ranker.policy.rules
    places = {tag: place for place, tag in enumerate(tags)}
    stored = [*tags, *(tag for tag, target in rules.aliases.items() if target in places)]
    counts = np.zeros((len(tags), buckets), np.int64)
    owners = [places[tag] if tag in places else places[rules.aliases[tag]] for tag in stored]
    np.add.at(counts, owners, found.sources.live.curves(stored, window, span.start, buckets))
    totals = dict(zip(found.candidates.tags.tolist(), found.candidates.low.tolist(), strict=True))
    wanted = np.array([totals.get(tag, 0) for tag in tags], np.int64)
    if span.exact_until:
        settled = (span.exact_until - span.start) // HOUR
        exact = np.zeros((len(tags), settled), np.int64)
        np.add.at(exact, owners, _batch_hours(found.sources, stored, span.start, settled))
        # Speed's hours hold the late posts and deletes since batch ran, but may lack what batch has.
        differs = counts.sum(axis=1) != wanted
        counts[differs, :settled] = exact[differs]
        _reconcile(counts[:, :settled], wanted - counts[:, settled:].sum(axis=1))
    _reconcile(counts, wanted)
    return counts


def _batch_hours(sources: Sources, tags: list[int], start: int, size: int) -> np.ndarray:
    counts, hours = np.zeros((len(tags), size), np.int64), sources.hours
    if hours:
        wanted, first = np.array(tags, np.uint64), (start - hours.start) // HOUR
        known = np.isin(wanted, hours.tags)
        counts[known] = hours.counts[hours.tags.searchsorted(wanted[known]), first : first + size]
    return counts


def _reconcile(counts: np.ndarray, totals: np.ndarray) -> None:
    """Makes each row add up to its total, by changing its last buckets. Exact counts need no change."""
    running = np.minimum(counts.cumsum(axis=1), totals.clip(0)[:, None])
    running[:, -1] = totals.clip(0)
    counts[:] = np.diff(running, axis=1, prepend=0)
