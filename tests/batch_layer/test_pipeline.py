"""Batch runs on real Kafka, Delta and Cassandra, against the oracle."""

import gzip
import itertools
import re
import shutil
import threading
import time
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pytest

from batch_layer import maintenance
from batch_layer.aggregate import recount
from batch_layer.archive import end_offsets
from batch_layer.checks import CheckFailed
from batch_layer.ingest import messages as ingesting
from batch_layer.publish import recent_hours
from batch_layer.runtime import job_state
from batch_layer.tables import USES
from tests.batch_layer.harness import delete, now, post, random_posts
from tests.support import oracle
from upswell.core.errors import Unavailable
from upswell.core.events.tags import tag_hash
from upswell.core.hashing import hash_text
from upswell.core.scoring import history
from upswell.core.scoring.baselines import REFRESH, make_baseline
from upswell.core.views import Heartbeat, LiveSeries
from upswell.core.windows import DAY, HOUR, MINUTE, floor
from upswell.storage.cassandra.baselines import BASELINE, load_known_authors
from upswell.storage.cassandra.reports import daily_report
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import HEARTBEAT, LIVE_SERIES, RECENT_HOURS, view_key
from upswell.storage.decisions import load_rules
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.locks import run_lock

TABLES = "hourly_counts", "daily_counts", "uses", "post_ids", "deleted", "set_aside", "runs"


def instant(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


def test_spark_counts_exactly_and_accounts_for_every_message(site, monkeypatch, capsys):
    assert "nothing to publish" in site.batch(on_spark=True)
    assert site.state is None

    began = now()
    events = random_posts(1, 600, began - 4 * DAY, began)
    events[-1] = today = post("today", began, "news")
    tagged = [event for event in events if event["hashtags"] and "kind" not in event]
    site.send([delete(event) for event in tagged[:5]])
    site.send(events)
    site.send(
        [event | {"hashtags": ["changed"]} for event in events[:40]]
        + [delete(event) for event in tagged[5:8]]
    )
    site.sender.send([b"\xff not JSON", b"{}", None, b'{"postId": "a", "timestamp": "0001-01-01T00:00:00Z"}'])
    site.batch(on_spark=True)
    site.check()
    searches = sum(event.get("kind") == "search" for event in events)
    assert site.state.messages == {
        "counted": len(tagged) - 8,
        "taken_back": 8,
        "delete": 8,
        "repeat": 40,
        "search": searches,
        "without_tags": 600 - len(tagged) - searches,
        "set_aside": 4,
    }
    assert floor(began, HOUR) <= site.state.cutoff <= now()
    assert {"postId: required", "timestamp: before 1970"} <= set(site.table("set_aside")["reason"])
    assert site.table("messages").height == 652
    site_today = datetime.fromtimestamp(oracle.time_of(today) / 1000, UTC).date()
    assert not daily_report(site.store, site_today, "global").complete or now() // DAY > began // DAY
    assert daily_report(
        site.store, datetime.fromtimestamp(began / 1000 - 2 * 86400, UTC).date(), "global"
    ).complete

    # The baseline is what the core makes of the same uses.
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

    before = site.state, [site.delta(name).version() for name in TABLES]
    site.batch(on_spark=True)
    if site.state.cutoff == cutoff:
        assert (site.state, [site.delta(name).version() for name in TABLES]) == before

    monkeypatch.setenv("DATA", site.settings.data)
    manual = (Path(__file__).parents[2] / "docs" / "batch.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.S)), {})
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("authors", "region:us-east", "postId: required"))

    # Spark's own Delta reader agrees with `deltalake`.
    daily = site.spark.read.format("delta").load(f"{site.settings.data}/daily_counts")
    assert daily.where("day > '2000-01-01'").count() == site.table("daily_counts").height


def test_later_messages_and_decisions_correct_the_past(site, monkeypatch):
    monkeypatch.setattr(recount, "SHARD_USES", 100)
    hour = floor(now(), HOUR)
    events = random_posts(2, 500, hour - 5 * DAY, hour)
    ancient = [
        post("old", instant("1970-01-01T00:00:01Z"), "epoch"),
        post("lone", instant("2011-03-04T05:06Z"), "x"),
    ]
    site.send([*events, *ancient, delete(post("unseen", 0))])
    site.batch()
    site.check()

    late = post("late", hour - 3 * DAY, "Late", "news")
    site.send([late])
    assert "Counted 1 hour and 1 day" in site.batch()
    site.send([event | {"timestamp": late["timestamp"], "hashtags": ["moved"]} for event in events[:50]])
    site.send([*map(delete, events[40:90]), delete(ancient[1]), post("unseen", hour - HOUR, "gone")])
    site.batch()
    site.check()
    assert daily_report(site.store, date(2011, 3, 4), "global") is None

    site.decide("ban", "u1")
    site.decide("alias", "catala", "Català")
    site.decide("alias", "t1", "Fresh")
    site.batch()
    site.check()
    site.send(random_posts(3, 100, hour - 2 * DAY, hour) + [delete(event) for event in events[40:45]])
    site.decide("unban", "u1")
    site.decide("ban", "u2")
    site.decide("unalias", "catala")
    site.batch("hourly")
    site.batch("daily")
    site.check()
    assert sum(site.state.messages.values()) == len(site.events)

    cutoff = site.state.cutoff
    said = site.batch(None, (instant("1970-01-01T00:00Z"), instant("1970-01-02T00:00Z")))
    assert "Counted 1 hour and 1 day" in said
    assert site.state.cutoff >= cutoff

    files = len(site.delta("uses").file_uris())
    site.batch("upkeep")
    assert len(site.delta("uses").file_uris()) == 1 < files
    assert maintenance.vacuum(DeltaCatalog(site.settings)) == 0
    site.stop_archive()  # a file that it has yet to commit is older than zero hours
    assert maintenance.vacuum(DeltaCatalog(site.settings), hours=0) >= files
    site.start_archive()
    site.send([*events[100:110], delete(events[120])])
    site.batch()
    site.check()


def test_hot_tags_are_split_so_that_no_task_grows_with_them(site, monkeypatch):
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
                largest[0], sum(args[-1][name].height for name in args[-1].keys() & {"uses", "pieces"})
            )
            return work(*args)

        return watching

    with monkeypatch.context() as patch:
        for module, work in ((recount, "_count"), (recent_hours, "_by_tag")):
            patch.setattr(module, "SHARD_USES", shard_uses)
            patch.setattr(module, work, watched(getattr(module, work)))
        site.batch("hourly", (0, hour))
        site.batch("daily")
    site.check()
    assert 0 < largest[0] < 2.5 * shard_uses
    assert site.table("hourly_counts").sort("hour", "scope", "key").equals(whole)
    assert site.state.taken_back_posts == {tag_hash("smear"): 200}

    for module in (recount, recent_hours):
        monkeypatch.setattr(module, "SHARD_USES", 2_000)
    site.batch("hourly", (0, hour), on_spark=True)
    site.check()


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


def test_days_follow_the_zone_and_its_change(site):
    changes = instant("2023-03-26T01:00Z"), instant("2023-10-29T01:00Z"), instant("2023-09-30T15:30Z")
    for seed, change in enumerate(changes):
        site.send(random_posts(seed, 150, change - 30 * HOUR, change + 30 * HOUR))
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


def test_a_banned_campaign_leaves_the_live_lists_and_the_live_error_is_recorded(site, monkeypatch):
    monkeypatch.setattr("batch_layer.publish.views.LIVE_WAIT_SECONDS", 0)
    at = now() - 2 * HOUR
    smear = [post(n, at + n, "smear", userId=f"bot{n % 2}") for n in range(100)]
    junk = [post(f"j{n}", at + n, "junk") for n in range(10)]
    news = [post(f"n{n}", at, "news", userId=f"u{n}") for n in range(10)]
    site.send(smear + junk + news)
    site.send([*map(delete, junk), delete(news[0])])
    site.decide("ban", "bot0")
    site.decide("ban", "bot1")
    beat = Heartbeat("g", 1, now(), now(), None, [], 0, 0, 0, 0, 0, 0.0, 1, [], 0)
    hours = pl.Series(
        [
            10 if hour == floor(at, HOUR) else 0
            for hour in range(floor(beat.computed_at, HOUR) - DAY, beat.computed_at + 1, HOUR)
        ]
    ).to_numpy()[None]
    tags = pl.Series([tag_hash("news")], dtype=pl.UInt64).to_numpy()
    site.store.put(HEARTBEAT, beat)
    site.store.put(LIVE_SERIES, LiveSeries(beat.computed_at, tags, hours, hours), view_key("g", "global"))
    site.batch()
    site.check()
    assert site.state.taken_back == {tag_hash("smear"): at + 99, tag_hash("junk"): at + 9}
    assert site.state.taken_back_posts == {tag_hash("smear"): 100, tag_hash("junk"): 10}
    assert site.state.live_error == pytest.approx(1 / 9) == site.table("runs")["live_error"][0]

    # What a banned author sends later never reached the live counts, so it can't push a tag off them.
    monkeypatch.setattr("batch_layer.publish.recent_hours.BAN_DELAY", -MINUTE)
    site.send([post(f"again{n}", now() - 10, "news", userId="bot0") for n in range(50)])
    site.batch()
    assert tag_hash("news") not in site.state.taken_back


def test_the_cutoff_moves_with_the_clock_and_never_past_the_archive(site, monkeypatch):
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
    monkeypatch.setattr(end_offsets, "START_SECONDS", 1)
    with pytest.raises(Unavailable, match="1 messages that the archive lacks, and nothing is archiving"):
        site.batch()
    site.batch("rebuild")
    assert site.state.cutoff == states[2].cutoff

    monkeypatch.setattr(time, "time_ns", clock)
    site.start_archive()
    site.batch()
    assert site.state.cutoff == states[2].cutoff
    site.check()


class Crash(BaseException):
    pass


def test_a_crash_at_any_write_changes_nothing(site, monkeypatch, tmp_path):
    monkeypatch.setattr("batch_layer.pipeline.publish_years", lambda *_: None)
    monkeypatch.setattr("batch_layer.runtime.engine.FEW_ROWS", 1_000)
    hour = floor(now(), HOUR)
    simple = [post(n, hour - 1 - n * 2 * HOUR, f"t{n % 3}", "all", userId=f"u{n % 4}") for n in range(20)]
    site.send(simple)
    site.batch()
    site.send([post("new", hour - DAY, "t1"), simple[0], delete(simple[1])])
    site.sender.send([b"junk"])
    site.decide("ban", "u2")
    end_offsets.wait_for_archive(site.settings, end_offsets.EndOffsets.now(site.settings), print)
    site.stop_archive()
    data = Path(site.settings.data)
    shutil.copytree(data, tmp_path / "before")

    left = [0]

    def fragile(write):
        def crashing(*args, **options):
            left[0] -= 1
            if left[0] == 0:
                raise Crash
            return write(*args, **options)

        return crashing

    for owner, name in ((DeltaCatalog, "commit"), (Store, "put_many"), (job_state, "save_ledger")):
        monkeypatch.setattr(owner, name, fragile(getattr(owner, name)))
    for point in itertools.count(1):
        shutil.rmtree(data)
        shutil.copytree(tmp_path / "before", data)
        left[0] = point
        try:
            site.batch()
        except Crash:
            assert site.recent_hours() is not None
        else:
            break
        site.batch()
        site.check()
        assert sum(site.state.messages.values()) == 24
        assert site.table("set_aside").height == 1
    assert point > 15


def test_a_second_run_waits_and_a_failed_check_leaves_the_views(site):
    at = floor(now(), HOUR) - HOUR
    site.send([post(n, at, "a") for n in range(3)])
    with run_lock(site.settings):
        second = threading.Thread(target=site.batch)
        second.start()
        second.join(1)
        assert second.is_alive() and site.state is None
    second.join(120)
    good = site.state
    site.check()

    catalog = DeltaCatalog(site.settings)
    catalog.append(USES, catalog.read(USES, catalog.files(USES)).head(1))
    site.send([post(4, at, "a")])
    with pytest.raises(CheckFailed, match=r"5 uses in the hour .* should be 4"):
        site.batch()
    assert site.state == good
    site.batch("rebuild", from_archive=True)
    site.check()


def test_rebuild_needs_only_delta(site, make_settings):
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


def test_the_congress_posts_give_the_known_answers(site, corpus, monkeypatch):
    monkeypatch.setattr("batch_layer.runtime.engine.FEW_ROWS", 50_000)
    site.sender.send(
        gzip.decompress((corpus / "posts/congress-2019-2020.jsonl.gz").read_bytes()).splitlines()
    )
    site.batch("daily", on_spark=True)
    known = {
        "2020-06-19": ("juneteenth", 216, 195),
        "2020-09-11": ("neverforget", 238, 217),
        "2020-11-11": ("veteransday", 256, 211),
    }
    for day, leader in known.items():
        [(hashtag, count, authors)] = daily_report(site.store, day, "global").top(1)
        assert (hashtag.lower(), count, authors) == leader
    assert len(site.delta("daily_counts").file_uris()) < 10
