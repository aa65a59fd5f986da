"""One shard's view pages and tail pages, made a cache-sized chunk of scopes at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from speed_layer.stages.candidates import (
    LEADERS,
    LONGEST_LIST,
    Sums,
    choose_changed,
    choose_leaders,
    share_of,
)
from speed_layer.stages.crowds import Crowds
from speed_layer.stages.curves import base_points, late_points
from speed_layer.stages.publish import pages, tail_rows, view_rows
from speed_layer.stages.retraction import among
from speed_layer.state.windows import Layers, Windows
from upswell.core.live_pages import PARTS, TAIL_BITS, VIEW_BITS, Page, page_of
from upswell.core.sketches.grouping import Grouping, group
from upswell.core.sketches.summary import SCOPE, Summary, keys_only
from upswell.core.windows import ONE_DAY, WINDOWS
from upswell.settings import Settings

# Few enough for their sums to stay in the processor's cache, and for their memory to be used again.
ENTRIES_AT_ONCE = 300_000
LEADER = np.dtype([("scope", "<u8"), ("tag", "<u8")])


class TooFewLeaders(Exception):
    """Retractions have lowered so many of a scope's leaders that others may have passed them."""


@dataclass(frozen=True)
class Views:
    settings: Settings
    windows: Windows
    now: int
    blocked: np.ndarray  # tags that take no place in a list
    pinned: np.ndarray  # tags that every view holds if they are used: the blocked and the aliased ones

    def tails(self, scopes: np.ndarray, leaders_only: bool) -> Iterator[tuple[np.ndarray, dict[int, Page]]]:
        """For each chunk of these rows of the scope table: its `LEADER` rows, and its pages."""
        layers, buckets = self.windows.layers(), self.windows.buckets(self.now)
        # A tag that only the windows before hold needs no row.
        current = sorted({part for name in PARTS for part in layers.which[name]})
        order = [*current, *(part for part in range(len(layers.summaries)) if part not in current)]
        which = {name: [order.index(part) for part in parts] for name, parts in layers.which.items()}
        summaries = [layers.summaries[part] for part in order]
        for some, grouping in _chunks(scopes, summaries, len(current), TAIL_BITS):
            totals, settings = Sums.of(grouping, which, self.now), self.settings
            leading = choose_leaders(
                totals, among(grouping.tags, self.blocked), settings.shards, settings.min_authors
            )
            leading |= among(grouping.tags, self.pinned)
            used = np.any(
                [totals.sums[name]["low"] != 0 for name in (ONE_DAY.name, PARTS[-1], *WINDOWS)], axis=0
            )
            rows = tail_rows(totals, leading if leaders_only else leading | used)
            leaders = np.empty(np.count_nonzero(leading), LEADER)
            leaders["scope"], leaders["tag"] = (
                grouping.per_row(grouping.scopes)[leading],
                grouping.tags[leading],
            )
            points, gained = base_points(rows.grouping, buckets), np.zeros(len(some), np.int64)
            yield leaders, dict(pages(rows, points, some, gained, TAIL_BITS, self.now))
        for summary, _ in buckets:
            summary.release()

    def views(
        self,
        scopes: np.ndarray,
        leaders: np.ndarray,
        late: np.ndarray,
        last_crowds: Callable[[list[int]], Crowds],
    ) -> Iterator[tuple[int, Page, Crowds]]:
        """Each page with its number and its crowds, which `last_crowds` gives back at the next refresh."""
        layers: Layers = self.windows.layers()
        summaries = [keys_only(leaders["scope"], leaders["tag"]), *layers.summaries]
        which = {name: [1 + part for part in parts] for name, parts in layers.which.items()}
        changes, shards = range(1, 1 + layers.changes), self.settings.shards
        for some, grouping in _chunks(scopes, summaries, 1 + layers.changes, VIEW_BITS):
            totals, changed = Sums.of(grouping, which, self.now), grouping.sums(changes, self.now)
            leading = grouping.present([0])
            # A tag that is left out can only have gained since the tail, so its count there is a bound.
            retracted = grouping.retracted(changes)
            chosen = leading | among(grouping.tags, self.pinned) | retracted
            chosen |= choose_changed(totals, ~chosen, shards)
            numbers = np.unique(page_of(grouping.scopes, VIEW_BITS)).tolist()
            rows, crowds = view_rows(totals, chosen, last_crowds(numbers), retracted)
            lowered = np.diff(np.append(0, (leading & (changed["low"] < 0)).cumsum())[grouping.offsets])
            spare = share_of(LEADERS, shards) - share_of(LONGEST_LIST, shards)
            if ((lowered > 2 * spare) & rows.ceilings.any(axis=0)).any():
                raise TooFewLeaders
            gained = grouping.ceilings(changes, changed, chosen)
            points, rest = late_points(rows.grouping, late, self.now), crowds
            for number, page in pages(rows, points, some, gained, VIEW_BITS, self.now):
                tags, text = len(page.figures.tags), sum(map(len, page.text))
                yield number, page, Crowds(rest.rows[:tags], rest.text[:text])
                rest = Crowds(rest.rows[tags:], rest.text[text:])


def _chunks(
    scopes: np.ndarray, summaries: list[Summary], opening: int, bits: int
) -> Iterator[tuple[np.ndarray, Grouping]]:
    """Whole pages of scopes, each chunk with its grouping."""
    if not len(scopes):
        return
    ids = np.ascontiguousarray(scopes["id"])
    runs = np.concatenate([np.empty(0, SCOPE), *(summary.scopes for summary in summaries)])
    runs = runs[np.isin(runs["id"], ids)]
    entries = np.bincount(page_of(runs["id"], bits), runs["stop"] - runs["start"], 1 << bits)
    chunk_of_scope = (entries.cumsum() // ENTRIES_AT_ONCE)[page_of(ids, bits)]
    for some in np.split(scopes, np.flatnonzero(np.diff(chunk_of_scope)) + 1):
        own = np.ascontiguousarray(some["id"])
        yield some, group([summary.between(own[0], own[-1]) for summary in summaries], own, opening)
