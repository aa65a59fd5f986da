"""Batch runs on real Kafka, Delta and Cassandra, against the oracle."""

import queue
import re
import shutil
import threading
import time
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from batch_layer import maintenance
from batch_layer.aggregate import recount
from batch_layer.archive import end_offsets
from batch_layer.checks import CheckFailed
from batch_layer.ingest import messages as ingesting
from batch_layer.pipeline import run_batch
from batch_layer.runtime import job_state
from batch_layer.runtime.engine import Engine
from batch_layer.tables import MESSAGES, OF_BATCH, USES
from tests.batch_layer.harness import HereEngine, Installation, delete, edit, now, post, random_posts
from tests.support import oracle
from tests.support.shards import Shards
from upswell.core.errors import Unavailable
from upswell.core.events.tags import tag_hash
from upswell.core.hashing import hash_text
from upswell.core.scoring import history
from upswell.core.scoring.baselines import REFRESH, make_baseline
from upswell.core.windows import DAY, HOUR, MINUTE, floor
from upswell.storage.cassandra.baselines import BASELINE, load_known_authors
from upswell.storage.cassandra.reports import daily_report
from upswell.storage.cassandra.views import RECENT_HOURS, view_key
from upswell.storage.decisions import load_rules
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.locks import run_lock

TABLES = "hourly_counts", "daily_counts", "uses", "post_ids", "deleted", "set_aside", "runs"


def instant(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.fixture(scope="module")
def first_run(make_settings, spark):
    """One run on Spark, over posts with repeats, deletes, edits and invalid messages."""
    began = now()
    events = random_posts(1, 600, began - 4 * DAY, began)
    events[-1] = post("today", began, "news")
    tagged = [event for event in events if event["hashtags"] and "kind" not in event]
    with closing(Installation(make_settings())) as site, pytest.MonkeyPatch.context() as patch:
        patch.setattr("batch_layer.runtime.engine.FEW_ROWS", 400)
        site.archive_here()
        site.send([delete(event) for event in tagged[:5]])
        site.send(events)
        site.send([*(event | {"hashtags": ["changed"]} for event in events[:40]), *map(delete, tagged[5:8])])
        site.send([edit(tagged[0], "gone"), edit(post("unseen", 0), "nothing")])
        site.sender.send(
            [b"\xff not JSON", b"{}", None, b'{"postId": "a", "timestamp": "0001-01-01T00:00:00Z"}']
        )
        site.decide("block", "t1")
        site.batch(on_spark=spark)
        patch.undo()
        yield SimpleNamespace(site=site, events=events, tagged=tagged, began=began)


def test_an_empty_archive_publishes_nothing(site):
    assert "nothing to publish" in site.batch()
    assert site.state is None


def test_spark_counts_exactly(first_run):
    site, began = first_run.site, first_run.began
    site.check()
    assert floor(began, HOUR) <= site.state.cutoff <= now()
    today, earlier = (datetime.fromtimestamp(at / 1000, UTC).date() for at in (began, began - 2 * DAY))
    assert not daily_report(site.store, today, "global").complete or now() // DAY > began // DAY
    assert daily_report(site.store, earlier, "global").complete


def test_every_message_is_accounted_for(first_run):
    site, tagged = first_run.site, first_run.tagged
    searches = sum(event.get("kind") == "search" for event in first_run.events)
    assert site.state.messages == {
        "counted": len(tagged) - 8,
        "taken_back": 8,
        "delete": 8,
        "edit": 2,
        "repeat": 40,
        "search": searches,
        "without_tags": 600 - len(tagged) - searches,
        "set_aside": 4,
    }
    assert {"postId: required", "timestamp: before 1970"} <= set(site.table("set_aside")["reason"])
    assert site.table("messages").height == 655


def test_the_baseline_is_what_the_core_makes_of_the_same_uses(first_run):
    site, events, tagged = first_run.site, first_run.events, first_run.tagged
    cutoff, baseline = site.state.cutoff, site.store.get(BASELINE, view_key(site.state.baselines, "global"))
    rows = [
        (tag_hash(key), oracle.time_of(event), event.get("userId", event["postId"]))
        for event in tagged[8:]
        for key in oracle.exact_counts([event])
    ]
    uses = pl.DataFrame(rows, {"tag": pl.UInt64, "time": pl.Int64, "author": pl.String}, orient="row")
    hours = history.hour_rows(uses)
    sources = pl.DataFrame(schema={"region": pl.String, "client": pl.String, "count": pl.Int64})
    past = history.History(hours, history.day_rows(uses), hours.select("hour", "count"), sources)
    first = min(oracle.time_of(event) for event in events if event in tagged[8:] or "kind" in event)
    as_of = floor(cutoff, REFRESH)
    expected = make_baseline(past, history.observed_hours(past.totals, as_of, first), as_of)
    assert baseline.table().equals(expected.table())
    assert baseline.top_region < 1
    assert site.table("baselines").filter(scope="global").height == len(expected.tags)
    known = load_known_authors(site.store, site.state.baselines)
    authors = pl.Series([hash_text("u3"), hash_text("stranger")], dtype=pl.UInt64).to_numpy()
    assert known.contains(authors).tolist() == [True, False]


def test_a_run_with_nothing_to_do_changes_nothing_and_starts_no_spark(first_run):
    site = first_run.site
    before = site.state, [site.delta(name).version() for name in TABLES]
    if floor(now() + MINUTE, HOUR) != site.state.cutoff:
        pytest.skip("the hour is ending")
    run_batch(site.settings, engine=Engine(pytest.fail))
    assert (site.state, [site.delta(name).version() for name in TABLES]) == before


def test_the_documented_queries_run(first_run, monkeypatch, capsys):
    monkeypatch.setenv("DATA", first_run.site.settings.data)
    manual = (Path(__file__).parents[2] / "docs" / "tables.md").read_text(encoding="utf-8")
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.S)), names)
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("authors", "region:us-east", "postId: required"))
    assert set(first_run.site.table("daily_counts")["key"]) - set(names["public"].collect()["key"]) == {"t1"}


def test_sparks_own_reader_sees_partitions_descriptions_and_the_same_rows(first_run, spark):
    site = first_run.site
    hourly = spark.read.format("delta").load(f"{site.settings.data}/hourly_counts")
    assert hourly.where("day = to_date(hour)").count() == site.table("hourly_counts").height
    assert all(field.metadata["comment"] for field in hourly.schema)
    for table in (*OF_BATCH, MESSAGES):
        about = site.delta(table.name).metadata()
        assert about.description and (about.partition_columns == ["day"]) == table.by_day


@pytest.fixture
def past(site, no_years):
    """Five days that have been counted."""
    hour = floor(now(), HOUR)
    site.send(random_posts(2, 300, hour - 5 * DAY, hour))
    site.batch()
    return list(site.events), hour


def test_a_late_post_has_only_its_hour_and_day_counted_again(site, past):
    site.send([post("late", past[1] - 3 * DAY, "Late", "news")])
    assert "Counted 1 hour and 1 day" in site.batch()
    site.check()


def test_a_day_whose_only_post_is_deleted_has_no_report(site, no_years):
    lone = post("lone", instant("2011-03-04T05:06Z"), "x")
    site.send([lone, post("other", now() - HOUR, "y")])
    site.batch()
    site.send([delete(lone)])
    site.batch()
    site.check()
    assert daily_report(site.store, date(2011, 3, 4), "global") is None


def test_edits_count_in_any_order_across_runs(site, no_years):
    at = floor(now(), HOUR) - 2 * HOUR
    plain, bare, early, gone = (
        post(n, at, *tags, userId="u", lang="en") for n, tags in enumerate(["a", "", "b", "c"])
    )
    query = post("q", at, kind="search", text="query")
    for messages in (
        [plain, bare, gone, query, edit(early, "first")],
        [edit(plain, "A", "d"), edit(bare, "e"), edit(early, "second"), edit(query, "no"), delete(gone)],
        [early, edit(plain), edit(gone, "no"), plain],
    ):
        site.send(messages)
        site.batch()
        site.check()
    assert set(site.table("daily_counts")["key"]) == {"e", "second", "query"}


def test_bans_and_aliases_that_are_made_and_lifted_correct_the_past(site, past):
    site.decide("ban", "u1")
    site.decide("alias", "catala", "Català")
    site.decide("alias", "t1", "Fresh")
    site.batch()
    site.check()
    site.decide("unban", "u1")
    site.decide("ban", "u2")
    site.decide("unalias", "catala")
    site.batch("hourly")
    site.batch("daily")
    site.check()
    assert sum(site.state.messages.values()) == len(site.events)
    assert sorted(site.table("decisions").select("action", "subject", "key", "target").rows()) == [
        ("alias", "t1", "t1", "fresh"),
        ("ban", "u2", None, None),
    ]


def test_a_block_hides_aliases_lookalikes_and_searches_until_it_is_lifted(site, no_years):
    at = now() - HOUR
    site.send([post(1, at, "bad", "b\u200bad", "fine"), post(2, at, kind="search", text="so bad")])
    site.batch()
    site.decide("block", "BAD")
    site.batch()
    assert set(site.table("hidden_keys")["key"]) == {"bad", "b\u200bad", "so bad"}
    site.decide("unblock", "bad")
    site.batch()
    assert site.table("hidden_keys").is_empty()


def test_upkeep_merges_each_days_files_and_changes_no_count(site, past):
    events, hour = past
    site.send(random_posts(3, 100, hour - 2 * DAY, hour))
    site.batch()
    files = len(site.delta("uses").file_uris())
    site.batch("upkeep")
    assert len(site.delta("uses").file_uris()) == site.table("uses")["day"].n_unique() < files
    catalog = DeltaCatalog(site.settings)
    assert maintenance.vacuum(catalog, job_state.load_job_state(catalog)) == 0
    assert maintenance.vacuum(catalog, job_state.load_job_state(catalog), hours=0) > 0
    site.send([*events[100:110], delete(events[120])])
    site.batch()
    site.check()


def test_hot_tags_are_split_so_that_no_task_grows_with_them(site, no_years, monkeypatch):
    """One tag has most uses, a third of them by one author, and another is hot only through its aliases."""
    shard_uses, largest = 200, [0]
    hour = floor(now(), HOUR)
    events = random_posts(5, 3_000, hour - 30 * HOUR, hour)
    for number, event in enumerate(events):
        event["hashtags"] = [("Hot", "hot", "HOT", "Hot")[number % 4], *event["hashtags"][: number % 2]]
        event["userId"] = f"u{number % 700}"
    flood = [post(f"f{n}", hour - 1 - n, "hot", userId="bot", region="IN/MH") for n in range(1_500)]
    renamed = [post(f"r{n}", hour - 1 - n, f"old{n % 12}", userId=f"u{n}") for n in range(540)]
    smear = [post(f"s{n}", hour - 1 - n, "smear", userId=f"troll{n % 3}") for n in range(300)]
    site.send([*events, *flood, *renamed, *smear, *map(delete, events[:30])])
    for number in range(12):
        site.decide("alias", f"old{number}", "New")
    site.decide("ban", "troll0")
    site.decide("ban", "troll1")
    site.change(report_zone="Asia/Kolkata")
    site.batch("hourly")
    whole = site.table("hourly_counts").sort("hour", "scope", "key")

    def watched(work):
        def watching(*args):
            largest[0] = max(
                largest[0], sum(args[-1][name].height for name in args[-1].keys() & {"uses", "splits"})
            )
            return work(*args)

        return watching

    with monkeypatch.context() as patch:
        patch.setattr(recount, "SHARD_USES", shard_uses)
        patch.setattr(recount, "_count", watched(recount._count))
        site.batch("hourly", (0, hour))
        site.batch("daily")
    site.check()
    assert 0 < largest[0] < 2.5 * shard_uses
    assert site.table("hourly_counts").sort("hour", "scope", "key").equals(whole)


def test_a_message_that_comes_over_and_over_fills_no_shard(site, monkeypatch):
    stuck, gone = (post(name, now() - HOUR, name) for name in ("stuck", "gone"))
    site.send([stuck, gone])
    site.send([stuck | {"hashtags": ["changed", "twice"]}, delete(gone), gone] * 100)
    sizes, gather = [], ingesting._gather
    monkeypatch.setattr(
        ingesting, "_gather", lambda *args: sizes.append(len(args[-1].get("posts", ()))) or gather(*args)
    )
    site.batch()
    site.check()
    assert [site.state.messages[name] for name in ("counted", "taken_back", "repeat", "delete")] == [
        1,
        1,
        200,
        100,
    ]
    assert max(sizes) < 100


def test_days_follow_the_zone_and_its_change(site, no_years):
    changes = instant("2023-03-26T01:00Z"), instant("2023-10-29T01:00Z"), instant("2023-09-30T15:30Z")
    for seed, change in enumerate(changes):
        site.send(random_posts(seed, 50, change - 30 * HOUR, change + 30 * HOUR))
    for zone in ("Asia/Kolkata", "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Marquesas"):
        site.change(report_zone=zone)
        site.send(
            [
                post(zone, instant("2023-03-25T18:31Z"), "edge"),
                post(zone * 2, instant("2023-03-25T18:29Z"), "edge"),
            ]
        )
        site.batch()
        site.check()


def test_the_live_error_is_recorded(site, no_years, monkeypatch):
    monkeypatch.setattr("batch_layer.publish.views.LIVE_WAIT_SECONDS", 0)
    at = now() - 2 * HOUR
    site.send([post(f"n{n}", at, "news", userId=f"u{n}") for n in range(9)])
    stream = Shards(site.settings.home / "elsewhere", site.store)
    stream.micro_batch(now(), [post(f"n{n}", at, "news") for n in range(10)])
    site.batch()
    assert site.state.live_error == pytest.approx(1 / 9) == site.table("runs")["live_error"][0]


def test_the_cutoff_moves_with_the_clock_and_never_past_the_archive(site, no_years, monkeypatch):
    site.send([post(1, now() - HOUR, "a")])
    site.batch()
    states, clock = [site.state], time.time_ns
    for hours in (1, 2):
        monkeypatch.setattr(time, "time_ns", lambda hours=hours: clock() + hours * HOUR * 10**6)
        site.batch()
        states.append(site.state)
    assert states[0].cutoff < states[1].cutoff < states[2].cutoff
    kept = [site.store.get(RECENT_HOURS, view_key(state.version, "global")) is not None for state in states]
    assert kept == [False, True, True]

    site.stop_archive()
    site.send([post(2, clock() // 10**6 - HOUR, "b")])
    monkeypatch.setattr(time, "time_ns", lambda: clock() + 5 * HOUR * 10**6)
    monkeypatch.setattr(end_offsets, "START_SECONDS", 0)
    with pytest.raises(Unavailable, match="1 messages that the archive lacks, and nothing is archiving"):
        site.batch()
    site.batch("rebuild")
    assert site.state.cutoff == states[2].cutoff

    monkeypatch.setattr(time, "time_ns", clock)
    site.archive_here()
    site.batch()
    assert site.state.cutoff == states[2].cutoff
    site.check()


def test_a_second_run_waits_for_the_lock(site, no_years):
    site.send([post(1, now() - HOUR, "a")])
    site.query.catch_up()
    said = queue.Queue()
    second = threading.Thread(
        target=run_batch, args=[site.settings], kwargs={"engine": HereEngine(), "say": said.put}
    )
    with run_lock(site.settings):
        second.start()
        assert said.get(timeout=60) == "Waiting for the batch run that is under way."
        assert job_state.load_job_state(DeltaCatalog(site.settings)).sequence == 0
    second.join(120)
    site.check()


def test_a_failed_check_leaves_the_views(site, no_years):
    at = floor(now(), HOUR) - HOUR
    site.send([post(n, at, "a") for n in range(3)])
    site.batch()
    good = site.state
    catalog = DeltaCatalog(site.settings)
    catalog.append(USES, catalog.read(USES, catalog.files(USES)).head(1))
    site.send([post(4, at, "a")])
    with pytest.raises(CheckFailed, match=r"5 uses in the hour .* should be 4"):
        site.batch()
    assert site.state == good
    site.batch("rebuild", from_archive=True)
    site.check()


def test_rebuild_needs_only_delta(site, no_years, make_settings):
    site.send(random_posts(4, 200, now() - 3 * DAY, now()))
    site.decide("ban", "u1")
    site.decide("block", "t2")
    site.batch()
    rules, messages = load_rules(site.store), site.state.messages
    site.stop_archive()

    site.change(cassandra_keyspace=make_settings().cassandra_keyspace, kafka_servers="")
    site.batch("rebuild")
    site.check()
    assert (load_rules(site.store), site.state.messages) == (rules, messages)
    assert site.store.get(BASELINE, view_key(site.state.baselines, "global"))

    shutil.rmtree(f"{site.settings.data}/daily_counts")
    site.batch("rebuild")
    site.check()
    assert site.state.messages == messages
