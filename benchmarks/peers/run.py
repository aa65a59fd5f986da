"""Runs a peer on a topic that holds a `Load` with tag lists and no bad messages, and measures it.

The peers skip deletes and find no repeats, which spares them work that Upswell does.

A job prints `started` when its engine is up, and then `result|window end|region|tag|count|` for each row.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.support.load import Load
from benchmarks.support.memory import PeakMemory, process_tree
from upswell.core.errors import UpswellError
from upswell.core.windows import MINUTE, floor, iso
from upswell.jvm.jars import Bundle
from upswell.jvm.java import java_home
from upswell.settings import Settings
from upswell.storage.kafka import watermarks

FLINK_VERSION, CHDB_VERSION = "2.3.0", "4.6.0"
FLINK_KAFKA = Bundle(
    "Flink", 10, ("org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2",), with_dependencies=False
)
HEAP = "6g"
QUIET_SECONDS = 5
TIMEOUT_SECONDS = 3_600
ROOT = Path(__file__).parents[2]


@dataclass
class PeerResult:
    end: int
    """The end of the last window: the first whole minute after the last post."""
    seconds: float = 0
    """From the query's start to its last result, without the JVM's start."""
    peak_bytes: int = 0
    lists: dict[str, list[tuple[str, int]]] = field(default_factory=lambda: defaultdict(list))
    """The last window: region → (tag in lower case, count), most used first."""


def run_flink(settings: Settings, load: Load) -> PeerResult:
    environment = {
        "JAVA_HOME": str(java_home(settings.cache)),
        "JVM_ARGS": f"-Xms2g -Xmx{HEAP} -XX:+UseParallelGC",
    }
    python = _own_python(settings.cache, "apache-flink", FLINK_VERSION)
    command = [str(python), "-P", str(Path(__file__).with_name("flink_job.py"))]
    return _run(
        settings, load, command, environment, connector=Path(FLINK_KAFKA.jars(settings.cache)[0]).as_uri()
    )


def run_spark(settings: Settings, load: Load, built_in_window: bool = False) -> PeerResult:
    """By default it sums minutes in its own way, which is faster than Spark's sliding window."""
    command = [sys.executable, "-m", "benchmarks.peers.spark_job"]
    options = {"cache": str(settings.cache), "batch_messages": settings.batch_messages}
    return _run(settings, load, command, {}, heap=HEAP, built_in_window=built_in_window, **options)


def run_clickhouse(settings: Settings, load: Load) -> PeerResult:
    python = _own_python(settings.cache, "chdb", CHDB_VERSION)
    command = [str(python), "-P", str(Path(__file__).with_name("clickhouse_job.py"))]
    return _run(settings, load, command, {}, posts=load.events // 2, batch_messages=settings.batch_messages)


def _own_python(cache: Path, package: str, version: str) -> Path:
    """Each peer gets an environment of its own, as they pin other versions of libraries that Upswell uses."""
    folder = cache / f"{package}-{version}"
    python, uv = folder / "bin" / "python", [sys.executable, "-m", "uv", "--quiet", "--no-config"]
    if not (folder / "complete").exists():
        print(f"Installing {package}, this once", file=sys.stderr)
        subprocess.run([*uv, "venv", "--clear", "--python", "3.11", folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", python, f"{package}=={version}"], check=True)
        (folder / "complete").touch()
    return python


def _run(
    settings: Settings, load: Load, command: list[str], environment: dict[str, str], **options: object
) -> PeerResult:
    marks = watermarks(settings, settings.kafka_topic)
    if any(low == high for low, high in marks.values()):
        raise UpswellError(f"Every partition of {settings.kafka_topic} must hold posts.")
    last_offsets = {partition: high - 1 for partition, (_, high) in marks.items()}
    end = floor(load.start + load.span - 1, MINUTE) + MINUTE
    result = PeerResult(end)
    with tempfile.TemporaryDirectory(prefix="upswell-peer-") as folder:
        job = options | {
            "servers": settings.kafka_servers,
            "topic": settings.kafka_topic,
            "last_offsets": last_offsets,
            "start": load.start,
            "end": end,
            "cores": len(os.sched_getaffinity(0)),
            "folder": folder,
        }
        with (
            subprocess.Popen(
                [*command, json.dumps(job)],
                cwd=ROOT,
                env=os.environ | environment | {"FLINK_LOG_DIR": folder},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
            ) as child,
            PeakMemory(child.pid) as memory,
        ):
            _follow(child, result)
    result.peak_bytes = memory.bytes
    for ranking in result.lists.values():
        ranking.sort(key=lambda row: (-row[1], row[0]))
    return result


def _follow(child: subprocess.Popen, result: PeerResult) -> None:
    """A streaming job never ends, so it is stopped once the last window's rows have stopped coming."""
    root, last_window = psutil.Process(child.pid), iso(result.end).replace("T", " ").removesuffix("Z")
    other_lines: deque[str] = deque(maxlen=40)
    began = 0.0

    def stop() -> None:
        for process in process_tree(root):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    deadline = time.monotonic() + TIMEOUT_SECONDS

    def watch() -> None:
        while child.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
        stop()

    threading.Thread(target=watch, daemon=True).start()
    try:
        for line in child.stdout or ():
            if line == "started\n":
                began = time.monotonic()
            elif f"result|{last_window}" in line:
                _, _, region, tag, count, _ = line.split("|")
                result.lists[region].append((tag, int(count)))
                result.seconds = time.monotonic() - began
                deadline = time.monotonic() + QUIET_SECONDS
            elif "result|" not in line:
                other_lines.append(line)
    finally:
        stop()
    if not result.lists:
        raise UpswellError("The peer gave no result. Its last words:\n" + "".join(other_lines))
