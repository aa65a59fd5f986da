import ast
import json
import os
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest

from tests.batch_layer.harness import Installation, now, post
from tests.support.commands import commands
from upswell.core.windows import HOUR
from upswell.local.services.airflow import DAGS, airflow_password, airflow_services, prepare_airflow
from upswell.storage.cassandra.reports import daily_report
from upswell.storage.cassandra.years import year_report

ZONE = "America/New_York"  # whose 10 March 2024 had 23 hours
PORT = 1  # no server is started


@pytest.fixture(scope="module")
def installed(make_settings):
    settings = make_settings(report_zone=ZONE)
    program, env = prepare_airflow(settings, PORT)
    env = commands(settings).env | env

    def run(name, *arguments, **changes):
        command = [Path(program).with_name(name), *arguments]
        done = subprocess.run(command, env=env | changes, capture_output=True, text=True, timeout=1500)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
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
    assert {name.partition(".")[0] for name in names} == {"airflow", "datetime", "shlex", "upswell_launch"}


def test_every_dag_has_retries_a_timeout_and_a_runbook_and_runs_one_at_a_time(dags):
    assert dags.keys() == {"hourly", "daily", "baselines", "upkeep", "year"}
    for name, dag in dags.items():
        assert dag["retries"] >= 2 and dag["timeout"] > 0, name
        assert "If it fails" in dag["runbook"], name
        assert (dag["catchup"], dag["active_runs"]) == (False, 1), name


def test_intervals_are_whole_hours_days_and_years_of_the_reporting_zone(dags):
    hours = {name: dag["hours"] for name, dag in dags.items()}
    assert hours == {"hourly": 1, "daily": 23, "baselines": 24, "upkeep": 24, "year": 365 * 24}
    assert dags["daily"]["dated"] == (
        "'/my tools/upswell' batch daily --from 2024-03-10T05:00:00+00:00 --to 2024-03-11T04:00:00+00:00"
    )
    assert dags["daily"]["undated"] == "'/my tools/upswell' batch daily"


def test_assets_link_each_dag_to_the_one_that_feeds_it(dags):
    feeder = {asset: name for name, dag in dags.items() for asset in dag["feeds"]}
    links = {name: feeder[dag["after"]] for name, dag in dags.items() if dag["after"]}
    assert links == {"daily": "hourly", "baselines": "hourly", "year": "daily"}


def test_a_cluster_id_turns_each_task_into_an_emr_step_that_is_waited_for(installed, dags):
    options = {"AIRFLOW__UPSWELL__EMR_CLUSTER": "j-1", "AIRFLOW__UPSWELL__COMMAND": "'/my tools/upswell'"}
    for name, dag in describe(installed[1], **options).items():
        (step,) = dag["dated"]
        assert step["HadoopJarStep"]["Args"] == ["bash", "-c", dags[name]["dated"]]
        assert dag["emr"] == ["j-1", dag["timeout"]]


def test_the_local_airflow_has_a_private_login_and_ignores_a_users_own_airflow(installed, monkeypatch):
    settings, _ = installed
    monkeypatch.setenv("AIRFLOW__API__HOST", "0.0.0.0")
    password = airflow_password(settings.home)
    assert len(password) >= 20 and airflow_password(settings.home) == password
    assert (settings.home / "airflow").stat().st_mode & 0o077 == 0
    for service in airflow_services(settings, PORT):
        assert (os.environ | service.env)["AIRFLOW__API__HOST"] == "127.0.0.1"
        assert password not in repr(service)


def test_each_dag_runs_its_step_through_airflow(installed, spark):
    settings, run = installed
    run_dag = partial(run, "airflow", "dags", "test", AIRFLOW__CORE__DEFAULT_TIMEZONE="UTC")
    noon = int(datetime(2024, 3, 10, 12, tzinfo=UTC).timestamp() * 1000)
    with closing(Installation(settings, spark)) as site:
        site.send([post(n, noon + n * HOUR, "Spring", userId=f"u{n % 3}") for n in range(20)])
        site.send([post(f"r{n}", now() - n * HOUR, "Recent") for n in range(2, 240, 3)])
        site.start_archive()

        run_dag("upswell_hourly")
        site.stop_archive()
        assert site.table("hourly_counts").height == 100
        assert site.state.cutoff > noon

        run_dag("upswell_daily", "2024-03-11T12:00:00")
        assert daily_report(site.store, "2024-03-10", "global").top(1) == [("Spring", 16, 3)]

        assert not site.state.baselines
        run_dag("upswell_baselines")
        assert site.state.baselines

        run_dag("upswell_year", "2025-01-02")
        assert year_report(site.store, 2024, "global", ()).posts == 20

        assert "old file" in run_dag("upswell_upkeep")
        site.check()
