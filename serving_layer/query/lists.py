"""One scope and window, merged and under today's rules. Every sort, page and suggestion starts from it."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress

import numpy as np
from msgspec.structs import replace

from serving_layer.cache.poller import Published
from serving_layer.cache.views import Views
from serving_layer.query.merge import Merged, Sources, merge_views
from upswell.clock import now
from upswell.core.answer import Span
from upswell.core.candidates import Candidates
from upswell.core.errors import Unavailable
from upswell.core.moderation.aliases import changed_groups, merge_aliases
from upswell.core.moderation.blocking import shows_blocked
from upswell.core.moderation.rules import Rules
from upswell.core.scopes import SEARCH
from upswell.core.scoring.baselines import Baseline
from upswell.core.scoring.ranking import Policy, Ranker
from upswell.core.views import Heartbeat
from upswell.core.windows import ONE_DAY, Window

ROW_BYTES = 400  # of a candidate, for the bounds on memory


@dataclass(frozen=True)
class _Merge:
    sources: Sources
    merged: Merged
    baseline: Baseline | None
    refused: bool  # the speed layer has left out posts of this scope

    @property
    def nbytes(self) -> int:
        return ROW_BYTES * len(self.merged.candidates.tags) + self.sources.live.nbytes


@dataclass(frozen=True)
class MergedList(_Merge):
    grouped: Candidates  # with aliases added up, also those whose count is 0
    candidates: Candidates  # those of them with posts; blocked tags are still among them
    span: Span
    ranker: Ranker
    stale: bool


def merged_list(
    views: Views, scope: str, window: Window, published: Published | None = None, also: Collection[int] = ()
) -> MergedList:
    """The tags that can lead, and those of `also`.

    While Cassandra is away, it is the last good merge: a block made since then still applies to it.
    """
    current = published or views.poller.published
    key, rules = (scope, window.name), current.rules

    def merged(sources: Sources, tags: Collection[int]) -> Merged:
        return merge_views(window, sources, {*tags, *changed_groups(rules, sources.counted_under(window))})

    def merge() -> _Merge:
        sources = _sources(views, current, scope, window)
        return _Merge(
            sources, merged(sources, ()), views.baseline(current, scope), _is_refused(sources, scope)
        )

    def make() -> MergedList:
        try:
            latest = views.merges.get(key, current.made_at, merge)
            stale = current.behind or not current.reachable
        except Unavailable as error:
            latest, stale = views.merges.last(key, error), True
        return _ranked(views, scope, window, rules, latest, stale)

    found = views.lists.get(key, current.made_at, make)
    if not also or np.isin(np.fromiter(also, np.uint64), found.grouped.tags).all():
        return found
    wider = _Merge(found.sources, merged(found.sources, also), found.baseline, found.refused)
    return _ranked(views, scope, window, rules, wider, found.stale)


def _ranked(views: Views, scope: str, window: Window, rules: Rules, made: _Merge, stale: bool) -> MergedList:
    merged, settings, searches = made.merged, views.settings, scope.startswith(SEARCH)
    grouped = merge_aliases(merged.candidates, rules, made.sources.counted_under(window))
    candidates = grouped.take(np.flatnonzero(grouped.low))
    span = Span(window, merged.start, merged.computed_at, merged.exact_until)
    policy = Policy(
        _with_lookalikes(rules, candidates, searches), settings.min_authors, settings.review_all, searches
    )
    ranker = Ranker(candidates, span, made.baseline, policy)
    stale = stale or merged.missing or made.refused
    return MergedList(
        made.sources, merged, made.baseline, made.refused, grouped, candidates, span, ranker, stale
    )


def _sources(views: Views, published: Published, scope: str, window: Window) -> Sources:
    if not published.reachable:
        views.poller.store()  # raises with the cause, unless Cassandra is back already
    state = published.state
    heartbeat = published.heartbeat or Heartbeat(
        "", 0, now(), read_until=0, cutoff=state.cutoff if state else None
    )
    live = views.live(heartbeat, scope)
    if window is not ONE_DAY or state is None:
        return Sources(heartbeat, live)
    # The stream's corrections are to one version, which for a moment may be the last one or the next.
    version, inputs = live.batch_version, None
    current = not published.behind or version > state.version
    if version and live.cutoff and current and (inputs := views.batch_inputs(version)):
        state = replace(state, version=version, cutoff=live.cutoff)
    inputs = inputs or views.batch_inputs(state.version)
    return Sources(
        heartbeat, live, state, views.hours(state.version, scope), inputs.aliases if inputs else None
    )


def _is_refused(sources: Sources, scope: str) -> bool:
    """The heartbeat names only some scopes past `max_scopes`, so any other without a view may be one."""
    beat = sources.heartbeat
    unnamed = beat.refused_scope_count > len(beat.refused_scopes)
    return scope in beat.refused_scopes or (unnamed and not sources.live.exists)


def _with_lookalikes(rules: Rules, candidates: Candidates, searches: bool) -> Rules:
    """Also blocks the candidates that would show a blocked tag."""
    if not rules.blocked:
        return rules
    rows = [row for row, name in enumerate(candidates.names) if searches or not name.isascii()]
    marks = shows_blocked([candidates.names[row] for row in rows], rules.blocked, searches=searches)
    showing = set(compress(candidates.tags[rows].tolist(), marks))
    return replace(rules, blocked=rules.blocked | showing) if showing else rules
