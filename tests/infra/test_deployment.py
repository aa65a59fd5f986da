"""What the deployment passes on must be what the product reads. infra/terraform/check tests the rest."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from upswell.settings import Settings
from upswell.storage.cassandra.store import TABLES

ROOT = Path(__file__).parents[2]
TERRAFORM = ROOT / "infra" / "terraform"


def module(name, file="main.tf"):
    return (TERRAFORM / "modules" / name / file).read_text()


def test_every_variable_is_a_setting():
    text = "".join(file.read_text() for file in [*TERRAFORM.rglob("*.tf"), ROOT / "Dockerfile"])
    passed = {name.lower() for name in re.findall(r"UPSWELL_([A-Z0-9_]+)", text)}
    assert {"kafka_servers", "cassandra_password", "admin_token", "data_url"} <= passed
    assert passed <= set(Settings.model_fields)


def test_the_fixed_values_are_valid():
    values = re.findall(r'UPSWELL_(\w+) += "([^"$]+)"', (TERRAFORM / "main.tf").read_text())
    settings = Settings(**{name.lower(): value for name, value in values})
    assert (settings.kafka_protocol, settings.cassandra_tls) == ("SASL_SSL", True)


def test_keyspaces_has_the_products_tables_and_columns():
    assert tuple(json.loads(re.search(r"tables += (\[.*\])", module("keyspaces"))[1])) == TABLES
    columns = re.findall(r'(\w+) = "(text|blob)"', module("keyspaces"))
    schema = f"({', '.join(map(' '.join, columns))}, PRIMARY KEY ((name, key), part))"
    assert schema in (ROOT / "upswell" / "storage" / "cassandra" / "store.py").read_text()


def test_the_dags_read_every_option_that_airflow_is_given():
    given = set(re.findall(r'"upswell\.(\w+)"', module("airflow")))
    dags = "".join(file.read_text() for file in (ROOT / "dags").glob("*.py"))
    assert "emr_cluster" in given
    assert given <= set(re.findall(r'"upswell", "(\w+)"', dags))


@pytest.fixture
def submit(tmp_path):
    """Runs upswell-submit with stand-ins for the two programs of an EMR node that it calls."""

    def run(aws):
        programs = {
            "aws": aws,
            "spark-submit": 'echo "$UPSWELL_KAFKA_PASSWORD"; echo "$@"',
            "python": f'exec "{sys.executable}" "$@"',
        }
        folder = tmp_path / "venv" / "bin"
        folder.mkdir(parents=True)
        for name, line in programs.items():
            (folder / name).write_text(f"#!/bin/sh\n{line}\n")
            (folder / name).chmod(0o755)
        (tmp_path / "release").mkdir()
        (tmp_path / "release" / "environment").write_text("UPSWELL_KAFKA_PASSWORD=$(secret 'arn' password)\n")
        command = [TERRAFORM / "modules" / "spark" / "upswell-submit", "batch", "daily"]
        environment = {"PATH": str(folder), "INSTALL_ROOT": str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def test_a_job_gets_its_secret_in_the_environment_only(submit):
    password, arguments = submit("""echo '{"password": "a b$(c)="}'""").stdout.splitlines()
    assert password == "a b$(c)="
    assert arguments.endswith("main.py batch daily")
    assert password not in arguments


def test_no_job_starts_without_its_secret(submit):
    result = submit("exit 1")
    assert result.returncode != 0
    assert result.stdout == ""
