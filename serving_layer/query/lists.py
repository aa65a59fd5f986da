"""One scope and window, merged and under today's rules. Every sort, page and suggestion starts from it."""

from dataclasses import dataclass
from itertools import compress

from msgspec.structs import replace

from serving_layer.cache.poller import Published
from serving_layer.cache.views import Views
from serving_layer.query.merge import Merged, merge_views
from upswell.clock import now
from upswell.core.answer import Span
from upswell.core.candidates import Candidates
from upswell.core.errors import Unavailable
from upswell.core.moderation.blocking import shows_blocked
from upswell.core.moderation.rules import Rules, merge_aliases
from upswell.core.scopes import SEARCH
from upswell.core.scoring.baselines import Baseline
from upswell.core.scoring.ranking import Policy, Ranker
from upswell.core.views import Heartbeat
from upswell.core.windows import ONE_DAY, Window

ROW_BYTES = 200  # of a candidate, for the bounds on memory


@dataclass(frozen=True)
class _Merge:
    merged: Merged
    baseline: Baseline | None
    refused: bool  # the speed layer has left out posts of this scope

    @property
    def nbytes(self) -> int:
        return ROW_BYTES * len(self.merged.candidates.tags)


@dataclass(frozen=True)
class MergedList(_Merge):
    candidates: Candidates  # aliases are added up, and blocked tags are still among them
    span: Span
    ranker: Ranker
    stale: bool


def merged_list(views: Views, scope: str, window: Window, published: Published | None = None) -> MergedList:
    """While Cassandra is away, the last good merge: a block made since then still applies to it."""
    current = published or views.poller.published
    key = scope, window.name

    def merge() -> _Merge:
        merged = _merge(views, current, scope, window)
        return _Merge(merged, views.baseline(current, scope), _is_refused(views, current, scope))

    def make() -> MergedList:
        try:
            latest = views.merges.get(key, current.made_at, merge)
            stale = current.behind or not current.reachable
        except Unavailable as error:
            latest, stale = views.merges.last(key, error), True
        merged, baseline = latest.merged, latest.baseline
        stale = stale or merged.missing or latest.refused
        candidates = merge_aliases(merged.candidates, current.rules)
        rules = _with_lookalikes(current.rules, candidates, scope.startswith(SEARCH))
        settings = views.settings
        span = Span(window, merged.start, merged.computed_at, merged.exact_until)
        policy = Policy(rules, settings.min_authors, settings.review_all, scope.startswith(SEARCH))
        ranker = Ranker(candidates, span, baseline, policy)
        return MergedList(merged, baseline, latest.refused, candidates, span, ranker, stale)

    return views.lists.get(key, current.made_at, make)


def _merge(views: Views, published: Published, scope: str, window: Window) -> Merged:
    if not published.reachable:
        views.poller.store()  # raises with the cause, unless Cassandra is back already
    live = views.live(published, scope)
    cutoff = published.state.cutoff if published.state else None
    heartbeat = published.heartbeat or Heartbeat("", 0, now(), read_until=0, cutoff=cutoff)
    if window is not ONE_DAY:
        return merge_views(window, heartbeat, live, published.state, None)
    since, state = live and live.since_cutoff, published.state
    if since and state and since.cutoff > state.cutoff:  # the stream heard of a batch run first
        views.poller.look()
        published = views.poller.published
    return merge_views(window, heartbeat, live, published.state, views.hours(published, scope))


def _is_refused(views: Views, published: Published, scope: str) -> bool:
    """The heartbeat names only some scopes past `max_scopes`, so any other without a view may be one."""
    beat = published.heartbeat
    if beat is None:
        return False
    unnamed = beat.refused_scope_count > len(beat.refused_scopes)
    return scope in beat.refused_scopes or (unnamed and views.live(published, scope) is None)


def _with_lookalikes(rules: Rules, candidates: Candidates, searches: bool) -> Rules:
    """Also blocks the candidates that would show a blocked tag."""
    if not rules.blocked:
        return rules
    rows = [row for row, name in enumerate(candidates.names) if searches or not name.isascii()]
    marks = shows_blocked([candidates.names[row] for row in rows], rules.blocked, searches=searches)
    showing = set(compress(candidates.tags[rows].tolist(), marks))
    return replace(rules, blocked=rules.blocked | showing) if showing else rules
