"""Counts per bucket for the tags of a list: exact hours from batch, and the rest from speed."""

import numpy as np

from serving_layer.cache.poller import Published
from serving_layer.cache.views import Views
from upswell.core.answer import Span
from upswell.core.moderation.rules import Rules
from upswell.core.windows import ONE_DAY, ONE_HOUR, Window


def bucket_edges(span: Span, window: Window) -> np.ndarray:
    """The last bucket is open, and ends with the span."""
    return np.append(np.arange(span.start, span.end + 1, window.bucket), span.end)


def bucket_counts(
    views: Views, published: Published, scope: str, window: Window, span: Span, tags: list[int]
) -> np.ndarray:
    """A row for each tag, with its aliases in it."""
    counts = np.zeros((len(tags), len(bucket_edges(span, window)) - 1), np.int64)

    def add(stored: np.ndarray, values: np.ndarray, start: int, columns: range) -> None:
        shift = (span.start - start) // window.bucket
        first, end = max(columns.start, -shift), min(columns.stop, values.shape[1] - shift)
        for row, source in _rows(tags, stored, published.rules) if first < end else ():
            counts[row, first:end] += values[source, first + shift : end + shift].astype(np.int64)

    settled = (span.exact_until - span.start) // window.bucket if span.exact_until else 0
    if settled and (hours := views.hours(published, scope)):
        add(hours.tags, hours.counts, hours.start, range(settled))
    if live := views.series(published, scope):
        values, kept = (live.hours, ONE_DAY) if window is ONE_DAY else (live.minutes, ONE_HOUR)
        add(live.tags, values, kept.start(live.computed_at), range(settled, counts.shape[1]))
    return counts


def _rows(tags: list[int], stored: np.ndarray, rules: Rules) -> list[tuple[int, int]]:
    wanted = {tag: row for row, tag in enumerate(tags)}
    roots = map(rules.counted_as, stored.tolist()) if rules.aliases else stored.tolist()
    return [(wanted[root], source) for source, root in enumerate(roots) if root in wanted]
