"""Decides which years to review again, and publishes their reports."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

import polars as pl

from batch_layer.aggregate.scope_cap import busiest
from batch_layer.aggregate.step import count_periods
from batch_layer.aggregate.uses import use_parts
from batch_layer.checks import CheckFailed
from batch_layer.days import date_of, day_of, day_start, days_of
from batch_layer.ingest.results import distinct_authors
from batch_layer.publish.reports import report
from batch_layer.runtime.context import RunContext
from batch_layer.runtime.job_state import JobState
from batch_layer.year.assembly import assemble
from batch_layer.year.frame import Frame, day_number
from batch_layer.year.lists import PAIR, Choice, choose_lists, daily_totals
from batch_layer.year.people import count_people
from upswell import clock
from upswell.core.hashing import hash_text
from upswell.core.scopes import GLOBAL
from upswell.core.year_report import YearReport
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.years import EDITION, YEAR_REPORT, YEAR_SCOPES, Edition, report_key
from upswell.storage.decisions import load_rules

# A review reads two years. Past this many uses, new posts alone call for one only once a day.
SMALL_USES = 1_000_000
LARGE_CHANGE = 0.05  # or sooner, if the uses have changed by this share, as after a backfill
# And it waits a day for each time that it has this many uses, so that a review's cost per day is bounded.
DAILY_USES, LONGEST_DAYS = 1_000_000_000, 30
# The busiest few scopes always get a report. Others need this many uses, or get theirs on demand.
FEW_SCOPES, LEAST_USES = 500, 100
REPORTS_PER_WRITE = 100


def publish_years(
    run: RunContext, years: Iterable[int] | None = None, scopes: Collection[str] = (), force: bool = False
) -> list[int]:
    """Reviews the years that are due, or those of `years` that are out of date at all. Returns them.

    `scopes` get a report however small they are.
    """
    job_state, store = run.job_state, run.store
    rules, stored = load_rules(store), store.parts(EDITION)
    least = run.settings.min_authors
    choice = Choice(
        rules.blocked, rules.rejected, least, 1 if 0 < distinct_authors(job_state) < least else least
    )
    reviewed, known = [], {*_uses_by_year(job_state), *map(int, stored)}
    for year in sorted(known if years is None else known.intersection(years)):
        old, new = stored.get(str(year)), _edition(job_state, year, choice)
        lacking = old and old.capped and not set(scopes) <= set(store.get(YEAR_SCOPES, str(year)) or ())
        if force or lacking or is_due(old, new, job_state.zone, thrifty=years is None):
            run.say(f"Reviewing the year {year}.")
            if days := {day for day in job_state.changed_days if day in _days(year)}:
                count_periods(run, set(), days)
                report(run)
            new = _edition(job_state, year, choice)
            new.scopes = _publish(store, year, _review(run, year, scopes, choice, new))
            store.put(EDITION, new, part=str(year))
            reviewed.append(year)
    return reviewed


def is_due(old: Edition | None, new: Edition, zone: str, thrifty: bool) -> bool:
    if old is None or old.outline != new.outline:
        return True
    if old.source == new.source:
        return False
    return (
        not thrifty
        or new.uses <= SMALL_USES
        or new.rules != old.rules
        or abs(new.uses - old.uses) >= LARGE_CHANGE * old.uses
        or day_of(new.made_at, zone) - day_of(old.made_at, zone)
        >= min(max(new.uses // DAILY_USES, 1), LONGEST_DAYS)
    )


def _days(year: int) -> range:
    return range(day_number(year - 1), day_number(year + 1))


def _edition(job_state: JobState, year: int, choice: Choice) -> Edition:
    days, uses = _days(year), _uses_by_year(job_state)
    counted = sorted(item for item in job_state.days.items() if item[0] in days)
    counted += sorted((day, -changed.uses) for day, changed in job_state.changed_days.items() if day in days)
    # The tables' ids tell a recount from scratch, whose sequences start again, from the first.
    source = counted, sorted(job_state.tables.items()), sorted(choice.blocked), sorted(choice.rejected)
    return Edition(
        made_at=clock.now(),
        outline=hash_text(
            repr(
                (
                    job_state.zone,
                    choice.min_authors,
                    choice.least_authors,
                    year + 1 in uses,
                    _ended(job_state, year),
                )
            )
        ),
        rules=hash_text(repr((job_state.banned, sorted(job_state.aliases.items())))),
        source=hash_text(repr(source)),
        uses=uses[year - 1] + uses[year],
    )


def _reported(daily: pl.DataFrame, year: int, asked: Collection[str], most: int) -> tuple[pl.DataFrame, bool]:
    """The daily totals of the scopes that get a report, and whether any was left out."""
    uses = daily.filter(pl.col("day") >= day_number(year)).group_by("scope").agg(pl.sum("uses"))
    scope = pl.col("scope")
    chosen = [GLOBAL, *asked, *busiest(uses, min(FEW_SCOPES, most))]
    chosen += busiest(uses.filter(pl.col("uses") >= LEAST_USES), most).to_list()
    for parent in set(asked) - {GLOBAL}:
        chosen += busiest(uses.filter(scope.str.starts_with(f"{parent}/")), FEW_SCOPES).to_list()
    return daily.filter(scope.is_in(chosen)), not set(uses["scope"]) <= set(chosen)


def _review(
    run: RunContext, year: int, asked: Collection[str], choice: Choice, edition: Edition
) -> Iterator[tuple[str, YearReport]]:
    engine, catalog, job_state = run.engine, run.catalog, run.job_state
    if (daily := daily_totals(engine, catalog, year)) is None:
        return
    daily, edition.capped = _reported(daily, year, asked, run.settings.max_scopes)
    frame = Frame.of(year, daily, goes_on=year + 1 in _uses_by_year(job_state))
    if frame is None:
        return
    entries, hashtags = choose_lists(engine, catalog, frame, choice)
    parts = use_parts(
        catalog, [(_new_year(year, job_state.zone), _new_year(year + 1, job_state.zone))], engine
    )
    people, tags = count_people(
        engine, parts, job_state.rules(), job_state.zone, frame, entries.select(PAIR).unique()
    )
    entries = entries.join(tags, PAIR, "left", maintain_order="left")
    if entries.filter(
        pl.col("list") == "top", pl.col("count").ne_missing(pl.col("months").list.sum())
    ).height:
        raise CheckFailed(
            f"The daily counts of {year} don't add up to its posts, so its last report stays. "
            f"Run `upswell batch daily --from {year}-01-01 --to {year}-12-31`."
        )
    # A faller may have lost all its authors.
    entries = entries.filter((pl.col("authors") >= choice.least_authors) | (pl.col("list") == "fallers"))
    totals = people.join(hashtags, "scope")
    yield from assemble(frame, job_state.zone, _ended(job_state, year), totals, entries, choice.blocked)


def _publish(store: Store, year: int, reports: Iterator[tuple[str, YearReport]]) -> int:
    """Returns the number of scopes. One whose posts have all been taken back loses its report."""
    known = set(store.get(YEAR_SCOPES, str(year)) or ())
    scopes: set[str] = set()
    while some := dict(islice(reports, REPORTS_PER_WRITE)):
        scopes |= some.keys()
        if not scopes <= known:  # noted first, so that no crash leaves a report that nothing lists
            known |= scopes
            store.put(YEAR_SCOPES, sorted(known), str(year))
        store.put_many(YEAR_REPORT, [(report_key(year, scope), "", one) for scope, one in some.items()])
    store.delete(YEAR_REPORT, [(report_key(year, scope), "") for scope in known - scopes])
    store.put(YEAR_SCOPES, sorted(scopes), str(year))
    return len(scopes)


def _uses_by_year(job_state: JobState) -> Counter[int]:
    """An hour that New Year splits counts in both years. A year whose posts were all taken back has 0."""
    uses: Counter[int] = Counter()
    for start, hour in job_state.hours.items():
        for year in {date_of(day).year for day in days_of([start], job_state.zone)}:
            uses[year] += hour.counted_uses
    return uses


def _ended(job_state: JobState, year: int) -> bool:
    return job_state.read_until >= _new_year(year + 1, job_state.zone)


def _new_year(year: int, zone: str) -> int:
    return day_start(day_number(year), zone)
