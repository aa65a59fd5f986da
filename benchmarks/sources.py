"""Upswell's own topic beside a team's, in nested JSON and in Avro, from a full topic to counted posts.

python -m benchmarks.sources [--events 6000000] [--connector-only]
"""

import argparse
import json
import resource
import struct
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pyruhvro
from confluent_kafka.schema_registry import Schema

from benchmarks.files import servers_in
from benchmarks.speed import check_upswell, recent_load
from benchmarks.support.load import Load, fill_topic
from speed_layer.driver import keep_live, stream_session
from tests.sources.topics import MockRegistry, create_topic, delete_topic, mock_registry
from tests.sources.writers import avro_record
from tests.support.services.servers import remove_data
from upswell.settings import Settings
from upswell.sources.checkpoint import Checkpoint
from upswell.sources.process import keep_connected
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import HEARTBEAT
from upswell.storage.kafka import Sender, ensure_topics

WARM_UP_EVENTS = 400_000
FIELDS = {
    "postId": "post.id",
    "hashtags": "post.body.tags",
    "timestamp": "post.created",
    "lang": "post.body.lang",
    "region": "post.place",
    "userId": "post.author.id",
    "client": "post.author.app",
    "kind": "op",
}
BODY = avro_record("Body", tags={"type": "array", "items": "string"}, lang="string")
POST = avro_record(
    "Post",
    id="string",
    created={"type": "long", "logicalType": "timestamp-millis"},
    place="string",
    body=BODY,
    author=avro_record("Author", id="string", app="string"),
)
SCHEMA = avro_record("Change", op="string", post=["null", POST])


def nested(chunk: pl.DataFrame) -> pl.DataFrame:
    is_delete = pl.col("deletes") >= 0
    post = pl.struct(
        id=pl.format("p0_{}", pl.when(is_delete).then("deletes").otherwise("post")),
        created="time",
        place="region",
        body=pl.struct(tags=pl.concat_list("tag1", "tag2"), lang="lang"),
        author=pl.struct(id=pl.format("u{}", "author"), app="client"),
    )
    return chunk.select(op=pl.when(is_delete).then(pl.lit("d")).otherwise(pl.lit("c")), post=post)


def as_avro(records: pl.DataFrame, registry: MockRegistry) -> list[bytes]:
    text = json.dumps(SCHEMA)
    header = struct.pack(">bI", 0, registry.client.register_schema("posts", Schema(text, "AVRO")))
    (batch,) = records.rechunk().to_arrow().cast(pyruhvro.avro_to_arrow_schema(text)).to_batches()
    (payloads,) = pyruhvro.serialize_record_batch(batch, text, 1)
    return [header + payload for payload in payloads.to_pylist()]


def fill_source(settings: Settings, load: Load, registry: MockRegistry) -> None:
    create_topic(settings, settings.source_topic, settings.kafka_partitions)
    with Sender(settings) as sender:
        for records in map(nested, load.chunks()):
            is_json = settings.source_format == "json"
            values = records.write_ndjson().encode().splitlines() if is_json else as_avro(records, registry)
            sender.send(values, settings.source_topic)


def seconds_until(done: Callable[[], bool], *jobs: Callable[[threading.Event], None]) -> float:
    stop, began = threading.Event(), time.monotonic()
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job, stop) for job in jobs]
        try:
            while not done() and not any(job.done() for job in running):
                time.sleep(0.1)
            seconds = time.monotonic() - began
        finally:
            stop.set()
    for job in running:
        job.result()
    return seconds


def measure(settings: Settings, load: Load, registry: MockRegistry, spark: object) -> tuple[float, float]:
    """Seconds until all is counted, or without `spark` copied; and the connector's CPU seconds."""
    ensure_topics(settings)
    fill_source(settings, load, registry) if settings.source_topic else fill_topic(settings, load)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    jobs = [lambda stop: keep_connected(settings, stop)]
    if spark:
        with Store(settings) as store:
            seconds = seconds_until(
                lambda: bool((beat := store.get(HEARTBEAT)) and beat.messages >= load.posts),
                *jobs,
                lambda stop: keep_live(spark, lambda: settings, stop),
            )
        check_upswell(settings, load)
    else:
        checkpoint = Checkpoint(settings)
        seconds = seconds_until(
            lambda: bool((at := checkpoint.load()) and sum(at.done.values()) >= load.posts), *jobs
        )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=6_000_000)
    parser.add_argument("--connector-only", action="store_true", help="copy the topics, and count nothing")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        servers_in(Path(folder)) as servers,
        mock_registry() as registry,
    ):

        def fresh(form: str) -> Settings:
            name = f"benchmark_{uuid.uuid4().hex[:8]}"
            theirs = {"source_topic": f"{name}-theirs", "source_format": form} if form else {}
            return Settings(
                home=Path(folder, name),
                kafka_servers=servers.kafka,
                kafka_topic=name,
                cassandra_hosts=servers.cassandra,
                cassandra_keyspace=name,
                source_fields=FIELDS,
                source_schema_registry=registry.url,
                **theirs,
            )

        def run(form: str, events: int) -> tuple[float, float]:
            settings = fresh(form)
            try:
                return measure(settings, recent_load(events), registry, spark)
            finally:
                remove_data([settings])
                if form:
                    delete_topic(settings, settings.source_topic)

        spark = None if options.connector_only else stream_session(fresh(""))
        if spark:  # Java and Numba warm up once, which is no part of a run
            run("", WARM_UP_EVENTS)
        print("| Topic | Events/s | Seconds | The connector's CPU, s |\n|---|--:|--:|--:|")
        for form, name in {"": "Upswell's own", "json": "Nested JSON", "avro": "Avro"}.items():
            if form or spark:
                seconds, cpu = run(form, options.events)
                used = f"{cpu:.1f}" if form else ""
                print(f"| {name} | {options.events / seconds:,.0f} | {seconds:.1f} | {used} |", flush=True)


if __name__ == "__main__":
    main()
