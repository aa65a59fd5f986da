"""The archive's Kafka offsets. They are read from the table's statistics, so no checkpoint can disagree with
it.
"""

from contextlib import closing
from typing import NamedTuple

import polars as pl
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from batch_layer.tables import MESSAGES, STARTS
from upswell import clock
from upswell.core.errors import Unavailable
from upswell.settings import Settings
from upswell.storage import kafka
from upswell.storage.delta.catalog import DeltaCatalog

ARCHIVE_LOCK = "archive"


class Position(NamedTuple):
    offset: int  # of the next message
    time: int  # receipt of the message before it, or when the archive began at this offset
    archived: bool  # whether the message before it is in the table


class Archived:
    """The archive at one moment."""

    def __init__(self, catalog: DeltaCatalog) -> None:
        self.files = catalog.listing(MESSAGES, "offset", "received")
        self.starts = catalog.read(STARTS, catalog.files(STARTS)).sort("noted")

    def log(self, topic_id: str) -> str | None:
        logs = self.starts["log"].filter(self.starts["log"].str.starts_with(topic_id))
        return logs[-1] if len(logs) else None

    def positions(self, log: str | None) -> dict[int, Position]:
        begun = self.starts.select("log", "partition", "offset", time="noted", archived=False)
        read = self.files.select(
            "log", "partition", offset=pl.col("high_offset") + 1, time="high_received", archived=True
        )
        rows = pl.concat([begun, read]).filter(pl.col("log").eq_missing(log)).sort("offset", "archived")
        return {int(partition): Position(*position) for _, partition, *position in rows.iter_rows()}

    def read_until(self) -> int:
        """Without asking Kafka: each partition of the newest logs has been archived up to this time."""
        newest = self.starts.filter(pl.col("noted") == pl.col("noted").max().over("topic"))["log"].unique()
        return min((at.time for log in newest for at in self.positions(log).values()), default=0)

    def last_positions(self, topic: str) -> dict[int, Position]:
        """In the topic's newest log, whether or not Kafka still has that."""
        logs = self.starts.filter(topic=topic)["log"]
        return self.positions(logs[-1]) if len(logs) else {}

    def gaps(self) -> list[tuple[int, int]]:
        return sorted(set(self.starts.select("gap_start", "gap_end").drop_nulls().iter_rows()))


def topic_ids(settings: Settings) -> dict[str, str]:
    """A topic that is deleted and made again keeps its name, but gets a new id and new offsets."""
    admin = AdminClient(kafka.client_config(settings))
    topics = TopicCollection([settings.kafka_topic, settings.moderation_topic])
    try:
        answers = admin.describe_topics(topics, request_timeout=kafka.TIMEOUT)
        ids = {name: answer.result().topic_id for name, answer in answers.items()}
    except KafkaException as error:
        raise Unavailable(f"Kafka at {settings.kafka_servers} failed: {error.args[0].str()}") from None
    return {name: f"{found.get_most_significant_bits() % 2**64:016x}" for name, found in ids.items()}


def archive_only_until(settings: Settings) -> int:
    """Receipt of the last event that was archived from a topic that is gone, so that no replay has it."""
    topic = settings.kafka_topic
    files = Archived(DeltaCatalog(settings)).files.filter(topic=topic)
    return max(
        files.filter(~pl.col("log").str.starts_with(topic_ids(settings)[topic]))["high_received"], default=0
    )


def next_message(settings: Settings, topic: str, partition: int, offset: int) -> tuple[int, int] | None:
    """The (offset, receipt) of the first message from an offset on. Transactions leave gaps in offsets."""
    with closing(_consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic, partition, offset)])
        message = consumer.poll(3 * kafka.TIMEOUT)
        fault = message.error() if message is not None else KafkaError(KafkaError._TIMED_OUT)
        if fault and fault.code() != KafkaError._PARTITION_EOF:
            raise Unavailable(f"Reading {topic} from Kafka failed: {fault.str()}")
        return None if message is None or fault else (message.offset() or 0, message.timestamp()[1])


def resume(
    settings: Settings, catalog: DeltaCatalog, topic: str, topic_id: str
) -> tuple[str, dict[int, int]]:
    """The log's name and the offsets to archive from. Where these don't follow on, `starts` records it."""
    archived, held = Archived(catalog), kafka.watermarks(settings, topic)
    now, log = clock.now(), archived.log(topic_id)
    known = archived.positions(log)
    rewound = {number for number, at in known.items() if _rewound(settings, topic, number, at, *held[number])}
    renamed = log is None or bool(rewound)
    if log is None or rewound:
        log = f"{topic_id}-{now}"

    # What a topic that is gone had received after its last archived message can't be known.
    before = archived.last_positions(topic) if not known and topic == settings.kafka_topic else {}
    lost_since = min((at.time for at in before.values()), default=None)

    offsets, starts = {}, []
    for number, (low, high) in held.items():
        at = known.get(number)
        gap = (None, None) if lost_since is None else (lost_since, now)
        offsets[number] = max(at.offset, low) if at else low
        if at and number in rewound:
            offsets[number] = _first_after(settings, topic, number, at.time, high)
        elif at and at.offset < low:
            first = next_message(settings, topic, number, low)
            gap = (at.time, first[1] if first else now)
        if renamed or not at or at.offset < low:
            starts.append((now, topic, log, str(number), offsets[number], *gap))
    if starts:
        catalog.append(STARTS, pl.DataFrame(starts, list(STARTS.columns), orient="row"))
    return log, offsets


def _rewound(settings: Settings, topic: str, partition: int, at: Position, low: int, high: int) -> bool:
    """A broker without replicas can lose its last messages in a crash, and then reuses their offsets."""
    if at.offset > high:
        return True
    if not at.archived or at.offset <= low:
        return False
    last = next_message(settings, topic, partition, at.offset - 1)
    return last is not None and last[0] == at.offset - 1 and last[1] > at.time


def _first_after(settings: Settings, topic: str, partition: int, received: int, high: int) -> int:
    with closing(_consumer(settings)) as consumer:
        found = consumer.offsets_for_times([TopicPartition(topic, partition, received + 1)], kafka.TIMEOUT)
    return found[0].offset if found[0].offset >= 0 else high


def _consumer(settings: Settings) -> Consumer:
    own = {
        "group.id": "upswell-archive",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
        "fetch.wait.max.ms": 20,
        "queued.min.messages": 1,
    }
    return Consumer(kafka.client_config(settings) | own)
