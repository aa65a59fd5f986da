import os
import signal
import subprocess

import psutil
import pytest

from tests.support import wait_for
from upswell.core.errors import UpswellError
from upswell.local.control import shut_down
from upswell.local.home import Entry, Record, write_record
from upswell.local.supervision import supervisor as supervising
from upswell.local.supervision.processes import Service, spawn, stop
from upswell.local.supervision.supervisor import Supervisor

WITH_CHILD = ["sh", "-c", "sleep 300 & wait"]


@pytest.fixture
def supervise(tmp_path, monkeypatch):
    monkeypatch.setattr(supervising, "LONGEST_PAUSE", 0)
    made = []
    yield lambda *services: made.append(Supervisor(services, tmp_path, print)) or made[-1]
    for supervisor in made:
        stop(list(supervisor.pids().values()))


def tick_until(supervisor, condition):
    wait_for(lambda: supervisor.tick() or condition(), 30, every=0.01)


def child_of(pid):
    return wait_for(psutil.Process(pid).children, 30, every=0.01)[0]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_service_waits_for_what_it_needs(supervise, tmp_path):
    supervisor = supervise(
        Service("kafka", WITH_CHILD, (tmp_path / "ready").exists),
        Service("api", WITH_CHILD, needs=["kafka", "an outside server"]),
    )
    for _ in range(3):
        supervisor.tick()
    assert list(supervisor.pids()) == ["kafka"]
    (tmp_path / "ready").touch()
    tick_until(supervisor, lambda: supervisor.running("api"))


def test_a_killed_service_is_restarted_and_its_own_children_end(supervise):
    supervisor = supervise(Service("stream", WITH_CHILD))
    tick_until(supervisor, lambda: supervisor.was_ready)
    for _ in range(supervising.FIRST_TRIES + 1):
        pid = supervisor.pids()["stream"]
        jvm = child_of(pid)
        os.kill(pid, signal.SIGKILL)
        tick_until(supervisor, lambda old=pid: supervisor.pids().get("stream", old) != old)
        wait_for(lambda old=jvm: has_ended(old), 30, every=0.01)


def test_a_service_that_never_starts_is_an_error_in_its_own_words(supervise):
    supervisor = supervise(Service("api", ["sh", "-c", "echo Error: no such table; exit 1"], lambda: False))
    with pytest.raises(UpswellError, match=r"api does not start.*no such table.*api\.log"):
        tick_until(supervisor, lambda: False)


def test_stop_ends_a_paused_process_that_ignores_it(tmp_path):
    process = spawn(Service("deaf", ["sh", "-c", "trap '' TERM; sleep 300 & wait"]), tmp_path)
    child = child_of(process.pid)
    process.send_signal(signal.SIGSTOP)
    stop([process.pid], patience=0.1)
    assert process.wait(30) == -signal.SIGKILL
    assert has_ended(child)


def test_a_paused_process_gets_to_end_by_itself(tmp_path):
    process = spawn(Service("paused", ["sh", "-c", "trap 'exit 7' TERM; sleep 300 & wait"]), tmp_path)
    child_of(process.pid)
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, 30, every=0.01)
    stop([process.pid])
    assert process.wait(30) == 7


def test_down_ends_orphans_and_spares_a_stranger_with_a_recorded_pid(tmp_path):
    orphan = spawn(Service("api", WITH_CHILD), tmp_path)
    child_of(orphan.pid)
    with subprocess.Popen(["sleep", "300"]) as stranger:
        try:
            services = {"api": Entry("running", orphan.pid), "kafka": Entry("running", stranger.pid)}
            write_record(tmp_path, Record(pid=stranger.pid, services=services))
            assert shut_down(tmp_path)
            assert orphan.poll() is not None
            assert stranger.poll() is None
            assert not shut_down(tmp_path)
        finally:
            stranger.kill()
