"""An installation without a speed layer, and a comparison of all that batch makes with the oracle."""

import json
import random
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
from deltalake import DeltaTable

from batch_layer.archive.query import start_archive
from batch_layer.pipeline import run_batch
from batch_layer.runtime.engine import Engine, join_blocks
from tests.support import oracle
from upswell.core.moderation.decisions import asked
from upswell.core.windows import DAY, HOUR
from upswell.storage.cassandra.reports import daily_report
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_STATE, RECENT_HOURS, view_key
from upswell.storage.decisions import decide
from upswell.storage.files import storage_options
from upswell.storage.kafka import Sender, ensure_topics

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


class Installation:
    def __init__(self, settings, spark):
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

    def batch(self, *args, on_spark=False, **options):
        said = []
        engine = Engine(lambda: self.spark) if on_spark else HereEngine()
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
        """Every row of the counts, every daily report and every scope's recent hours."""
        zone, events = ZoneInfo(self.settings.report_zone), self._standing()
        hourly = self.table("hourly_counts").with_columns(pl.col("hour").dt.epoch("ms"))
        assert _rows(hourly, "hour") == _flat(_expected(events, lambda at: at - at % HOUR))
        days = _expected(events, lambda at: datetime.fromtimestamp(at / 1000, zone).date())
        assert _rows(self.table("daily_counts"), "day") == _flat(days)
        for (day, scope), rows in days.items():
            report = daily_report(self.store, day, scope)
            assert report.top(1000) == list(rows.values()), (day, scope)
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

    def _standing(self):
        first, deleted = {}, {event["postId"] for event in self.events if event.get("kind") == "delete"}
        for event in self.events:
            first.setdefault(event["postId"], event)
        return [
            event | {"hashtags": [self.aliases.get(oracle.fold(tag), tag) for tag in event["hashtags"]]}
            for event in first.values()
            if event["postId"] not in deleted and event.get("userId") not in self.banned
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
