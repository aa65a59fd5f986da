"""One installation with servers of its own, through its life. The tests run in order."""

import os
import signal
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx
import psutil
import pytest

from benchmarks.drill.faults import Scene, wipe_cassandra
from tests.support import wait_for
from tests.support.services.platform import Platform
from tests.support.services.topics import read_topic
from upswell.local.services.ports import Ports

pytestmark = [pytest.mark.servers, pytest.mark.own_servers]
POSTS = [{"postId": f"kept-{number}", "hashtags": ["Kept"], "region": "zz"} for number in range(50)]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Its user has servers of their own configured, which don't answer."""
    home = tmp_path_factory.mktemp("launcher") / "Zoë's data, too"
    home.mkdir()
    (home / "upswell.toml").write_text(f'kafka_servers = "127.0.0.1:{Ports(home).choose()}"')
    user, demo = Platform(home, cassandra_hosts=f"127.0.0.1:{Ports(home).choose()}"), Platform(home / "demo")
    try:
        demo.printed = user.run("demo", "--detach").stdout
        yield demo
    finally:
        demo.run("down")


def family(status):
    pids = [status["launcher"]["pid"], *(service["pid"] for service in status["services"].values())]
    leaders = [psutil.Process(pid) for pid in pids if pid]
    return {*leaders, *(child for leader in leaders for child in leader.children(recursive=True))}


def living(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return found


def kept(platform):
    rows = platform.get("/api/v1/trending", region="zz", sort="count")["trending"]
    return rows[0]["count"] if rows else 0


def test_the_demo_prints_its_url_and_trends_with_baselines(demo):
    assert f"ready at {demo.url}" in demo.printed
    assert demo.printed.count(" #") >= 3
    trends = demo.get("/api/v1/trending")
    assert trends["trending"] and all(row["expected"] is not None for row in trends["trending"])
    status = demo.status()
    assert (status["url"], status["problems"]) == (demo.url, [])
    assert status["cutoff"]
    wait_for(lambda: demo.status()["messages"] > status["messages"])


def test_all_is_on_loopback_and_no_token_is_in_a_log_or_a_command(demo):
    shown, hosts = [log.read_text(errors="replace") for log in demo.home.glob("logs/*")], set()
    for process in family(demo.status()):
        with suppress(psutil.NoSuchProcess):
            shown += process.cmdline()
            hosts |= {one.laddr.ip for one in process.net_connections() if one.status == psutil.CONN_LISTEN}
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    assert not any(token in text for token in (demo.ingest_token, demo.admin_token) for text in shown)


def test_a_second_up_is_refused(demo):
    for arguments in (["up"], ["up", "--detach"]):
        refused = demo.run(*arguments, check=False)
        assert refused.returncode == 1
        assert f"already running at {demo.url}" in refused.stderr


def test_a_killed_kafka_comes_back_with_what_it_acknowledged(demo):
    pid = demo.status()["services"]["kafka"]["pid"]
    assert demo.send(POSTS)["accepted"] == len(POSTS)
    os.kill(pid, signal.SIGKILL)
    wait_for(
        lambda: (
            demo.status()["services"]["kafka"] | {"pid": 0} == {"state": "running", "pid": 0, "restarts": 1}
        ),
        300,
    )
    assert sum(b'"kept-' in value for value in read_topic(demo.settings)) == len(POSTS)
    wait_for(lambda: kept(demo) == len(POSTS), 300)


def test_a_wiped_cassandra_is_filled_again_unasked(demo):
    assert demo.send(POSTS)["accepted"] == len(POSTS)
    path = f"/api/v1/reports/daily/{datetime.now(UTC).date() - timedelta(3)}"
    report = demo.get(path)["top"]
    wiped_at = datetime.now(UTC)
    wipe_cassandra(Scene(demo, traffic=None, chance=None))

    def is_back():
        with suppress(httpx.HTTPError):
            batch = demo.get("/api/v1/status")["batch"]
            return batch and datetime.fromisoformat(batch["finishedAt"]) > wiped_at and kept(demo)

    assert wait_for(is_back, 600, every=0.5) == len(POSTS)
    assert report and demo.get(path)["top"] == report
    assert demo.status()["services"]["cassandra"]["restarts"] == 1


def test_up_takes_over_from_a_killed_launcher_and_ctrl_c_leaves_nothing(demo):
    before = demo.status()
    orphans = family(before)
    os.kill(before["launcher"]["pid"], signal.SIGKILL)
    wait_for(lambda: any("launcher has died" in problem for problem in demo.status()["problems"]))

    with subprocess.Popen(demo.command("up"), env=demo.env, stdout=subprocess.PIPE, text=True) as up:
        try:
            demo.__dict__.pop("settings")
            assert any("ready at" in line for line in up.stdout)
            assert living(orphans) == []
            assert kept(demo) == len(POSTS)
            running = family(demo.status())
        finally:
            up.send_signal(signal.SIGINT)
        assert up.wait(120) == 0
    assert living(running) == []
    assert demo.run("status", check=False).returncode == 3
