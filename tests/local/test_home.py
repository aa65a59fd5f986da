import shutil
import socket
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from upswell.cli import upswell
from upswell.core.errors import Unavailable, UpswellError
from upswell.local.disks import drop_blank_commit_logs
from upswell.local.home import RECORD_FILE, Record, clear, holding, read_record, write_local_settings
from upswell.local.services.plan import choose_ports
from upswell.local.services.ports import Ports
from upswell.settings import LOCAL_FILE, Settings, load_settings


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("UPSWELL_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(upswell, arguments)


def test_status_names_a_full_disk_once_even_when_nothing_runs(home, monkeypatch):
    (home / "data").mkdir()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**30))
    assert "is full" not in run("status").output
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3 * 2**20))
    assert run("status").output.splitlines()[1:] == [
        f"Problem: The disk that holds {home} is full: 3 MB are free."
    ]


def test_only_commit_logs_without_a_header_are_dropped(home):
    (folder := home / "cassandra/data/commitlog").mkdir(parents=True)
    for number, content in enumerate([b"", bytes(9000), b"\0\0\0\7" + bytes(9000)]):
        (folder / f"CommitLog-7-{number}.log").write_bytes(content)
    drop_blank_commit_logs(home)
    assert [segment.name for segment in folder.iterdir()] == ["CommitLog-7-2.log"]


def test_tokens_are_private_and_outlast_the_addresses(home):
    assert all(isinstance(run("token", name).exception, Unavailable) for name in ("ingest", "airflow"))
    write_local_settings(home, kafka_servers="127.0.0.1:20001")
    tokens = [run("token", name).output for name in ("ingest", "admin")]
    assert load_settings().kafka_servers == "127.0.0.1:20001"
    clear(home, Record())
    assert load_settings().kafka_servers == ""
    assert [run("token", name).output for name in ("ingest", "admin")] == tokens
    assert tokens[0] != tokens[1]
    assert (home / LOCAL_FILE).stat().st_mode & 0o777 == 0o600


def test_status_and_down_when_nothing_runs(home):
    status = run("status")
    assert (status.exit_code, status.output) == (3, f"Upswell is not running in {home}.\n")
    (home / "upswell.toml").write_text("not = toml = at all")
    assert run("down").exit_code == 0


def test_a_home_that_is_a_file(home):
    (home / "file").touch()
    with pytest.raises(UpswellError, match="Set UPSWELL_HOME"), holding(home / "file"):
        pass


def test_a_newer_record_is_refused(home):
    (home / RECORD_FILE).write_text('{"format": 99}')
    with pytest.raises(UpswellError, match="Upgrade Upswell"):
        read_record(home)


def test_a_taken_port_is_named(home):
    port = Ports(home).choose()
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(UpswellError, match=f"Port {port} .* taken"),
    ):
        choose_ports(Settings(port=port), Ports(home), {}, airflow=False)


def test_two_homes_that_start_together_share_no_port(home):
    launchers = Ports(home), Ports(home)
    first = choose_ports(Settings(), launchers[0], {}, airflow=True)
    second = choose_ports(Settings(), launchers[1], first, airflow=True)
    assert len({*first.values(), *second.values()}) == 12


def test_outside_servers_get_no_ports(home):
    outside = Settings(kafka_servers="127.0.0.1:1", cassandra_hosts="127.0.0.1:2")
    assert list(choose_ports(outside, Ports(home), {}, airflow=False)) == ["api"]
