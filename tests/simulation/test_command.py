import gzip
import json
import time

import pytest
from click.testing import CliRunner

from upswell.cli.simulate import simulate
from upswell.core.errors import UpswellError
from upswell.core.windows import MINUTE
from upswell.simulation.flow import flow
from upswell.simulation.traffic import Simulation, messages
from upswell.storage.kafka import watermarks

STRETCH = ["--from", "2026-03-01T10:00", "--to", "2026-03-01T12:00:00Z", "--rate", "0.1"]


def run(*arguments):
    return CliRunner().invoke(simulate, [str(argument) for argument in arguments], catch_exceptions=False)


def test_a_file_holds_what_a_pipe_gets_and_what_was_planted(tmp_path):
    run(*STRETCH, "-o", tmp_path / "posts.jsonl.gz", "--planted", tmp_path / "planted.jsonl")
    lines = gzip.decompress((tmp_path / "posts.jsonl.gz").read_bytes())
    assert lines == run(*STRETCH).stdout_bytes != run(*STRETCH, "--seed", 1).stdout_bytes
    planted = [json.loads(line) for line in (tmp_path / "planted.jsonl").read_bytes().splitlines()]
    assert {plant["kind"] for plant in planted} >= {"story", "bots", "evergreen", "weekly", "daily"}
    assert planted[-2]["hashtag"] and planted[-2]["hashtag"].encode() in lines


def test_live_traffic_continues_the_history_and_keeps_to_the_clock():
    simulation, now = Simulation(rate=200), time.time_ns() // 1_000_000
    start, end = now - MINUTE // 10, now + 600
    sent = [value for values in flow(simulation, start, end) for value in values]
    assert time.time() * 1000 >= end
    assert sent == [value for posts in simulation.posts(start, end) for value in messages(posts)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--history soon", "not a length of time"),
        ("--from 1/3/2026", "not a time"),
        ("--rate nan", "not a number from"),
        ("--from 2026-03-02 --to 2026-03-01", "start must be before the end"),
        ("--history 9999w", "years 2001"),
        ("--kafka -o posts.jsonl", "not both"),
        ("--kafka --to 2190-01-01", "in the future"),
        ("--live --to 2026-03-01", "give --for"),
    ],
)
def test_wrong_usage_names_the_cause(arguments, cause):
    result = run(*arguments.split())
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(UpswellError, match=r"absent.*No such file"):
        run(*STRETCH, "-o", tmp_path / "absent" / "posts.jsonl")


@pytest.mark.servers
def test_kafka_gets_every_message(settings, monkeypatch):
    monkeypatch.setattr("upswell.settings.load_settings", lambda: settings)
    run(*STRETCH, "--kafka")
    held = sum(high for _, high in watermarks(settings, settings.kafka_topic).values())
    assert held == len(run(*STRETCH).stdout_bytes.splitlines()) > 500
