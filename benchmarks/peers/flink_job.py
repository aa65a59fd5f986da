"""Flink SQL Window Top-N. It runs in Flink's own environment, so it imports nothing of Upswell."""

import json
import sys

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

job = json.loads(sys.argv[1])

# Checkpoints are off, which only favours Flink. Mini-batches don't help: window operators buffer already.
TUNING = {
    "parallelism.default": job["cores"],
    "pipeline.object-reuse": "true",
    "state.backend.type": "hashmap",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
    "taskmanager.memory.managed.size": "512m",
    "table.local-time-zone": "UTC",
    "restart-strategy.type": "none",
}
LOOPBACK = dict.fromkeys(
    [
        "rest.bind-address",
        "rest.address",
        "jobmanager.bind-host",
        "taskmanager.bind-host",
        "taskmanager.host",
    ],
    "127.0.0.1",
)

configuration = Configuration()
for key, value in (
    TUNING | LOOPBACK | {"pipeline.jars": job["connector"], "io.tmp.dirs": job["folder"]}
).items():
    configuration.set_string(key, str(value))
tables = TableEnvironment.create(
    EnvironmentSettings.new_instance().in_streaming_mode().with_configuration(configuration).build()
)

# The last message of a partition moves its clock to the end of the minute. A bounded source would instead
# fire four more windows at its end, which a running job wouldn't have to.
is_last = " OR ".join(f"(part = {part} AND place = {offset})" for part, offset in job["last_offsets"].items())
end = f"TO_TIMESTAMP_LTZ({job['end']}, 3)"
tables.execute_sql(f"""
    CREATE TABLE posts (
        hashtags ARRAY<STRING>, `timestamp` TIMESTAMP_LTZ(3), region STRING,
        part INT METADATA FROM 'partition' VIRTUAL, place BIGINT METADATA FROM 'offset' VIRTUAL,
        WATERMARK FOR `timestamp` AS CASE WHEN {is_last} THEN {end} ELSE `timestamp` - INTERVAL '5' SECOND END
    ) WITH (
        'connector' = 'kafka', 'topic' = '{job["topic"]}',
        'properties.bootstrap.servers' = '{job["servers"]}',
        'scan.startup.mode' = 'earliest-offset', 'properties.max.poll.records' = '10000',
        'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601'
    )""")
tables.execute_sql("""
    CREATE VIEW uses AS
    SELECT region, LOWER(tag) AS tag, `timestamp` FROM posts CROSS JOIN UNNEST(hashtags) AS tags (tag)""")
tables.execute_sql("CREATE TABLE results (line STRING) WITH ('connector' = 'print')")
running = tables.execute_sql("""
    INSERT INTO results
    SELECT CONCAT_WS('|', 'result', CAST(window_end AS STRING), region, tag, CAST(uses AS STRING), '') FROM (
        SELECT *, ROW_NUMBER() OVER (
            PARTITION BY window_start, window_end, region ORDER BY uses DESC
        ) AS place
        FROM (
            SELECT window_start, window_end, region, tag, COUNT(*) AS uses
            FROM TABLE(HOP(TABLE uses, DESCRIPTOR(`timestamp`), INTERVAL '1' MINUTE, INTERVAL '5' MINUTE))
            GROUP BY window_start, window_end, region, tag
        )
    ) WHERE place <= 50""")
print("started", flush=True)
running.wait()
