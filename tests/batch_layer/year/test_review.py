import csv
import gzip
import json
import random
from contextlib import closing
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from batch_layer.pipeline import locked_run
from batch_layer.runtime.engine import Engine
from batch_layer.year import lists, people
from batch_layer.year.job import publish_years
from tests.batch_layer.harness import Installation
from tests.support.services.commands import commands
from tests.support.year_oracle import YearOracle
from upswell.core.events.tags import tag_hash
from upswell.core.moderation.decisions import asked
from upswell.core.scoring.curves import DRIFT
from upswell.storage.cassandra.reports import daily_report
from upswell.storage.cassandra.years import report_years, year_report
from upswell.storage.decisions import decide, load_rules

ZONE = "Australia/Adelaide"  # half an hour off, with daylight saving
REGIONS = ["IN/KA/Bengaluru", "IN/KA", "IN/MH", "us-east", None]
BLOCKED = [f"spam{number}" for number in range(150)]  # more than any list keeps spare


def same_figures(report, expected):
    """The oracle names a faller that the year never used by its key."""
    for faller in report["fallers"]:
        if not faller["count"]:
            faller["hashtag"] = faller["hashtag"].casefold()
    assert report.keys() == expected.keys()
    for section, figures in expected.items():
        assert report[section] == figures, section


def test_congress_2020_matches_duckdb_in_every_figure(spark, settings, corpus, tmp_path):
    posts = corpus / "posts" / "congress-2019-2020.jsonl.gz"
    with closing(Installation(settings)) as site:
        site.sender.send(gzip.decompress(posts.read_bytes()).splitlines())
        site.archive_here()
        site.batch("year", years=[2020], on_spark=spark)
        known = {
            "2020-06-19": ("juneteenth", 216, 195),
            "2020-09-11": ("neverforget", 238, 217),
            "2020-11-11": ("veteransday", 256, 211),
        }
        for day, leader in known.items():
            [(hashtag, count, authors)] = daily_report(site.store, day, "global").top(1)
            assert (hashtag.lower(), count, authors) == leader
    commands(settings).run("report", 2020, "-o", tmp_path / "2020.json")

    report = json.loads((tmp_path / "2020.json").read_text())
    same_figures(report, YearOracle(posts).report(2020, DRIFT))
    assert (report["top"][0]["count"], report["top"][0]["authors"]) == (14_716, 364)
    assert all(report[section] for section in ("moments", "newcomers", "risers", "fallers", "streaks"))


def made_up_posts():
    """From November 2023 to 1 March 2024."""
    rng, start, posts = random.Random(7), datetime(2023, 11, 1, tzinfo=UTC), []

    def post(day, tags, **more):
        when = start + timedelta(days=day, seconds=rng.randrange(86_400))
        posts.append(
            {
                "postId": f"p{len(posts)}",
                "userId": f"u{rng.randrange(900)}",
                "timestamp": when.isoformat(),
                "hashtags": tags,
                "region": rng.choice(REGIONS),
                "lang": rng.choice(["en", "en", "hi", None]),
            }
            | more
        )

    for day in range(121):
        for _ in range(80):
            post(
                day, [rng.choice(["giant", "Giant", "Giant"]), f"t{int(rng.paretovariate(0.6)) + day // 30}"]
            )
        for _ in range(60 * (day % 7 == 5)):
            post(day, ["monday"])
        for _ in range(5):
            post(day, [rng.choice(["Fußball", "FUSSBALL", "שלום"]) if day > 70 else "Fading"])
    for _ in range(40):
        post(90, ["quake"], timestamp="2024-01-30T03:00:00Z")
    # The last second of one year in the zone, and the first of the next.
    post(0, ["edge"], timestamp="2023-12-31T13:29:59Z")
    post(0, ["edge"], timestamp="2023-12-31T13:30:00Z")
    return posts


@pytest.fixture(scope="module")
def small_site(make_settings, tmp_path_factory):
    """A plain run, spread over many shards, with repeats, searches, deletes and a ban to leave out."""
    settings, posts = make_settings(report_zone=ZONE), made_up_posts()
    when = {"timestamp": "2024-02-10T10:00:00Z"}
    smears = [
        {
            "postId": f"s{n}",
            "userId": f"troll{n % 10}" if n % 2 else f"x{n}",
            "hashtags": ["smear"],
            "region": "gone",
            **when,
        }
        for n in range(400)
    ]
    deletes = [{"postId": smear["postId"], "kind": "delete"} for smear in smears[::2]]
    searches = [{"postId": f"q{n}", "kind": "search", "text": "giant", **when} for n in range(50)]
    spam = [
        {
            "postId": f"b{n}",
            "hashtags": BLOCKED[n % 6 :: 6],
            "lang": "fr",
            "timestamp": "2021-06-01T10:00:00Z",
        }
        for n in range(60)
    ]
    honest = [{**spam[0], "postId": f"h{n}", "hashtags": [f"honest{n % 30}"]} for n in range(150)]
    flood = [{**spam[0], "postId": f"f{n}", "hashtags": ["flood"], "userId": f"f{n % 3}"} for n in range(450)]
    with closing(Installation(settings)) as site:
        store = site.store
        decide(settings, store, site.sender, [asked("block", tag) for tag in BLOCKED])
        site.send([*posts, *posts[:500], *smears, *deletes, *searches, *spam, *honest, *flood])
        site.archive_here()
        site.batch()
        before_ban = year_report(store, 2024, "region:gone", ())
        for number in range(1, 10, 2):
            site.decide("ban", f"troll{number}")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(lists, "SHARD_ROWS", 6_000)
            patch.setattr(people, "SHARD_ROWS", 15_000)
            site.batch()
        site.stop_archive()

        file = tmp_path_factory.mktemp("posts") / "posts.jsonl"
        file.write_text("".join(json.dumps(post) + "\n" for post in posts))
        yield settings, store, YearOracle(file, ZONE), before_ban


@pytest.mark.parametrize(
    ("year", "region"), [(2024, "global"), (2024, "in"), (2024, "in/ka/bengaluru"), (2023, "global")]
)
def test_a_plain_batch_run_publishes_exact_reports(small_site, year, region):
    _, store, oracle, _ = small_site
    report = year_report(store, year, region if region == "global" else f"region:{region}", (), k=100)
    same_figures(json.loads(msgspec.json.encode(report)), oracle.report(year, DRIFT, region, k=100))
    assert report.partial


def test_moments_are_surprises_and_not_giants_or_habits(small_site):
    report = year_report(small_site[1], 2024, "global", ())
    moments = [moment.hashtag for moment in report.moments]
    assert (moments[0], str(report.moments[0].date)) == ("quake", "2024-01-30")
    assert report.top[0].hashtag == "Giant"
    assert not {"Giant", "monday"} & set(moments)


def test_a_ban_takes_away_a_report_that_rested_on_it(small_site):
    _, store, _, before_ban = small_site
    assert (before_ban.top[0].hashtag, before_ban.top[0].count) == ("smear", 200)
    assert year_report(store, 2024, "region:gone", ()) is None


def test_lists_fill_past_blocks_and_floods_and_a_lifted_block_shows_at_once(small_site):
    store = small_site[1]
    blocked = load_rules(store).blocked
    report = year_report(store, 2021, "global", blocked)
    for entries, length in ((report.top, 25), (report.months[0].top, 5), (report.languages[0].top, 5)):
        assert [entry.hashtag[:6] for entry in entries] == ["honest"] * length
    assert year_report(store, 2021, "global", blocked - {tag_hash("spam99")}).top[0].hashtag == "spam99"


def test_a_year_that_is_current_costs_no_spark_job(small_site):
    settings, store, *_ = small_site
    assert report_years(store) == [2021, 2023, 2024]
    with locked_run(settings, Engine(pytest.fail)) as run:
        assert publish_years(run) == []


def test_the_command_writes_each_format(small_site, tmp_path):
    settings, _, oracle, _ = small_site
    page, table = tmp_path / "in.HTML", tmp_path / "in.csv"
    done = commands(settings).run("report", 2024, "--region", "IN", "-o", page, "-o", table)

    leader = oracle.report(2024, DRIFT, "in")["top"][0]
    assert "part year" in done.stderr
    assert f"led with {leader['count']:,} posts" in page.read_text()
    _, first, *_ = csv.DictReader(table.read_text("utf-8-sig").splitlines())
    assert (first["hashtag"], first["authors"]) == ("#Giant", str(leader["authors"]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([2022], "2022 has no posts with hashtags. There are reports of 2021, 2023, 2024."),
        ([2024, "--region", "Mars"], "2024 has no posts with hashtags for Mars."),
    ],
)
def test_the_command_says_what_is_missing(small_site, tmp_path, arguments, message):
    done = commands(small_site[0]).run("report", *arguments, "-o", tmp_path / "none.html", check=False)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, f"Error: {message}")
    assert not list(tmp_path.iterdir())
