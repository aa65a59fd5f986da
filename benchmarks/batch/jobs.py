"""One engine's exact hourly counts and authors, from the archive in UPSWELL_HOME. Run by benchmarks.batch.

Each drops repeats, counts a tag once per post, and writes a row per hour, tag and scope: everyone, each
region, each language.
"""

import json
import sys
import time

from upswell.settings import load_settings

began = time.perf_counter()
FIELDS = (
    "postId string, hashtags array<string>, timestamp timestamp, region string, lang string, userId string"
)
COUNTS = """
    SELECT hour, region, lang, tag, count(*) AS count, count(DISTINCT author) AS authors FROM uses
    GROUP BY GROUPING SETS ((hour, tag), (hour, tag, region), (hour, tag, lang))
"""


def upswell(settings) -> None:
    """Also checks each message, and keeps ids, uses, their indexes and five-minute slots for later runs."""
    import polars as pl

    from batch_layer.aggregate.recount import recount
    from batch_layer.archive.end_offsets import unread
    from batch_layer.archive.positions import Archived
    from batch_layer.ingest.messages import ingest
    from batch_layer.pipeline import spark_engine
    from batch_layer.runtime.job_state import commit
    from batch_layer.runtime.recovery import recover
    from upswell.storage.delta.catalog import DeltaCatalog

    catalog, engine = DeltaCatalog(settings), spark_engine(settings)
    job_state = recover(catalog, settings.kafka_topic, recount=True)
    commit(catalog, job_state)
    ingest(engine, catalog, job_state, unread(Archived(catalog), pl.lit(True), {}, {}))
    commit(catalog, job_state)
    recount(engine, catalog, job_state, set(job_state.changed_hours), set())
    commit(catalog, job_state)


def at(settings) -> None:
    """`upswell batch`, with its clock set back to the time that follows on the command line."""
    from batch_layer.pipeline import run_batch
    from upswell import clock

    now = clock.now
    behind = now() - int(sys.argv[2])
    clock.now = lambda: now() - behind
    run_batch(settings, say=lambda text: print(f"{time.perf_counter() - began:7.1f} s  {text}"))


def spark(settings) -> None:
    from upswell.jvm.spark import spark_session

    # Adaptive execution merges these to what the data needs.
    session = spark_session(settings, "plain", **{"spark.sql.shuffle.partitions": 200})
    session.sql(f"""
        WITH parsed AS (
            SELECT from_json(cast(value AS string), '{FIELDS}') AS event, received, offset
            FROM delta.`{settings.data}/messages`
        ), posts AS (
            SELECT event.* FROM parsed
            QUALIFY row_number() OVER (PARTITION BY event.postId ORDER BY received, offset) = 1
        ), uses AS (
            SELECT date_trunc('hour', timestamp) AS hour, region, lang, userId AS author,
                explode(array_distinct(transform(hashtags, tag -> lower(tag)))) AS tag
            FROM posts
        ) {COUNTS}
    """).write.mode("overwrite").parquet(f"{settings.home}/spark")


def duckdb(settings) -> None:
    import duckdb
    from deltalake import DeltaTable

    texts = dict.fromkeys(("postId", "region", "lang", "userId"), "VARCHAR")
    shape = json.dumps(texts | {"hashtags": ["VARCHAR"], "timestamp": "TIMESTAMP"})
    database = duckdb.connect(
        config={
            "temp_directory": f"{settings.home}/spill",
            "memory_limit": settings.spark_memory,
            "preserve_insertion_order": False,
        }
    )
    (settings.home / "duckdb").mkdir(exist_ok=True)
    database.sql(f"""
        COPY (
            WITH parsed AS (
                SELECT unnest(from_json(decode(value), '{shape}')), received, "offset"
                FROM read_parquet({DeltaTable(f"{settings.data}/messages").file_uris()})
            ), posts AS (
                SELECT * FROM parsed
                QUALIFY row_number() OVER (PARTITION BY postId ORDER BY received, "offset") = 1
            ), uses AS (
                SELECT date_trunc('hour', timestamp) AS hour, region, lang, userId AS author,
                    unnest(list_distinct([lower(tag) FOR tag IN hashtags])) AS tag
                FROM posts
            ) {COUNTS}
        ) TO '{settings.home}/duckdb/counts.parquet'
    """)


if __name__ == "__main__":
    {"upswell": upswell, "spark": spark, "duckdb": duckdb, "at": at}[sys.argv[1]](load_settings())
