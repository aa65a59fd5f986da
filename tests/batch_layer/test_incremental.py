"""Whatever the order of runs, the result is that of counting everything again."""

import random
import time

import msgspec
import numpy as np
import polars as pl
import pytest

from batch_layer.publish import daily_reports, report_corrections
from batch_layer.runtime.job_state import load_job_state
from batch_layer.window import leaders
from tests.batch_layer.harness import TAGS, delete, edit, now, post, random_posts
from tests.support import oracle
from upswell.core.events.tags import tag_hash
from upswell.core.windows import DAY, HOUR, floor, iso
from upswell.storage.cassandra.baselines import BASELINE, load_known_authors
from upswell.storage.cassandra.reports import daily_report
from upswell.storage.cassandra.views import view_key
from upswell.storage.cassandra.years import year_report
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.packing import pack

COMPARED = (
    "hourly_counts",
    "daily_counts",
    "uses",
    "untagged",
    "deleted",
    "post_ids",
    "decisions",
    "baselines",
)
SCOPES = "global", "region:in/ka", "lang:en", "search:global"


@pytest.fixture
def clock(monkeypatch):
    """Batch's clock starts some hours back, so that it can pass hours whose posts Kafka has already."""
    clock = type("Clock", (), {"now": floor(now(), HOUR) - 5 * HOUR})
    began = time.monotonic()
    monkeypatch.setattr("upswell.clock.now", lambda: clock.now + int(1000 * (time.monotonic() - began)))
    return clock


def snapshot(site):
    tables = {name: site.table(name).pipe(lambda rows: rows.sort(pl.exclude("curve"))) for name in COMPARED}
    views = [msgspec.to_builtins(site.recent(scope), enc_hook=np.ndarray.tolist) for scope in SCOPES]
    return tables, views, site.state.messages


def changes(chance, site, number):
    posts = [event for event in site.events if "timestamp" in event]
    return [
        *map(delete, chance.sample(posts, 4)),
        *(edit(event, *chance.sample(TAGS, chance.randint(0, 2))) for event in chance.sample(posts, 6)),
        *(event | {"hashtags": ["repeat"]} for event in chance.sample(posts, 2)),
        edit(post(f"{number + 1}-1", 0), "early"),
        delete(post(f"{number + 1}-2", 0)),
    ]


@pytest.mark.parametrize(("seed", "size", "zone"), [(1, "no_years", "UTC"), (2, "large", "Asia/Kolkata")])
def test_a_seeded_sequence_of_runs_equals_a_recount(site, clock, request, seed, size, zone):
    request.getfixturevalue(size)
    chance, spelled = random.Random(seed), oracle.fold if size == "large" else str
    site.change(report_zone=zone)
    site.send(random_posts(0, 500, clock.now - 4 * DAY, clock.now))
    site.batch()
    decisions, said = [("ban", "u1"), ("alias", "t1", "News"), ("unban", "u1"), ("ban", "u2")], ""
    for number, decision in enumerate(decisions, 1):
        clock.now += HOUR
        site.send(random_posts(number, 12, clock.now - 4 * DAY, clock.now))
        site.send(random_posts(100 + number, 10, clock.now - HOUR, clock.now))
        site.send(changes(chance, site, number))
        site.decide(*decision)
        for step in chance.choice([[None], ["hourly", "daily"], ["daily", "baselines"]]):
            said += site.batch(step)
        if size == "large":  # the day that is not over may be behind
            said += site.batch("daily", (clock.now - 1, clock.now))
        site.check_views(spelled)
    assert ("Corrected the reports" in said) == (size == "large")

    site.batch("baselines" if size == "no_years" else "daily", (0, clock.now))
    site.batch("baselines", (0, clock.now))
    site.check()
    tables, *views = snapshot(site)
    site.batch("rebuild", from_archive=True)
    again, *views_again = snapshot(site)
    assert [name for name in COMPARED if not tables[name].equals(again[name])] == []
    assert views == views_again


def many_tags(seed, size, start, end):
    random = np.random.default_rng(seed)
    tags, times = random.zipf(1.3, size) % 400, random.integers(start, end, size).tolist()
    return [
        post(f"{seed}-{n}", times[n], f"t{tags[n]}", userId=f"u{random.integers(900)}") for n in range(size)
    ]


def test_carried_hours_are_exact_for_leaders_and_bound_the_rest(site, clock, large, monkeypatch):
    for name, value in {"TAGS": 12, "PRESSING": 6, "LARGEST_SAMPLE": 200, "BATCH_AUTHOR_HASHES": 100}.items():
        monkeypatch.setattr(leaders, name, value)
    site.change(summary_size=10)
    site.send(many_tags(0, 4_000, clock.now - 49 * HOUR, clock.now))
    site.send([post("early", clock.now - 30 * HOUR, "burst")])
    site.batch("hourly")
    assert tag_hash("burst") not in site.recent().tags
    for number in (1, 2):
        clock.now += HOUR
        site.send(
            [*map(delete, site.events[number:300:7]), *many_tags(number, 60, clock.now - DAY, clock.now)]
        )
        site.send([post(f"b{number}-{n}", clock.now - 1, "burst", userId=f"u{n}") for n in range(30)])
        site.batch("hourly")

    view, events = site.recent(), site._standing()
    exact = np.zeros((401, 49), int)
    rows = {tag_hash(f"t{n}"): n for n in range(400)} | {tag_hash("burst"): 400}
    for event in events:
        if (column := (oracle.time_of(event) - view.start) // HOUR) >= 0:
            exact[rows[tag_hash(event["hashtags"][0])], column] += 1
    listed = [rows[tag] for tag in view.tags.tolist()]
    assert len(listed) == 12 and {400, *np.argsort(-exact.sum(1))[:2]} <= set(listed)
    assert (view.counts == exact[listed]).all() and (view.totals == exact.sum(0)).all()
    assert (view.ceilings >= np.delete(exact, listed, 0).max(0)).all()
    authors = oracle.exact_counts(events, view.start)
    found = dict(zip(view.names, view.last_seen.sum(1), strict=True))
    assert found["burst"] == 31 and found["t1"] == pytest.approx(authors["t1"].authors, rel=0.25)
    assert view.author_rows is None


def test_a_cut_report_stays_true_under_corrections_or_its_day_is_counted(site, large, monkeypatch):
    for name, value in {"WHOLE_USES": 0, "REPORT_DEPTH": 20, "KEPT": 21}.items():
        monkeypatch.setattr(daily_reports, name, value)
    monkeypatch.setattr(report_corrections, "CERTAIN_DEPTH", 3)
    start = floor(now(), DAY) - 3 * DAY
    site.send(many_tags(0, 1_000, start, start + DAY))
    site.batch()
    for rare, recounted in ((2, False), (150, True)):
        site.send([delete(site.events[rare]), *(post(f"{rare}+{n}", start, "rare") for n in range(rare))])
        assert ("Published the reports" in site.batch("daily")) == recounted
        report, exact = daily_report(site.store, iso(start)[:10], "global"), oracle.exact_counts(site.events)
        assert report.top(3) == list(exact.values())[:3]
        assert all(row.count <= report.ceiling for key, row in exact.items() if key not in report.names)


def test_a_large_day_that_is_not_over_says_until_when_it_is_counted(site, large, monkeypatch):
    at = now()
    site.send([post(n, at, "a") for n in range(10)])
    site.batch("daily")
    first = daily_report(site.store, iso(at)[:10], "global")
    site.send([post(10, at, "a")])
    site.batch("daily")
    behind = daily_report(site.store, iso(at)[:10], "global")
    assert (behind.total, behind.counted_until) == (10, first.counted_until) or now() // DAY > at // DAY
    site.send([post(n, at, "a") for n in range(11, 20)])
    site.batch("daily")
    assert daily_report(site.store, iso(at)[:10], "global").total == 20


def test_upkeep_counts_the_days_that_waited(site, large):
    start = floor(now(), DAY) - 3 * DAY
    site.send(random_posts(0, 200, start, start + DAY))
    site.batch()
    site.send([delete(event) for event in site.events[:5]])
    site.batch()
    assert load_job_state(DeltaCatalog(site.settings)).changed_days
    site.batch("upkeep")
    site.check()


def test_made_up_regions_get_no_views_but_stay_exact_and_are_reported_on_demand(site):
    site.change(max_scopes=50)
    at = floor(now(), HOUR) - 1
    site.send([post(n, at, "junk", region=f"j{n}/b/c") for n in range(300)])
    site.send([post(f"real{n}", at, "news", region="real") for n in range(3)])
    site.batch()
    year, day = int(iso(at)[:4]), iso(at)[:10]
    assert (site.recent("region:real").totals.sum(), site.recent().totals.sum()) == (3, 303)
    assert (site.recent("region:j7"), site.state.unlisted_uses) == (None, 1)
    assert site.table("daily_counts").height == 903
    assert daily_report(site.store, day, "region:j7/b").top(5) == [("junk", 1, 1)]
    assert year_report(site.store, year, "region:real", ()).uses == 3
    assert year_report(site.store, year, "region:j7", ()) is None
    site.batch("year", years=[year], scopes=["region:j7"])
    assert year_report(site.store, year, "region:j7", ()).uses == 1


def test_baselines_from_daily_summaries_equal_those_from_the_tables(site, no_years, monkeypatch):
    site.change(report_zone="America/New_York")
    site.send(
        [
            event | {"client": f"c{n % 3 // 2}"}
            for n, event in enumerate(random_posts(7, 300, now() - 4 * DAY, now()))
        ]
    )
    made = []
    for above in (10**6, 0):
        monkeypatch.setattr("batch_layer.publish.baseline_inputs.SUMMARISED_ABOVE", above)
        site.batch("baselines", (0, 1))
        version = site.state.baselines
        baseline = site.store.get(BASELINE, view_key(version, "region:in"))
        made.append((pack(baseline), load_known_authors(site.store, version).bits.tolist()))
    assert made[0] == made[1] and len(baseline.tags) and 0.5 < baseline.top_client < 1
    assert load_job_state(DeltaCatalog(site.settings)).summaries


def test_spark_applies_corrections_to_the_carried_hours_and_the_reports(site, large, spark):
    start = floor(now(), DAY) - DAY
    site.send(random_posts(0, 150, start, start + DAY))
    site.batch()
    site.send([*map(delete, site.events[:5]), edit(site.events[6], "new")])
    assert "Corrected the reports" in site.batch(on_spark=spark)
    site.check_views(oracle.fold)
