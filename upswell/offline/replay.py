"""Event-time replay: the lists that the platform would have shown for a file of posts.

Each list is made from earlier posts alone.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby, islice

import numpy as np
import polars as pl

from upswell.core.answer import Answer, Span, answer
from upswell.core.errors import UpswellError
from upswell.core.events.deduplication import deduplicate, is_copy, kind_numbers
from upswell.core.events.membership import in_scope
from upswell.core.events.parsing import Messages
from upswell.core.scoring import signals
from upswell.core.scoring.baselines import FLOOR, REFRESH, Baseline, make_baseline
from upswell.core.scoring.history import HISTORY, History, day_rows, hour_rows, observed_hours
from upswell.core.scoring.ranking import COUNT_SORTS, Policy, Ranker
from upswell.core.windows import DAY, HOUR, Window, floor
from upswell.offline.sliding import Slider, Timeline

_STOPS = 500  # at most this many share one call of `make_baseline`
_PERIOD_BITS = 20


class Replay:
    """Repeated and deleted posts count at no time, as after a batch run."""

    def __init__(
        self,
        batches: Iterable[Messages],
        *,
        region: str | None = None,
        lang: str | None = None,
        kind: str = "post",
        min_authors: int = 5,
    ) -> None:
        self._scope = region, lang, kind
        self._policy = Policy(min_authors=min_authors)
        self._posts, uses, self.repeats = _gather(batches, in_scope(region, lang, kind))
        times = self._posts["time"]
        self.first, self.last = int(times.to_numpy().min()), int(times.to_numpy().max())
        self.uses = uses.hstack(self._posts.select("time", "author")[uses["row"]]).sort("time")
        self._line = Timeline(self.uses)

    def answers(
        self, window: Window | None, sort: str, k: int, at: int | None = None, every: int | None = None
    ) -> Iterator[Answer]:
        """One answer as of `at` or the last post; or one at each multiple of `every` until then."""
        moments: Iterable[int] = [self.last if at is None else at]
        if every:
            moments = range(-floor(-self.first, every), self.last + every if at is None else at + 1, every)
        region, lang, kind = self._scope
        for ranker in self.rankers(window, sort, k, moments):
            yield answer(ranker.rank(sort, k), ranker.span, sort=sort, region=region, lang=lang, kind=kind)

    def rankers(self, window: Window | None, sort: str, k: int, moments: Iterable[int]) -> Iterator[Ranker]:
        """What it takes to rank the k best by this sort, at each of these ascending times."""
        slider = Slider(self._line, sort, k, self._policy.min_authors)
        for cutoff, period in groupby(moments, lambda now: floor(now, REFRESH)):
            spans = (
                Span(window, window.start(now) if window else min(self.first, now), now) for now in period
            )
            while stops := [slider.move(span) for span in islice(spans, _STOPS)]:
                tags = np.unique(np.concatenate([stop.candidates.tags for stop in stops]))
                baseline = self._baseline(cutoff, tags) if window and len(tags) else None
                for stop in stops:
                    # Shapes take a pass over the window, and matter only where a tag could trend.
                    if (
                        sort not in COUNT_SORTS
                        and (stop.candidates.authors >= self._policy.min_authors).any()
                    ):
                        traits = self._traits_with_unseen if window else self._traits
                        stop.candidates.shape[:] = self._line.shapes(stop, traits)
                    yield Ranker(stop.candidates, stop.span, baseline, self._policy)

    def _baseline(self, cutoff: int, tags: np.ndarray) -> Baseline | None:
        if cutoff < floor(self.first, HOUR) + DAY:
            return None
        start, past = cutoff - HISTORY, self._history
        everywhere = _between(self._platform_totals, "hour", start - 7 * DAY, cutoff)
        observed = observed_hours(everywhere, cutoff, everywhere["hour"][0] if len(everywhere) else None)
        history = History(
            hours=_between(past.hours, "hour", start, cutoff),
            days=_between(past.days, "day", start, cutoff),
            totals=_between(past.totals, "hour", start, cutoff),
            sources=_between(past.sources, "period", cutoff - 7 * DAY, cutoff),
        )
        return make_baseline(history, observed, cutoff, only=tags)

    @cached_property
    def _history(self) -> History:
        uses, line = self.uses, self._line
        common = uses.filter(np.bincount(line.tag)[line.tag] >= FLOOR)
        sources = self._posts.select("time", "region", "client")[uses["row"]]
        return History(
            hours=hour_rows(common).sort("hour"),
            days=day_rows(common).sort("day"),
            totals=uses.group_by(hour=pl.col("time") // HOUR * HOUR).agg(count=pl.len()).sort("hour"),
            sources=sources.group_by("region", "client", period=pl.col("time") // REFRESH * REFRESH)
            .agg(count=pl.len())
            .sort("period"),
        )

    @cached_property
    def _platform_totals(self) -> pl.DataFrame:
        hours = self._posts.group_by(hour=pl.col("time") // HOUR * HOUR).agg(
            count=pl.col("tags").cast(pl.Int64).sum()
        )
        return hours.filter(pl.col("count") > 0).sort("hour")

    @cached_property
    def _traits(self) -> np.ndarray:
        return signals.traits(self._posts, None).to_numpy()[self.uses["row"].to_numpy()]

    @cached_property
    def _traits_with_unseen(self) -> np.ndarray:
        """An author is unseen who had no post in the `HISTORY` before the cutoff of the baseline in force."""
        posts = self._posts
        periods = posts["time"].to_numpy() // REFRESH
        keys = posts["author"].to_numpy() >> _PERIOD_BITS << _PERIOD_BITS | periods.astype(np.uint64)
        visits, visit = np.unique(keys, return_inverse=True)
        unseen = (np.diff(visits, prepend=np.uint64(0)) > HISTORY // REFRESH)[visit]
        unseen &= posts["has_author"].to_numpy() & (periods * REFRESH >= floor(self.first, HOUR) + DAY)
        return signals.mark_unseen(self._traits, unseen[self.uses["row"].to_numpy()])


def _gather(batches: Iterable[Messages], scope: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame, int]:
    """The posts and searches that count, in any scope; their uses in this one; and how many don't count."""
    all_posts, all_uses, offset = [], [], 0
    for batch in batches:
        rows = batch.uses["row"]
        posts = batch.posts.with_columns(valid=pl.col("reason").is_null(), inside=scope)
        all_posts.append(posts.drop("reason", "lang"))
        wanted = (posts["inside"] | (posts["kind"] == "edit")).gather(rows)
        all_uses.append(batch.uses.filter(wanted).with_columns(pl.col("row") + offset))
        offset += len(batch.posts)
    if not offset:
        raise UpswellError("The input holds no post.")
    posts, uses = pl.concat(all_posts), pl.concat(all_uses)
    valid, kinds = np.flatnonzero(posts["valid"].to_numpy()), kind_numbers(posts)
    copies = deduplicate(posts["post"].to_numpy()[valid], kinds[valid])
    standing, edited, edits = valid[copies.stands], valid[copies.edited], valid[copies.edits]
    if not len(standing):
        raise UpswellError("The input holds no post that is valid and not deleted.")
    # Each message's uses go to a standing post in the scope, or to none.
    owner = np.full(len(posts), -1)
    owner[standing] = np.where(posts["inside"].to_numpy()[standing], np.arange(len(standing)), -1)
    owner[edits], owner[edited] = owner[edited], -1
    uses = uses.with_columns(row=owner[uses["row"].to_numpy()]).filter(pl.col("row") >= 0)
    posts = posts.with_columns(posts["tags"].scatter(edited, posts["tags"].gather(edits)))
    repeats = int(is_copy(kinds[valid]).sum()) - len(standing)
    return posts.drop("valid", "post", "kind", "inside")[standing].rechunk(), uses, repeats


def _between(rows: pl.DataFrame, column: str, start: int, end: int) -> pl.DataFrame:
    low, high = rows[column].to_numpy().searchsorted([start, end]).tolist()
    return rows[low:high]
