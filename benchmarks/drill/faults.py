"""The injected faults: kills, pauses, lost data and a full disk. Each returns once its cause is gone."""

import os
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import psutil
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from batch_layer.archive.end_offsets import EndOffsets, wait_for_archive
from batch_layer.runtime.job_state import load_job_state
from benchmarks.drill.disk import filled
from benchmarks.drill.traffic import PATIENCE, Traffic
from tests.support import wait_for
from tests.support.services.platform import Platform
from upswell.clock import now
from upswell.local.home import read_record, running_children
from upswell.local.supervision.processes import is_running, kill_group
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_STATE
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.kafka import client_config, watermarks


@dataclass(frozen=True)
class Scene:
    platform: Platform
    traffic: Traffic
    chance: random.Random

    def children(self) -> dict[str, int]:
        return running_children(self.platform.home, read_record(self.platform.home))

    def process(self, name: str) -> psutil.Process:
        pid = read_record(self.platform.home).pid if name == "launcher" else self.children().get(name)
        assert is_running(pid, self.platform.home), f"{name} is not running"
        return psutil.Process(pid)

    def start(self, *arguments: str) -> subprocess.Popen:
        command, quiet = self.platform.command(*arguments), subprocess.DEVNULL
        return subprocess.Popen(
            command, env=self.platform.env, stdout=quiet, stderr=quiet, start_new_session=True
        )

    def await_end(self, *pids: int) -> None:
        wait_for(lambda: not any(is_running(pid, self.platform.home) for pid in pids), PATIENCE)


def kill(name: str, scene: Scene) -> None:
    victim = scene.process(name)
    victim.kill()
    scene.await_end(victim.pid)


def kill_launcher(scene: Scene) -> None:
    orphans = scene.children().values()
    kill("launcher", scene)
    problems = scene.platform.status()["problems"]
    assert any("launcher has died" in problem for problem in problems), f"status says {problems}"
    scene.start("up", "--detach")
    scene.await_end(*orphans)


def kill_stream(scene: Scene) -> None:
    """In a micro-batch: Spark has planned it, and it has not ended."""
    stream, home = scene.process("stream"), scene.platform.home

    def in_mid_batch() -> bool:
        logs = [
            found
            for scratch in ("scratch", "stream.memory")
            for found in home.glob(f"{scratch}/upswell-*/offsets")
        ]
        planned = (path for log in logs for path in log.glob("[0-9]*"))
        return any(not (path.parent.with_name("commits") / path.name).exists() for path in planned)

    def killed() -> bool:
        wait_for(in_mid_batch, PATIENCE, every=0.05)
        time.sleep(random.uniform(0, 0.5))  # not seeded, as the number of tries would shift the later faults
        with paused([stream]):
            if hit := in_mid_batch():
                stream.kill()
        return hit

    wait_for(killed, PATIENCE)
    scene.await_end(stream.pid)


def kill_batch(scene: Scene) -> None:
    """After the run has written what it ingested, and before it has published that."""
    catalog, commits = DeltaCatalog(scene.platform.settings), scene.chance.randint(2, 4)

    def killed(store: Store) -> bool:
        goal, run = load_job_state(catalog).sequence + commits, scene.start("batch")
        wait_for(
            lambda: run.poll() is not None or load_job_state(catalog).sequence >= goal, PATIENCE, every=0.05
        )
        if run.returncode is not None:
            return False
        # The launcher's own run may be the one that is writing, with this one waiting for it.
        runs = [psutil.Process(pid) for pid in (run.pid, scene.children().get("batch")) if pid]
        with paused(runs):
            state = store.get(BATCH_STATE)
            if hit := load_job_state(catalog).messages > (sum(state.messages.values()) if state else 0):
                for process in runs:
                    kill_group(process.pid)
        run.wait()
        return hit

    with Store(scene.platform.settings) as store:
        wait_for(lambda: killed(store), PATIENCE)


def pause(name: str, scene: Scene) -> None:
    with paused([scene.process(name)]):
        time.sleep(scene.chance.uniform(5, 45))


def wipe(name: str, folder: str, scene: Scene) -> None:
    """The launcher is paused, so that the service comes back only when its data is gone."""
    with paused([scene.process("launcher")]):
        os.killpg(scene.process(name).pid, signal.SIGKILL)
        time.sleep(2)
        shutil.rmtree(scene.platform.home / folder)


def wipe_cassandra(scene: Scene) -> None:
    if not scene.platform.get("/api/v1/status")["batch"]:
        scene.platform.run("batch")  # so that there are batch views to lose
    wipe("cassandra", "cassandra/data", scene)


def fill_disk(scene: Scene) -> None:
    refusals = scene.traffic.refusals
    with filled(scene.platform.home):
        wait_for(lambda: scene.traffic.refusals > refusals, PATIENCE)
        if "cassandra" in scene.children():
            kill("cassandra", scene)  # as its next flush would, so that it has to start without room
        time.sleep(scene.chance.uniform(20, 45))
        problems = scene.platform.status()["problems"]
    assert any("is full" in problem for problem in problems), f"status does not name the disk: {problems}"


def drop_unread(scene: Scene) -> int:
    """Does what Kafka's retention would to messages that nothing has read. Returns their time."""
    settings, stream = scene.platform.settings, scene.process("stream")
    wait_for_archive(settings, EndOffsets.now(settings), lambda _: None)
    with paused([stream, *stream.children(recursive=True)]):
        sent_at = now()
        scene.platform.send([{"postId": f"lost{number}", "hashtags": ["lost"]} for number in range(100)])
        ends = watermarks(settings, settings.kafka_topic).items()
        admin = AdminClient(client_config(settings))
        until = [TopicPartition(settings.kafka_topic, partition, high) for partition, (_, high) in ends]
        for deleted in admin.delete_records(until).values():
            deleted.result()
    return sent_at


@contextmanager
def paused(processes: list[psutil.Process]) -> Iterator[None]:
    _signal(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(processes, signal.SIGCONT)


def _signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


FAULTS: dict[str, Callable[[Scene], None]] = {
    "kill-stream": kill_stream,
    "kill-batch": kill_batch,
    "kill-launcher": kill_launcher,
    **{f"kill-{name}": partial(kill, name) for name in ("api", "kafka", "cassandra")},
    **{f"pause-{name}": partial(pause, name) for name in ("kafka", "cassandra")},
    "fill-disk": fill_disk,
    "delete-checkpoint": partial(wipe, "stream", "data/stream"),
    "wipe-cassandra": wipe_cassandra,
}
