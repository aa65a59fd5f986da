"""One scope and window, merged and under today's rules. Every sort, page and suggestion starts from it."""

from dataclasses import dataclass

from msgspec.structs import replace

from serving_layer.merge import Merged, merge_views
from serving_layer.published import Published
from serving_layer.views import Views
from upswell.clock import now
from upswell.core.answer import Span
from upswell.core.baselines import Baseline
from upswell.core.candidates import Candidates
from upswell.core.errors import Unavailable
from upswell.core.hashing import hash_texts
from upswell.core.moderation import Rules, merge_aliases
from upswell.core.ranking import Board, Policy
from upswell.core.scopes import SEARCH
from upswell.core.tags import tag_key
from upswell.core.views import BatchState, Heartbeat
from upswell.core.windows import ONE_DAY, Window

ROW_BYTES = 200  # of a candidate, for the bounds on memory


@dataclass(frozen=True)
class _Merge:
    merged: Merged
    baseline: Baseline | None

    @property
    def nbytes(self) -> int:
        return ROW_BYTES * len(self.merged.candidates.tags)


@dataclass(frozen=True)
class MergedList(_Merge):
    candidates: Candidates  # aliases are added up, and blocked tags are still among them
    span: Span
    board: Board
    stale: bool


def merged_list(views: Views, scope: str, window: Window, published: Published | None = None) -> MergedList:
    """While Cassandra is away, the last good merge: a block made since then still applies to it."""
    current = published or views.watcher.published
    key = scope, window.name

    def merge() -> _Merge:
        return _Merge(_merge(views, current, scope, window), views.baseline(current, scope))

    def make() -> MergedList:
        try:
            latest, stale = (
                views.merges.get(key, current.made_at, merge),
                current.behind or not current.reachable,
            )
        except Unavailable as error:
            latest, stale = views.merges.last(key, error), True
        merged, baseline, stale = latest.merged, latest.baseline, stale or latest.merged.missing
        candidates, rules = merge_aliases(merged.candidates, current.rules), current.rules
        if scope.startswith(SEARCH) and rules.blocked:
            rules = _blocking_queries(rules, candidates)
        settings, taken_back = views.settings, current.state.taken_back if current.state else {}
        span = Span(window, merged.start, merged.computed_at, merged.exact_until)
        policy = Policy(rules, settings.min_authors, settings.review_all, taken_back)
        return MergedList(
            merged, baseline, candidates, span, Board(candidates, span, baseline, policy), stale
        )

    return views.lists.get(key, current.made_at, make)


def _merge(views: Views, published: Published, scope: str, window: Window) -> Merged:
    if not published.reachable:
        views.watcher.store()  # raises with the cause, unless Cassandra is back already
    live = views.live(published, scope)
    heartbeat = published.heartbeat or _no_stream(published.state)
    if window is not ONE_DAY:
        return merge_views(window, heartbeat, live, published.state, None)
    since, state = live and live.since_cutoff, published.state
    if since and state and since.cutoff > state.cutoff:  # the stream heard of a batch run first
        views.watcher.look()
        published = views.watcher.published
    return merge_views(window, heartbeat, live, published.state, views.hours(published, scope))


def _no_stream(state: BatchState | None) -> Heartbeat:
    counters = ("sequence", "read_until", "messages", "uses", "repeats", "set_aside", "lag", "scopes")
    return Heartbeat(
        generation="",
        computed_at=now(),
        cutoff=state.cutoff if state else None,
        gaps=[],
        seconds=0,
        refused_scopes=[],
        refused_scope_count=0,
        **dict.fromkeys(counters, 0),
    )


def _blocking_queries(rules: Rules, queries: Candidates) -> Rules:
    """A search that has a blocked tag among its words would show that tag."""
    words = [
        (query, tag_key(word))
        for query, text in zip(queries.tags.tolist(), queries.names, strict=True)
        for word in text.split()
    ]
    hashes = hash_texts([word for _, word in words])
    showing = {query for (query, _), word in zip(words, hashes, strict=True) if word in rules.blocked}
    return replace(rules, blocked=rules.blocked | showing) if showing else rules
