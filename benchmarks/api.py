"""Reads and ingest through a real `upswell up`, measured with wrk.

python -m benchmarks.api [--seconds 20] [--history 400000] [--workers 1]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.support.load import Load, fill_topic, send_steadily
from tests.support import wait_for
from tests.support.services.api import free_port, now
from tests.support.services.platform import Platform
from upswell.core.windows import DAY, WINDOWS
from upswell.storage.kafka import watermarks

EVENTS_PER_SECOND = 11_600
REGIONS = 200
BULK_POSTS = 10_000
LISTS = [f"/api/v1/trending?region=r{n}&window={window}" for n in range(REGIONS) for window in WINDOWS]
SCRIPT = """
local requests = {}
function init()
  for line in io.lines("%s") do
    local method, path, file = line:match("(%%S+) (%%S+) ?(.*)")
    requests[#requests + 1] = wrk.format(method, path, nil, file ~= "" and io.open(file):read("*a") or nil)
  end
end
function request() return requests[math.random(#requests)] end
function done(all, latency)
  local e = all.errors
  print(string.format("[%%d, %%f, %%f, %%f, %%d]", all.requests, all.duration / 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""
CONSTANT_ROUTE = """
import sys, uvicorn
from fastapi import FastAPI, Response
app, body = FastAPI(), sys.argv[2].encode()
@app.get("/api/v1/trending")
async def trending(): return Response(body, media_type="application/json")
uvicorn.run(app, port=int(sys.argv[1]), access_log=False, server_header=False, proxy_headers=False,
            log_level="warning")
"""


@dataclass(frozen=True)
class Run:
    requests: int
    seconds: float
    p50: float
    p99: float
    errors: int

    def row(self, name: str, unit: str = "reads", per_request: int = 1) -> str:
        rate = (self.requests - self.errors) * per_request / self.seconds
        return f"| {name} | {rate:,.0f} {unit}/s | {self.p50:.1f} | p99 {self.p99:.1f} | {self.errors} |"


def wrk(url: str, requests: list[str], seconds: int, connections: int, token: str = "") -> Run:
    """Each request is `METHOD path [file of its body]`."""
    with tempfile.TemporaryDirectory() as folder:
        listed, script = Path(folder, "requests"), Path(folder, "script.lua")
        listed.write_text("\n".join(requests))
        script.write_text(SCRIPT % listed)
        header = ["-H", f"Authorization: Bearer {token}"] if token else []
        command = [
            "wrk",
            "-t1",
            f"-c{connections}",
            f"-d{seconds}s",
            "--timeout=30s",
            f"-s{script}",
            *header,
            url,
        ]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return Run(*json.loads(printed.splitlines()[-1]))


def reads(url: str, seconds: int) -> Run:
    return wrk(url, [f"GET {path}" for path in LISTS], seconds, 64)


def reads_under_load(platform: Platform, seconds: int, warm_up: int) -> Iterator[str]:
    load, began = Load(seed=1, regions=REGIONS), time.monotonic()
    duration = warm_up + seconds + 15
    with ThreadPoolExecutor(1) as thread, httpx.Client(base_url=platform.url, timeout=60) as client:
        chunks = send_steadily(platform.settings, load, EVENTS_PER_SECOND, duration)
        sent = thread.submit(sum, (2 * len(chunk) for chunk in chunks))
        time.sleep(warm_up)
        # One list of each region, so that nothing of it is in memory: not even its batch views.
        firsts = [client.get(LISTS[3 * n + n % 3]).raise_for_status().elapsed for n in range(REGIONS)]
        p50, p95 = np.percentile([first.total_seconds() * 1000 for first in firsts], [50, 95])
        yield f"| Uncached list, under load | | {p50:.1f} | p95 {p95:.1f} | 0 |"
        reads(platform.url, 2)
        run = reads(platform.url, seconds)
        overran = time.monotonic() - began > duration
        behind = platform.get("/api/v1/status")["stream"]["behindSeconds"]
        if overran or not platform.get(LISTS[0].partition("?")[0], window="5m", sort="count")["trending"]:
            print("The load did not flow for the whole of the reads.", file=sys.stderr)
        flow = f"{sent.result() / duration:,.0f} events/s flow; the stream ended {behind} s behind"
    yield run.row(f"{len(LISTS)} lists, while {flow}")


def reads_alone(platform: Platform, seconds: int) -> Iterator[str]:
    yield reads(platform.url, seconds).row(f"{len(LISTS)} lists, alone")
    port, body = free_port(), httpx.get(platform.url + LISTS[1]).text

    def answers() -> bool | None:
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}{LISTS[0]}").is_success

    with subprocess.Popen([sys.executable, "-c", CONSTANT_ROUTE, str(port), body]) as server:
        try:
            wait_for(answers)
            yield reads(f"http://127.0.0.1:{port}", seconds).row("A FastAPI route of constant bytes, alone")
        finally:
            server.terminate()


def ingest(platform: Platform, seconds: int, setting: str, seed: int) -> Iterator[str]:
    settings, load = platform.settings, Load(posts=10 * BULK_POSTS, seed=seed, regions=REGIONS)
    values = load.messages(load.chunk(0, np.full(load.posts, now()))).to_list()

    def end_offsets() -> int:
        return sum(high for _, high in watermarks(settings, settings.kafka_topic).values())

    for name, path, posts, connections in (("Single posts", "", 1, 64), ("Bulk", "/bulk", BULK_POSTS, 4)):
        requests = []
        for number in range(min(load.posts // posts, 500)):
            file = platform.home / f"body-{number}"
            file.write_bytes(b"\n".join(values[number * posts : (number + 1) * posts]))
            requests.append(f"POST /api/v1/events/hashtags{path} {file}")
        before = end_offsets()
        run = wrk(platform.url, requests, seconds, connections, platform.ingest_token)
        if end_offsets() - before < (run.requests - run.errors) * posts:
            raise SystemExit("Kafka holds fewer messages than were acknowledged.")
        yield run.row(f"{name}, {setting}", *(("events", 2 * posts) if path else ("posts", 1)))


@contextmanager
def stream_paused(platform: Platform) -> Iterator[None]:
    stream = psutil.Process(platform.status()["services"]["stream"]["pid"])
    processes = [stream, *stream.children(recursive=True)]
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def measure(platform: Platform, seconds: int, history: int) -> Iterator[str]:
    past = Load(posts=history, regions=REGIONS, span=8 * DAY)
    fill_topic(platform.settings, replace(past, start=now() - past.span))
    platform.run("batch", timeout=1800)
    if platform.get("/api/v1/trending", window="24h")["exactUntil"] is None:
        raise SystemExit("The batch run does not show in the API.")
    yield from reads_under_load(platform, seconds, warm_up=seconds)
    with stream_paused(platform):
        yield from reads_alone(platform, max(1, seconds // 2))
    yield from ingest(platform, max(1, seconds // 2), "beside the stream", seed=2)
    with stream_paused(platform):
        yield from ingest(platform, max(1, seconds // 2), "alone", seed=3)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=int, default=20, help="of reads under load; other runs take half")
    parser.add_argument("--history", type=int, default=400_000, help="posts of the past 8 days, for batch")
    parser.add_argument("--workers", type=int, default=1, help="of the API")
    options = parser.parse_args()
    if not shutil.which("wrk"):
        raise SystemExit("This needs wrk.")
    with tempfile.TemporaryDirectory(prefix="upswell-api-") as home:
        platform = Platform(Path(home), api_workers=options.workers)
        try:
            platform.run("up", "--detach")
            print("| Case | Rate | Median, ms | Tail, ms | Errors |\n|---|--:|--:|--:|--:|")
            for row in measure(platform, options.seconds, options.history):
                print(row, flush=True)
        finally:
            platform.run("down")


if __name__ == "__main__":
    main()
