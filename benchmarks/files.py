"""`upswell top` beside the DuckDB query that gives the same answer, and the rate of `upswell ingest`.

python -m benchmarks.files --events 10000000
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from confluent_kafka.admin import AdminClient

from benchmarks.support.load import Load
from tests.support.services.servers import given_servers, started_servers
from upswell.settings import Settings

# The query does no more than these files need: no Unicode forms, no checks, and a plain pattern for tags.
QUERY = """
WITH posts AS MATERIALIZED (
    SELECT any_value(userId) AS author, any_value({tags}) AS tags, any_value(timestamp) AS time
    FROM {table} GROUP BY postId
), uses AS NOT MATERIALIZED (
    SELECT author, unnest(list_distinct(tags)) AS spelling FROM posts
), leaders AS (
    SELECT lower(spelling) AS key, count(*) AS count FROM uses GROUP BY key ORDER BY count DESC, key LIMIT 10
)
SELECT mode(spelling), count, count(DISTINCT author),
    (SELECT [strftime(min(time), '%xT%XZ'), strftime(max(time), '%xT%XZ')] FROM posts)
FROM uses JOIN leaders ON lower(spelling) = key
GROUP BY key, count ORDER BY count DESC, key
"""
RUN_QUERY = """
import duckdb, json, sys
duckdb.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
print(json.dumps(duckdb.sql(sys.argv[1]).fetchall()))
"""
IN_TEXT = r"regexp_extract_all(text, '(?:^|\s)#(\w+)', 1)"
JSON_TABLE = (
    "read_ndjson('{path}', columns = {{postId: 'TEXT', userId: 'TEXT', timestamp: 'TIMESTAMP', {column}}})"
)
FORMS = {
    "JSON Lines": ("hashtags", JSON_TABLE, "hashtags: 'VARCHAR[]'"),
    "JSON Lines with `text`": (IN_TEXT, JSON_TABLE, "text: 'VARCHAR'"),
    "CSV": ("string_split(hashtags, ' ')", "read_csv('{path}')", ""),
}


@dataclass
class Run:
    seconds: float
    megabytes: float
    output: str


def timed(*arguments: str | Path, **variables: str) -> Run:
    # A child's peak memory starts at its parent's, so a small process in between does the measuring.
    measure = (
        "import resource, subprocess, sys; code = subprocess.call([sys.executable, *sys.argv[1:]]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
    )
    began = time.perf_counter()
    command = [sys.executable, "-S", "-c", measure, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(done.stderr)
    output, _, peak = done.stdout.strip().rpartition("\n")
    return Run(seconds, int(peak) / (2**20 if sys.platform == "darwin" else 2**10), output)


def best(runs: int, *arguments: str | Path) -> Run:
    return min((timed(*arguments) for _ in range(runs)), key=lambda run: run.seconds)


def write_file(path: Path, form: str, events: int) -> None:
    load = Load(posts=events // 2, repeats=0.01, text="text" in form)
    with path.open("wb") as file:
        for chunk in load.chunks():
            if form == "CSV":
                chunk.select(
                    postId=pl.format("p{}", "post"),
                    hashtags=pl.format("{} {}", "tag1", "tag2"),
                    timestamp=pl.col("time").cast(pl.Datetime("ms")).dt.to_string("%FT%T%.3fZ"),
                    userId=pl.format("u{}", "author"),
                    **{name: name for name in ("region", "lang", "client")},
                ).write_csv(file, include_header=not file.tell())
            else:
                file.write(b"\n".join(load.messages(chunk).to_list()) + b"\n")


def ingest_seconds(path: Path, kafka: str) -> float:
    topic = f"benchmark-{uuid.uuid4().hex[:8]}"
    variables = {
        "UPSWELL_HOME": str(path.parent),
        "UPSWELL_KAFKA_SERVERS": kafka,
        "UPSWELL_KAFKA_TOPIC": topic,
    }
    seconds = timed("-m", "upswell", "ingest", path, **variables).seconds
    admin = AdminClient({"bootstrap.servers": kafka})
    for deleted in admin.delete_topics([topic, f"{topic}-moderation"]).values():
        deleted.result()
    return seconds


def measure(path: Path, form: str, events: int, runs: int, kafka: str | None) -> str:
    write_file(path, form, events)
    tags, table, column = FORMS[form]
    ours = best(runs, "-m", "upswell", "top", "--json", path)
    peer = best(runs, "-c", RUN_QUERY, QUERY.format(tags=tags, table=table.format(path=path, column=column)))
    answer = json.loads(ours.output)
    span = [answer["from"], answer["computedAt"]]
    listed = [[entry["hashtag"], entry["count"], entry["authors"], span] for entry in answer["trending"]]
    if listed != json.loads(peer.output):
        sys.exit(f"The answers differ for {form}:\n{listed}\n{peer.output}")
    rate = f"{events / ingest_seconds(path, kafka):,.0f}" if kafka else ""
    return (
        f"| {form} | {events:,} | {ours.seconds:.2f} | {peer.seconds:.2f} "
        f"| {ours.megabytes:,.0f} | {peer.megabytes:,.0f} | {rate} |"
    )


def servers_in(folder: Path) -> AbstractContextManager:
    return nullcontext(given) if (given := given_servers()) else started_servers(folder, Settings().cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--events", type=int, default=10_000_000, help="uses of a hashtag in the largest file"
    )
    parser.add_argument("--runs", type=int, default=2, help="the fastest of these is shown")
    options = parser.parse_args()
    print("| File | Events | `top`, s | DuckDB, s | `top`, MB | DuckDB, MB | `ingest`, events/s |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, servers_in(Path(folder)) as servers:
        for form in FORMS:
            for events in (1_000, options.events // 10, options.events):
                kafka = servers.kafka if events == options.events else None
                print(measure(Path(folder, "posts"), form, events, options.runs, kafka), flush=True)


if __name__ == "__main__":
    main()
