"""A home of release 0.2.0 opens whole with today's code, and goes on. conftest.py has the stages."""

import json

import polars as pl
import pytest
from pydantic import SecretStr

from tests.support.oracle import fold
from tests.upgrade.scene import (
    DAY,
    HOUR,
    SCOPES,
    YEAR_END,
    YEAR_START,
    counts,
    listed,
    public_counts,
    true_list,
)
from upswell.core.errors import Unavailable
from upswell.storage.cassandra.store import Store
from upswell.storage.kafka import ensure_topics

pytestmark = [pytest.mark.servers, pytest.mark.own_servers]
MIN_AUTHORS = 5
STAGES = "old", "api_only", "opened", "continued", "corrected"
# As the docs of 0.2.0 give them.
COLUMNS = {
    "messages": "topic log partition offset received key value",
    "starts": "noted topic log partition offset gap_start gap_end",
    "set_aside": "received topic log partition offset reason",
    "post_ids": "post time",
    "uses": "time post author tag has_author search region lang client spelling",
    "deleted": "time post",
    "hourly_counts": "hour scope key hashtag count authors slot_squares slot_authors slot_peak",
    "daily_counts": "day scope key hashtag count authors",
    "baselines": "cutoff scope key mean_1h spread_1h swing_1h posts_per_author curve",
    "runs": "finished version cutoff seconds live_error counted repeat",
}


def at(*stages):
    return pytest.mark.parametrize("seen", stages, indirect=True)


def within(new, old):
    """The parts of `new` that `old` has too, since an answer may gain fields."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {name: within(new[name], old[name]) for name in old if name in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [within(*pair) for pair in zip(new, old, strict=True)]
    return new


def figures(rows, name="hashtag"):
    return {fold(row[name]): (row["count"], row["authors"]) for row in rows}


@at(*STAGES)
def test_the_live_lists_are_exact(seen):
    for scope, answer in seen.lists:
        assert answer["trending"], scope
        assert listed(answer) == true_list(seen.events, answer, **scope), (answer["window"], scope)


@at(*STAGES)
def test_batch_views_and_baselines_are_in_use(seen):
    (answer,) = (answer for scope, answer in seen.lists if not scope and answer["window"] == "24h")
    assert answer["exactUntil"]
    assert answer["trending"][0]["expected"] > 0


@at(*STAGES)
def test_the_daily_report_is_exact(seen, scene):
    for scope, report in zip(SCOPES, seen.days, strict=True):
        assert figures(report["top"]) == public_counts(seen.events, scene.day, scene.day + DAY, **scope)
        assert report["top"] and report["complete"]


@at(*STAGES)
def test_the_year_in_review_is_exact(seen):
    for scope, report in zip(SCOPES, seen.years, strict=True):
        true, shown = public_counts(seen.events, YEAR_START, YEAR_END, **scope), figures(report["top"])
        # A year that is reviewed again leaves out the tags that too few people used.
        assert shown in (true, {tag: pair for tag, pair in true.items() if pair[1] >= MIN_AUTHORS})
        uses = sum(count for count, _ in counts(seen.events, YEAR_START, YEAR_END, **scope).values())
        assert report["uses"] == sum(report["days"]) == uses > 0


@at("api_only", "opened")
def test_the_year_in_review_keeps_every_section(seen, old):
    assert within(seen.years, old.years) == old.years


@at(*STAGES)
def test_decisions_keep_their_times_and_notes(seen, old):
    assert [len(rows) for rows in old.decisions.values()] == [1, 1, 1, 2]
    assert within(seen.decisions, old.decisions) == old.decisions


@at(*STAGES)
def test_verdicts_decide_what_trends(seen):
    assert [row["hashtag"] for row in seen.trends] == ["Approved"]


@at("opened", "corrected")
def test_the_tables_keep_their_documented_columns(seen, old):
    for name, columns in COLUMNS.items():
        before, after = (stage.tables[name].select(columns.split()) for stage in (old, seen))
        assert after.schema == before.schema, name
        assert len(after) > 0, name


@at("opened", "corrected")
@pytest.mark.parametrize("name", ["messages", "starts", "set_aside", "uses", "deleted", "runs"])
def test_no_row_is_lost_or_doubled(seen, old, name):
    before, after = (stage.tables[name].select(COLUMNS[name].split()) for stage in (old, seen))
    kept = after.join(before, before.columns, "semi", nulls_equal=True)
    assert kept.sort(pl.all()).equals(before.sort(pl.all()))


@at("old", "opened", "corrected")
def test_the_tables_of_counts_are_exact(seen, scene):
    daily, hourly = (seen.tables[name].filter(scope="global") for name in ("daily_counts", "hourly_counts"))
    for start in (YEAR_START, scene.day):
        day = daily.filter(pl.col("day").dt.epoch("ms") == start)
        assert len(day) == day["key"].n_unique() > 0
        assert figures(day.to_dicts(), "key") == counts(seen.events, start, start + DAY)
        for hour in range(start, start + DAY, HOUR):
            rows = hourly.filter(pl.col("hour").dt.epoch("ms") == hour).to_dicts()
            assert figures(rows, "key") == counts(seen.events, hour, hour + HOUR)


def test_the_archive_has_every_message_once(corrected):
    values = corrected.tables["messages"].filter(topic="hashtag-events")["value"]
    sent = [b"no event", *(json.dumps(event).encode() for event in corrected.events)]
    assert sorted(values) == sorted(sent)


def test_the_tokens_are_the_same(old, opened):
    assert (
        tuple(opened.platform.run("token", name).stdout.strip() for name in ("ingest", "admin")) == old.tokens
    )


def test_a_command_lists_the_decisions(opened):
    rows = json.loads(opened.platform.run("moderate", "list", "verdicts", "--json").stdout)
    assert [(row["action"], fold(row["subject"])) for row in rows] == [
        ("reject", "rejected"),
        ("approve", "approved"),
    ]


def test_nothing_is_reported_as_wrong_or_lost(corrected):
    status = corrected.platform.status()
    assert (status["problems"], status["gaps"]) == ([], [])
    assert {service["restarts"] for service in status["services"].values()} == {0}
    assert not any(answer["stale"] for _, answer in corrected.lists)


def test_the_servers_now_need_their_generated_passwords(opened):
    settings = opened.platform.settings
    with pytest.raises(Unavailable, match="credentials"):
        Store(settings.model_copy(update={"cassandra_password": SecretStr("cassandra")}))
    with pytest.raises(Unavailable):
        ensure_topics(settings.model_copy(update={"kafka_protocol": "PLAINTEXT"}), timeout=1)
