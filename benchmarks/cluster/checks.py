"""The cluster's checks. Each gives rows of a table: what was checked, whether it passed, what was seen."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

import httpx

from benchmarks.cluster.bucket import CREDENTIALS
from benchmarks.cluster.deployment import Deployment
from benchmarks.cluster.faults import frozen, killed, restarted
from benchmarks.cluster.monitors import Reader
from benchmarks.cluster.results import (
    PATIENCE,
    SCOPES,
    Results,
    is_exact,
    lasting,
    live_list,
    wait_until_fresh,
)
from benchmarks.drill.traffic import REGION, Traffic
from tests.support import exposure, wait_for
from tests.support.oracle import exact_counts
from tests.support.services.secured import SECRET
from tests.support.services.servers import Processes
from upswell.clock import now
from upswell.core.windows import DAY, iso
from upswell.local.services.ports import LOOPBACK

LOSSES: list[tuple[str, str, Callable[[Processes, str], AbstractContextManager]]] = [
    ("Kill a Spark worker", "spark-worker-1", killed),
    ("Kill a Kafka broker", "kafka-1", killed),
    ("Kill a Cassandra node", "cassandra-1", killed),
    ("Freeze a Cassandra node", "cassandra-2", frozen),
    ("Kill the stream's driver and submit it again", "stream", restarted),
]
AWAY_SECONDS = 30
POSTS_A_SECOND = 40


class Check(NamedTuple):
    name: str
    passed: bool
    seen: str


def comparisons(alone: Results, together: Results, posts: list[dict]) -> Iterator[Check]:
    for kind, answers in together.items():
        same = sum(lasting(answer) == lasting(alone[kind][key]) for key, answer in answers.items())
        exact = sum(is_exact(one, period, SCOPES[scope], posts) for (period, scope), one in answers.items())
        seen = f"of {len(answers)}, {same} equal one machine's and {exact} the oracle's"
        yield Check(kind, same == exact == len(answers), seen)


def losses(cluster: Deployment, seed: int, days: list[str]) -> Iterator[Check]:
    traffic = Traffic(cluster, seed, POSTS_A_SECOND)
    traffic.start()
    for what, name, lost in LOSSES:
        reader, refused = Reader(cluster.url, days), traffic.refusals
        reader.start()
        time.sleep(5)
        with lost(cluster.processes, name):
            began = time.monotonic()
            _show_marker(cluster, traffic, name)
            listed = time.monotonic() - began
            time.sleep(max(0, AWAY_SECONDS - listed))
        time.sleep(15)  # it rejoins, and takes its work back
        reader.ending.set()
        reader.join()
        seen = (
            f"{len(reader.failures)} of {reader.reads} reads failed, {reader.stale} were stale; "
            f"{traffic.refusals - refused} writes were sent again; "
            f"a new post was listed after {listed:.0f} s {' '.join(reader.failures[:1])}"
        )
        yield Check(what, not reader.failures, seen.strip())
    traffic.finish()
    _show_marker(cluster, traffic, "end")
    yield from _nothing_lost(cluster, traffic)


def secrecy(cluster: Deployment) -> Check:
    processes, home = cluster.processes, cluster.home
    places = [
        *exposure.spark_ui(f"http://{LOOPBACK}:{cluster.spark.ui_ports['stream']}"),
        *exposure.command_lines(one for name in processes.running for one in processes.family(name)),
        *exposure.files([*home.glob("logs/*"), *home.glob("spark-worker-*/work/*/*/std*")]),
    ]
    secrets = SECRET, CREDENTIALS["AWS_SECRET_ACCESS_KEY"], cluster.ingest_token, cluster.admin_token
    found = exposure.showing(secrets, places)
    seen = f"in {len(found)} of {len(places)} logs, command lines and Spark UI pages {' '.join(found)}"
    return Check("No secret shows", not found, seen.strip())


def _show_marker(cluster: Deployment, traffic: Traffic, name: str) -> None:
    scope = {"region": f"marker-{name}"}
    traffic.send([{"postId": name, "hashtags": ["marker"], "timestamp": now(), **scope}])

    def listed() -> bool:
        with suppress(httpx.HTTPError):  # the reader counts these
            return bool(live_list(cluster, "1h", scope)["trending"])
        return False

    wait_for(listed, PATIENCE, every=0.5)


def _nothing_lost(cluster: Deployment, traffic: Traffic) -> Iterator[Check]:
    posts, scope = traffic.acknowledged, {"region": REGION}
    cluster.run("batch", timeout=2 * PATIENCE)
    wait_until_fresh(cluster, 0)
    live = {row["hashtag"]: row["count"] for row in live_list(cluster, "1h", scope)["trending"]}
    recent = {row.hashtag: row.count for row in exact_counts(posts, now() - DAY, **scope).values()}
    yield Check(
        "No post is lost live", live == recent, f"{sum(live.values()):,} of {sum(recent.values()):,} uses"
    )
    days = {iso(post["timestamp"])[:10] for post in posts}
    reports = {day: cluster.get(f"/api/v1/reports/daily/{day}", k=100, **scope) for day in days}
    exact = all(is_exact(report, day, scope, posts) for day, report in reports.items())
    yield Check("No post is lost in batch", exact, f"the daily reports of {len(posts):,} acknowledged posts")
