"""An installation without a speed layer, and a comparison of all that batch makes with the oracle."""

import json
import random
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
from confluent_kafka import Consumer, TopicPartition
from deltalake import DeltaTable, write_deltalake

from batch_layer.archive.positions import resume, topic_ids
from batch_layer.archive.query import start_archive
from batch_layer.pipeline import run_batch
from batch_layer.runtime.engine import Engine, join_blocks
from batch_layer.tables import MESSAGES
from tests.support import oracle
from upswell.core.moderation.decisions import asked
from upswell.core.windows import DAY, HOUR
from upswell.storage.cassandra.reports import daily_report
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_STATE, RECENT_HOURS, view_key
from upswell.storage.decisions import decide
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.files import storage_options
from upswell.storage.kafka import Sender, client_config, ensure_topics, watermarks

TAGS = [
    "News",
    "news",
    "NEWS",
    "Fußball",
    "FUSSBALL",
    "català",
    "catala",
    "महात्मा",
    *(f"t{n}" for n in range(30)),
]
REGIONS = [None, "us-east", "IN/KA/Bengaluru", "in/ka", "IN/MH"]


def now():
    return time.time_ns() // 1_000_000


def post(number, at, *tags, **fields):
    stamp = datetime.fromtimestamp(at / 1000, UTC).isoformat(timespec="milliseconds")
    return {"postId": f"p{number}", "hashtags": list(tags), "timestamp": stamp, **fields}


def delete(event):
    return {"postId": event["postId"], "kind": "delete"}


def edit(event, *tags):
    return {"postId": event["postId"], "kind": "edit", "hashtags": list(tags)}


def random_posts(seed, count, start, end):
    chance = random.Random(seed)
    events = []
    for number in range(count):
        tags = chance.choices(TAGS, [1 / (rank + 1) for rank in range(len(TAGS))], k=chance.randint(0, 3))
        event = post(f"{seed}-{number}", chance.randrange(start, end), *tags)
        optional = {
            "region": chance.choice(REGIONS),
            "lang": chance.choice([None, "en", "en-GB", "hi"]),
            "userId": chance.choice([None, *(f"u{n}" for n in range(15))]),
        }
        if number % 17 == 0:
            optional |= {"kind": "search", "text": chance.choice(["world cup", "World Cup", "news"])}
        events.append(event | {name: value for name, value in optional.items() if value})
    return events


class HereEngine(Engine):
    """Runs the same tasks in this process, for tests that make dozens of runs."""

    cores = 3

    def __init__(self):
        super().__init__(lambda: None)

    def run(self, tasks, work):
        return [work(task) for task in tasks]

    def exchange(self, tasks, scatter, shards, gather, relay=None):
        def shuffled(blocks):
            by_shard = defaultdict(list)
            for shard, frames in blocks:
                assert 0 <= shard < shards
                by_shard[shard].append(frames)
            return [(shard, join_blocks(frames)) for shard, frames in by_shard.items()]

        sent = shuffled(block for task in tasks for block in scatter(task))
        if relay:
            sent = shuffled(block for shard, frames in sent for block in relay(shard, frames))
        return [gather(shard, frames) for shard, frames in sent]


class HereArchive:
    """Copies Kafka to `messages` on demand and without Spark, for tests that are not about the archive."""

    def __init__(self, settings):
        self.settings, self.catalog = settings, DeltaCatalog(settings)
        self.logs = {
            name: resume(settings, self.catalog, name, found) for name, found in topic_ids(settings).items()
        }
        self.consumer = Consumer(
            client_config(settings)
            | {"group.id": "tests", "fetch.wait.max.ms": 10, "enable.auto.commit": False}
        )
        starts = [
            TopicPartition(name, *at) for name, (_, offsets) in self.logs.items() for at in offsets.items()
        ]
        self.consumer.assign(starts)
        self.read = sum(start.offset for start in starts)

    def catch_up(self):
        held = sum(high for topic in self.logs for _, high in watermarks(self.settings, topic).values())
        if messages := self.consumer.consume(held - self.read, 60) if held > self.read else []:
            self.read += len(messages)
            rows = [
                (
                    one.topic(),
                    self.logs[one.topic()][0],
                    str(one.partition()),
                    one.offset(),
                    one.timestamp()[1],
                    None,
                    one.value(),
                )
                for one in messages
            ]
            frame = pl.DataFrame(rows, dict(MESSAGES.empty.schema) | {"received": pl.Int64}, orient="row")
            stored = frame.select(MESSAGES.to_disk(name, pl.col(name)) for name in MESSAGES.columns)
            write_deltalake(self.catalog.open(MESSAGES), stored, mode="append")

    def stop(self):
        self.consumer.close()


class Installation:
    def __init__(self, settings, spark=None):
        ensure_topics(settings)
        self.settings, self.spark = settings, spark
        self.sender, self.store = Sender(settings), Store(settings)
        self.events, self.banned, self.aliases = [], set(), {}
        self.query = None

    def close(self):
        self.stop_archive()
        self.sender.close()
        self.store.close()

    def change(self, **settings):
        self.settings = self.settings.model_copy(update=settings)
        self.store.close()
        self.store = Store(self.settings)

    def start_archive(self):
        self.query = start_archive(self.spark, self.settings)

    def archive_here(self):
        self.query = HereArchive(self.settings)

    def stop_archive(self):
        if self.query:
            self.query.stop()
            self.query = None

    def send(self, events):
        time.sleep(0.002)  # so that Kafka stamps them later than those before
        self.sender.send([json.dumps(event).encode() for event in events])
        self.events += events

    def decide(self, action, subject, target=""):
        decide(self.settings, self.store, self.sender, [asked(action, subject, target)])
        if action in ("ban", "unban"):
            self.banned ^= {subject}
        elif action == "alias":
            self.aliases[oracle.fold(subject)] = target
        elif action == "unalias":
            del self.aliases[oracle.fold(subject)]

    def batch(self, *args, on_spark=None, **options):
        said = []
        if isinstance(self.query, HereArchive):
            self.query.catch_up()
        engine = Engine(lambda: on_spark) if on_spark else HereEngine()
        run_batch(self.settings, *args, engine=engine, say=said.append, **options)
        return "\n".join(said)

    @property
    def state(self):
        return self.store.get(BATCH_STATE)

    def delta(self, name):
        return DeltaTable(
            f"{self.settings.data}/{name}", storage_options=storage_options(self.settings.s3_endpoint)
        )

    def table(self, name):
        return pl.DataFrame(self.delta(name).to_pyarrow_table(engine="datafusion"))

    def recent(self, scope="global"):
        return self.store.get(RECENT_HOURS, view_key(self.state.version, scope))

    def check(self):
        self.check_tables()
        self.check_views()

    def check_tables(self):
        """Every row of the counts."""
        events = self._standing()
        hourly = self.table("hourly_counts").with_columns(pl.col("hour").dt.epoch("ms"))
        assert _rows(hourly, "hour") == _flat(_expected(events, lambda at: at - at % HOUR))
        assert _rows(self.table("daily_counts"), "day") == _flat(self._days(events))

    def check_views(self, spelled=str):
        """Every daily report and every scope's recent hours. A corrected report may keep an old spelling."""
        zone, events = ZoneInfo(self.settings.report_zone), self._standing()
        for (day, scope), rows in self._days(events).items():
            report = daily_report(self.store, day, scope)
            found, expected = (
                [(spelled(name), *rest) for name, *rest in top] for top in (report.top(1000), rows.values())
            )
            assert found == expected, (day, scope)
            assert report.total == sum(row.count for row in rows.values())
            end = datetime.combine(day + timedelta(1), datetime.min.time(), zone).timestamp() * 1000
            assert (report.end, report.zone) == (end, zone.key)

        cutoff = self.state.cutoff
        for (inside, scope), rows in _expected(events, lambda at: cutoff - DAY <= at < cutoff).items():
            if inside:
                hours = self.recent(scope)
                counts, authors = hours.counts[:, -24:].sum(1), hours.last_seen[:, -24:].sum(1)
                found = {row for row in zip(hours.names, counts, authors, strict=True) if row[1]}
                assert found == set(rows.values()), scope
                assert (hours.totals[-24:].sum(), hours.ceilings.max()) == (counts.sum(), 0)
                assert (hours.author_hours >= 25).sum() == authors.sum()

    def _days(self, events):
        zone = ZoneInfo(self.settings.report_zone)
        return _expected(events, lambda at: datetime.fromtimestamp(at / 1000, zone).date())

    def _standing(self):
        return [
            event | {"hashtags": [self.aliases.get(oracle.fold(tag), tag) for tag in event["hashtags"]]}
            for event in oracle._standing(self.events)
            if event.get("userId") not in self.banned
        ]


def _expected(events, period_of):
    periods = defaultdict(list)
    for event in events:
        periods[period_of(oracle.time_of(event))].append(event)
    scopes = {
        "global": {},
        **{
            f"region:{path}": {"region": path}
            for path in ("us-east", "in", "in/ka", "in/ka/bengaluru", "in/mh")
        },
        **{f"lang:{lang}": {"lang": lang} for lang in ("en", "hi")},
    }
    return {
        (period, prefix + scope): rows
        for period, some in periods.items()
        for prefix, kind in (("", "post"), ("search:", "search"))
        for scope, where in scopes.items()
        if (rows := oracle.exact_counts(some, kind=kind, **where))
    }


def _flat(expected):
    return sorted((*place, key, *row) for place, rows in expected.items() for key, row in rows.items())


def _rows(table, period):
    return sorted(table.select(period, "scope", "key", "hashtag", "count", "authors").rows())
