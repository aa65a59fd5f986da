"""Spark SQL streaming, with no Python on the path of the events."""

import json
import sys
from functools import reduce

from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as sql
from pyspark.sql.streaming import DataStreamWriter

from upswell.core.windows import MINUTE, floor
from upswell.jvm.spark import spark_session
from upswell.settings import Settings

job = json.loads(sys.argv[1])
LATENESS = 5_000
# A partition's last message moves its clock past the end of the minute, as the next minute's posts would.
IS_LAST = " OR ".join(
    f"(partition = {part} AND offset = {last})" for part, last in job["last_offsets"].items()
)
CLOSING_TIME = job["end"] + LATENESS
TUNING = {
    "spark.sql.shuffle.partitions": job["cores"],
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.streaming.minBatchesToRetain": 2,
    "spark.sql.streaming.maxBatchesToRetainInMemory": 1,
}
SOURCE = {
    "kafka.bootstrap.servers": job["servers"],
    "kafka.max.poll.records": 10_000,
    "subscribe": job["topic"],
    "startingOffsets": "earliest",
    "maxOffsetsPerTrigger": job["batch_messages"],
}


def publish(counts: DataFrame) -> None:
    """Takes end, region, tag, uses."""
    place = sql.expr("row_number() OVER (PARTITION BY region, end ORDER BY uses DESC)")
    leaders = counts.withColumn("place", place).where("place <= 50")
    lines = leaders.selectExpr("concat_ws('|', 'result', end, region, tag, uses, '') AS line")
    print("\n".join(lines.toArrow()["line"].to_pylist()), flush=True)


def built_in_window(posts: DataFrame) -> DataStreamWriter:
    tags = f"explode(IF({IS_LAST}, array_append(hashtags, NULL), hashtags)) AS tag"
    time = f"IF(tag IS NULL, timestamp_millis({CLOSING_TIME}), time) AS time"
    return (
        posts.selectExpr("region", "time", tags)
        .selectExpr("region", "lower(tag) AS tag", time)
        .withWatermark("time", f"{LATENESS} milliseconds")
        .groupBy(sql.window("time", "5 minutes", "1 minute"), "region", "tag")
        .count()
        .selectExpr("window.end", "region", "tag", "count AS uses")
        .writeStream.foreachBatch(lambda counts, _: publish(counts))
    )


class Minutes:
    """Keeps each batch's counts by the minute in memory, and sums five minutes whenever one closes.

    This avoids Spark's state store, and so would not survive a restart.
    """

    def __init__(self) -> None:
        self.kept: list[tuple[int, DataFrame]] = []
        self.published = floor(job["start"], MINUTE)

    def fold(self, posts: DataFrame, _: int) -> None:
        seen, clock = Observation(), f"IF({IS_LAST}, {CLOSING_TIME}, time)"
        clocks = (
            f"max(IF(partition = {part}, {clock}, NULL)) AS clock{part}" for part in job["last_offsets"]
        )
        counts = (
            posts.withColumn("time", sql.unix_millis("time"))
            .observe(seen, *map(sql.expr, ["max(time) AS last", *clocks]))
            .selectExpr("region", f"time - time % {MINUTE} AS minute", "explode(hashtags) AS tag")
            .repartition("region")  # the only shuffle: all later steps keep to regions
            .groupBy("region", "minute", sql.lower("tag").alias("tag"))
            .count()
            .localCheckpoint()
        )
        times = dict(seen.get)
        self.kept.append((times.pop("last"), counts))
        while self.published + MINUTE <= min(filter(None, times.values())) - LATENESS:
            self.published += MINUTE
            self._close(self.published - 5 * MINUTE, self.published)

    def _close(self, start: int, end: int) -> None:
        self.kept = [(last, counts) for last, counts in self.kept if last >= start]
        minutes = reduce(DataFrame.union, (counts for _, counts in self.kept))
        window = minutes.where(f"minute >= {start} AND minute < {end}")
        sums = window.groupBy("region", "tag").agg(sql.sum("count").alias("uses"))
        publish(sums.withColumn("end", sql.timestamp_millis(sql.lit(end))))


settings = Settings(home=job["folder"], cache=job["cache"], spark_memory=job["heap"])
messages = spark_session(settings, "peer", **TUNING).readStream.format("kafka").options(**SOURCE).load()
posts = messages.withColumn(
    "post", sql.expr("from_json(string(value), 'hashtags array<string>, timestamp string, region string')")
).selectExpr("post.region", "post.hashtags", "timestamp(post.timestamp) AS time", "partition", "offset")
writer = built_in_window(posts) if job["built_in_window"] else posts.writeStream.foreachBatch(Minutes().fold)
print("started", flush=True)
writer.option("checkpointLocation", f"{job['folder']}/checkpoint").start().awaitTermination()
