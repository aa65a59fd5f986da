"""ClickHouse, embedded: every scope's top 100 with their authors, in all three windows.

It keeps hashed uses in one unsorted table. A pass for each kind of scope counts all windows, and authors are
counted for the leaders only. Lists are made as often as Upswell makes its own in a backlog. Embedded, nothing
drives a Kafka table's views, so a loop does.
"""

import json
import sys
from datetime import UTC, datetime

from chdb.session import Session

job = json.loads(sys.argv[1])
END = job["end"] // 1000
WINDOWS = {"5m": END - 300, "1h": END - 3_600, "24h": END - 86_400}
SCOPES = {"global": "''", "region": "region", "lang": "lang"}
SETUP = f"""
SET stream_like_engine_allow_direct_select = 1,
    max_threads = {job["cores"]}, max_insert_threads = {job["cores"]},
    date_time_input_format = 'best_effort', input_format_skip_unknown_fields = 1, async_insert = 0;
CREATE TABLE topic (hashtags Array(String), timestamp DateTime('UTC'),
    region String, lang String, userId String)
ENGINE = Kafka SETTINGS kafka_broker_list = '{job["servers"]}', kafka_topic_list = '{job["topic"]}',
    kafka_group_name = '{job["folder"]}', kafka_format = 'JSONEachRow', kafka_commit_on_select = 1,
    kafka_num_consumers = {len(job["last_offsets"])}, kafka_poll_max_batch_size = 250000,
    kafka_max_block_size = 250000, kafka_poll_timeout_ms = 1000;
CREATE TABLE uses (minute DateTime('UTC'), region LowCardinality(String), lang LowCardinality(String),
    region_key UInt64, lang_key UInt64, global_key UInt64, tag String, author UInt32)
ENGINE = MergeTree ORDER BY tuple();
SYSTEM STOP MERGES uses;
"""
INGEST = """
INSERT INTO uses
SELECT toStartOfMinute(timestamp), region, lang, bitXor(hash, cityHash64(region)),
    bitXor(hash, cityHash64(lang)), cityHash64(lower(tag)) AS hash, tag, cityHash64(userId)
FROM topic ARRAY JOIN hashtags AS tag
"""
COUNTS = ", ".join(f"toUInt32(countIf(minute >= {start})) AS count_{name}" for name, start in WINDOWS.items())
RANKED = ", ".join(f"tuple('{name}', count_{name})" for name in WINDOWS)
AUTHORS = ", ".join(f"uniqIf(author, minute >= {start})" for start in WINDOWS.values())


def lists_of(kind: str) -> bytes:
    key = f"{kind}_key"
    session.query(f"""
        CREATE OR REPLACE TABLE leaders ENGINE = Memory AS
        SELECT key, scope, ranked.1 AS window, ranked.2 AS count FROM (
            SELECT {key} AS key, any({SCOPES[kind]}) AS scope, {COUNTS} FROM uses
            WHERE {key} IN (SELECT {key} FROM uses GROUP BY {key} HAVING count() > 3) GROUP BY key
        ) ARRAY JOIN [{RANKED}] AS ranked ORDER BY count DESC LIMIT 100 BY scope, window
    """)
    described = f"""
        SELECT {key} AS key, any(tag) AS tag, [{AUTHORS}] AS authors FROM uses
        WHERE {key} IN (SELECT key FROM leaders) GROUP BY key
    """
    lists = f"SELECT window, scope, tag, count, authors FROM ({described}) AS tags JOIN leaders USING key"
    return session.query(lists, "JSONCompactEachRow").bytes()


session = Session(job["folder"] + "/clickhouse")
for statement in filter(str.strip, SETUP.split(";")):
    session.query(statement)
print("started", flush=True)
posts, listed_at = job["posts"], 0
while listed_at < posts:
    session.query(INGEST)
    read = int(str(session.query("SELECT count() FROM uses", "CSV"))) // 2
    if read >= min(listed_at + job["batch_messages"], posts):
        lists, listed_at = {kind: lists_of(kind) for kind in SCOPES}, read
end = datetime.fromtimestamp(END, UTC).strftime("%Y-%m-%d %H:%M:%S")
for window, scope, tag, count, *_ in map(json.loads, lists["region"].splitlines()):
    if window == "5m":
        print(f"result|{end}|{scope}|{tag.lower()}|{count}|")
sys.stdout.flush()
