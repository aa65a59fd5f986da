import ast
import json
import os
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.batch_layer.harness import Installation, post
from tests.support.services.commands import commands
from upswell.core.windows import HOUR
from upswell.local.services.airflow import DAGS, airflow_password, airflow_services, prepare_airflow
from upswell.storage.cassandra.reports import daily_report

ZONE = "America/New_York"  # whose 10 March 2024 had 23 hours
PORT = 1  # no server is started


@pytest.fixture(scope="module")
def installed(make_settings):
    settings = make_settings(report_zone=ZONE)
    program, env = prepare_airflow(settings, PORT)
    env = commands(settings).env | env

    def run(name, *arguments, code=0, **changes):
        command = [Path(program).with_name(name), *arguments]
        done = subprocess.run(command, env=env | changes, capture_output=True, text=True, timeout=1500)
        assert done.returncode == code, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    return settings, run


def describe(run, **changes):
    return json.loads(
        run("python", Path(__file__).with_name("describe.py"), DAGS, **changes).splitlines()[-1]
    )


@pytest.fixture(scope="module")
def dags(installed):
    return describe(installed[1], AIRFLOW__UPSWELL__COMMAND="'/my tools/upswell'")


def test_dags_import_nothing_of_the_product():
    trees = [ast.parse(file.read_text()) for file in DAGS.glob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name.partition(".")[0] for name in names} == {
        "airflow",
        "datetime",
        "json",
        "shlex",
        "upswell_launch",
    }


def test_every_dag_has_retries_a_timeout_and_a_runbook_and_runs_one_at_a_time(dags):
    assert dags.keys() == {"hourly", "daily", "baselines", "upkeep", "year"}
    for name, dag in dags.items():
        for task, options in dag["tasks"].items():
            assert options["retries"] >= 2 or task == "check", name
            assert options["dated"].endswith(f"--timeout {options['timeout']:.0f}"), name
            assert options["pool"] == "upswell" or task == "wait_for_archive", name
        assert "If it fails" in dag["runbook"], name
        assert (dag["catchup"], dag["active_runs"]) == (False, 1), name


def test_intervals_are_whole_hours_days_and_years_of_the_reporting_zone(dags):
    hours = {name: dag["hours"] for name, dag in dags.items()}
    assert hours == {"hourly": 1, "daily": 23, "baselines": 24, "upkeep": 24, "year": 365 * 24}
    count, command = (
        dags["daily"]["tasks"]["ingest_and_count"],
        "'/my tools/upswell' batch daily --stage count",
    )
    assert count["dated"].startswith(
        f"{command} --from 2024-03-10T05:00:00+00:00 --to 2024-03-11T04:00:00+00:00 "
    )
    assert count["undated"].startswith(f"{command} --timeout")


def test_each_graph_shows_the_pipeline(dags):
    order = "wait_for_archive", "ingest_and_count", "check", "publish"
    for name in dags.keys() - {"upkeep"}:
        assert [dags[name]["tasks"][task]["after"] for task in order] == [
            [],
            *([task] for task in order[:-1]),
        ]


def test_assets_link_each_dag_to_the_one_that_feeds_it(dags):
    feeder = {asset: name for name, dag in dags.items() for asset in dag["feeds"]}
    links = {name: feeder[dag["after"]] for name, dag in dags.items() if dag["after"]}
    assert links == {"daily": "hourly", "baselines": "hourly", "year": "daily"}


def test_a_cluster_id_turns_each_task_into_an_emr_step_that_is_waited_for_and_cancelled(installed, dags):
    options = {"AIRFLOW__UPSWELL__EMR_CLUSTER": "j-1", "AIRFLOW__UPSWELL__COMMAND": "'/my tools/upswell'"}
    for name, dag in describe(installed[1], **options).items():
        for task, step in dag["tasks"].items():
            assert step["dated"] == dags[name]["tasks"][task]["dated"]
            assert step["emr"] == ["j-1", step["timeout"], ["own"]]


def test_the_local_airflow_has_a_private_login_and_ignores_a_users_own_airflow(installed, monkeypatch):
    settings, _ = installed
    monkeypatch.setenv("AIRFLOW__API__HOST", "0.0.0.0")
    password = airflow_password(settings.home)
    assert len(password) >= 20 and airflow_password(settings.home) == password
    assert (settings.home / "airflow").stat().st_mode & 0o077 == 0
    for service in airflow_services(settings, PORT):
        assert (os.environ | service.env)["AIRFLOW__API__HOST"] == "127.0.0.1"
        assert password not in repr(service)


def recorded(settings, query):
    with closing(sqlite3.connect(settings.home / "airflow" / "airflow.db")) as database:
        return database.execute(query).fetchall()


def states(settings, dag):
    return dict(
        recorded(settings, f"SELECT task_id, state FROM task_instance WHERE dag_id = 'upswell_{dag}'")
    )


def test_airflow_runs_a_step_and_its_asset_carries_the_table(installed, dags):
    settings, run = installed
    noon = int(datetime(2024, 3, 10, 12, tzinfo=UTC).timestamp() * 1000)
    with closing(Installation(settings)) as site:
        site.send([post(n, noon + n * HOUR, "Spring", userId=f"u{n % 3}") for n in range(20)])
        site.archive_here()
        site.query.catch_up()
        run("airflow", "dags", "test", "upswell_daily", "2024-03-11T12:00:00")
        assert daily_report(site.store, "2024-03-10", "global").top(1) == [("Spring", 16, 3)]
    assert set(states(settings, "daily").values()) == {"success"}
    [(uri, extra)] = recorded(
        settings, "SELECT uri, asset_event.extra FROM asset_event JOIN asset ON asset.id = asset_id"
    )
    assert (uri, json.loads(extra)["rows"]) == (f"file://{settings.data}/daily_counts", 2)
    assert recorded(settings, "SELECT slots FROM slot_pool WHERE pool = 'upswell'") == [(1,)]


def test_a_failed_check_is_the_red_task_and_calls_the_alert_hook(installed, tmp_path):
    settings, run = installed
    (tmp_path / "hooks.py").write_text(
        f"def alert(context): open({str(tmp_path / 'alert')!r}, 'w').write(context['ti'].task_id)"
    )
    options = {
        "AIRFLOW__UPSWELL__COMMAND": "sh -c 'test $4 != check' -",
        "AIRFLOW__UPSWELL__ON_FAILURE": "hooks.alert",
    }
    run("airflow", "dags", "test", "upswell_hourly", code=1, PYTHONPATH=str(tmp_path), **options)
    found = states(settings, "hourly")
    assert (found["ingest_and_count"], found["check"], found["publish"]) == (
        "success",
        "failed",
        "upstream_failed",
    )
    assert (tmp_path / "alert").read_text() == "check"


def test_an_unchanged_table_fires_no_asset(installed):
    settings, run = installed
    unchanged = """sh -c 'echo "{\\"changed\\": false}"'"""
    run("airflow", "dags", "test", "upswell_baselines", AIRFLOW__UPSWELL__COMMAND=unchanged)
    assert states(settings, "baselines")["publish"] == "skipped"
    assert not recorded(settings, "SELECT 1 FROM asset_event WHERE source_dag_id = 'upswell_baselines'")
