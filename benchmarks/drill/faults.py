"""What the drill does to the installation that it started."""

import os
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import psutil
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from tests.support.platform import Platform
from upswell.local.home import read_record
from upswell.local.processes import kill_group
from upswell.storage.kafka import client_config, watermarks


def pid_of(platform: Platform, name: str) -> int:
    status = platform.status()
    return (status["launcher"] if name == "launcher" else status["services"][name])["pid"]


@contextmanager
def paused(pid: int) -> Iterator[None]:
    """With its children."""
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    _signal(family, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(family, signal.SIGCONT)


def kill(name: str, platform: Platform, _: random.Random) -> None:
    os.kill(pid_of(platform, name), signal.SIGKILL)
    if name == "launcher":
        time.sleep(1)
        platform.run("up", "--detach")


def pause(name: str, platform: Platform, chance: random.Random) -> None:
    with paused(pid_of(platform, name)):
        time.sleep(chance.uniform(5, 45))


def kill_batch(platform: Platform, chance: random.Random) -> None:
    """Within a few seconds after the run has committed to a table, and so often before it publishes."""

    def commits() -> int:
        logs = (platform.home / "data").glob("*/_delta_log/*.json")
        return sum(log.parent.parent.name != "messages" for log in logs)

    before, quiet = commits(), subprocess.DEVNULL
    run = subprocess.Popen(
        platform.command("batch"), env=platform.env, stdout=quiet, stderr=quiet, start_new_session=True
    )
    while run.poll() is None and commits() == before:
        time.sleep(0.05)
    time.sleep(chance.uniform(0, 2))
    # The launcher's own run may be the one that is writing, with this one waiting for it.
    for pid in filter(None, [run.pid, read_record(platform.home).batch_pid]):
        kill_group(pid)
    run.wait()


def wipe(name: str, folder: str, platform: Platform, _: random.Random) -> None:
    """The launcher is held, so that the service comes back only when its data is gone."""
    launcher, victim = psutil.Process(pid_of(platform, "launcher")), pid_of(platform, name)
    launcher.suspend()
    try:
        os.killpg(victim, signal.SIGKILL)
        time.sleep(2)
        shutil.rmtree(platform.home / folder)
    finally:
        launcher.resume()


def drop_unread(platform: Platform) -> None:
    """Does what Kafka's retention would to messages that nothing has read."""
    settings = platform.settings
    with paused(pid_of(platform, "stream")):
        platform.send([{"postId": f"lost{number}", "hashtags": ["lost"]} for number in range(100)])
        ends = watermarks(settings, settings.kafka_topic).items()
        admin = AdminClient(client_config(settings))
        until = [TopicPartition(settings.kafka_topic, partition, high) for partition, (_, high) in ends]
        for deleted in admin.delete_records(until).values():
            deleted.result()
    platform.send([{"postId": "after the loss", "hashtags": ["after"]}])


def _signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


FAULTS: dict[str, Callable[[Platform, random.Random], None]] = {
    **{f"kill-{name}": partial(kill, name) for name in ("stream", "api", "kafka", "cassandra", "launcher")},
    **{f"pause-{name}": partial(pause, name) for name in ("kafka", "cassandra")},
    "kill-batch": kill_batch,
    "delete-checkpoint": partial(wipe, "stream", "data/stream"),
    "wipe-cassandra": partial(wipe, "cassandra", "cassandra/data"),
}
