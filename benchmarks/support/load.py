"""The load that Upswell is built for, seeded: as columns for an exact count, and as JSON messages.

A post has two tags, so a load holds twice as many events as posts.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from upswell.core.windows import HOUR, MINUTE
from upswell.settings import Settings

HOT_TAG = "WorldCup"
LANGUAGES = ["en", "es", "en", "pt", "ja", "en", "hi", "ar"]
CLIENTS = ["ios", "android", "web", "android", "ios", "desktop"]
LONG_STEMS = [
    "महात्माजयंतीसमारोह",
    "ПоследниеНовостиДня",
    "今日の一番大きなニュース速報",
    "أخبار_اليوم_العاجلة",
]
SENTENCE = "Everyone here is talking about #{} today, see https://example.com/p/{}#top and #{} for more"
LOCAL_SHARE = 0.3
CHUNK = 250_000
DELETE_REACH = 5_800 * 1_800  # half an hour at the design's rate


@dataclass(frozen=True)
class Load:
    posts: int = 5_000_000
    start: int = 1_735_732_800_000
    """Unix milliseconds of the first post."""
    span: int = 15 * MINUTE
    seed: int = 0
    regions: int = 200
    cities: bool = False
    """Regions are paths, country/state/city, with 10 cities to a state and 10 states to a country."""
    authors: int = 1_000_000
    hot: float = 0.1
    """The share of events that HOT_TAG has; 0.5 puts it in every post."""
    head: int = 100_000
    """Tags that recur, by Zipf's law. Each region has some leaders of its own."""
    one_offs: float = 0.19
    """The share of events whose tag is used only once."""
    churn: int = 0
    """Milliseconds after which other tags lead; 0 for never."""
    repeats: float = 0
    """The share of messages that repeat one of the thousand before them."""
    bad: float = 0
    """The share of messages that are not valid events."""
    deletes: bool = False
    """One message in a hundred deletes one of the `DELETE_REACH` posts before it, mostly a recent one."""
    late: float = 0
    """The share of posts that are stamped up to two hours before they are sent, mostly minutes."""
    text: bool = False
    """Tags stand in `text` instead of `hashtags`."""
    long_tags: bool = False

    def chunks(self) -> Iterator[pl.DataFrame]:
        for first in range(0, self.posts, CHUNK):
            numbers = np.arange(first, min(first + CHUNK, self.posts))
            yield self.chunk(first, self.start + numbers * self.span // self.posts)

    def chunk(self, first: int, times: np.ndarray) -> pl.DataFrame:
        """By message: post, deletes, time, author, region, lang, client, tag1, tag2, valid, repeat."""
        random, size = np.random.default_rng([self.seed, first]), len(times)
        posts = np.arange(first, first + size)
        author = (random.random(size) ** 2 * self.authors).astype(np.int64)
        region = self._region_of_author[author]
        tag1, tag2 = (self._tags(random, 2 * posts + slot, region, times) for slot in (0, 1))
        tag2 += tag1 == tag2
        tag1[random.random(size) < 2 * self.hot] = 0
        delays = (random.random(size) < self.late) * random.random(size) ** 4 * 2 * HOUR
        chunk = pl.DataFrame(
            {
                "post": posts,
                "deletes": self._deleted_by(posts),
                "time": times - delays.astype(np.int64),
                "author": author,
                "region": self._region_names.gather(region),
                "lang": pl.Series(LANGUAGES).gather((region + (author % 10 == 0)) % len(LANGUAGES)),
                "client": pl.Series(CLIENTS).gather(author % len(CLIENTS)),
                "tag1": tag1,
                "tag2": tag2,
                "valid": random.random(size) >= self.bad,
            }
        ).with_columns(self._tag_name("tag1"), self._tag_name("tag2"))
        if self.repeats:
            back = random.integers(1, 1_000, size) * (random.random(size) < self.repeats)
            chunk = chunk[np.maximum(np.arange(size) - back, 0)]
        return chunk.with_columns(repeat=~pl.col("post").is_first_distinct() if self.repeats else False)

    def messages(self, chunk: pl.DataFrame) -> pl.Series:
        """The chunk's JSON, as Binary."""
        tags = (
            pl.format(f'"text":"{SENTENCE}"', "tag1", "post", "tag2")
            if self.text
            else pl.format('"hashtags":["{}","{}"]', "tag1", "tag2")
        )
        times = chunk["time"].unique()
        stamps = times.cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")
        fields = pl.format(
            f'"postId":"p{self.seed}_{{}}",{{}},"timestamp":"{{}}",'
            '"region":"{}","lang":"{}","userId":"u{}","client":"{}"',
            *("post", tags, pl.col("time").replace_strict(times, stamps)),
            *("region", "lang", "author", "client"),
        )
        message = pl.concat_str(pl.lit("{"), fields, pl.lit("}"))
        deletion = pl.concat_str(
            pl.lit(f'{{"kind":"delete","postId":"p{self.seed}_'), "deletes", pl.lit('"}')
        )
        message = pl.when(pl.col("deletes") >= 0).then(deletion).otherwise(message)
        if self.bad:
            cut_short, no_id = message.str.head(60), message.str.replace("postId", "id", literal=True)
            message = (
                pl.when("valid").then(message).when(pl.col("post") % 2 == 0).then(cut_short).otherwise(no_id)
            )
        return chunk.select(message.cast(pl.Binary).alias("value")).to_series()

    @property
    def events(self) -> int:
        return 2 * int((self._deleted_by(np.arange(self.posts)) < 0).sum())

    def deleted(self, messages: int) -> pl.Series:
        """The posts that the first messages delete."""
        return pl.Series(np.unique(self._deleted_by(np.arange(50, messages, 100))))

    def _deleted_by(self, numbers: np.ndarray) -> np.ndarray:
        """The post that each message deletes, or -1."""
        spread = (numbers // 100 * 0.618_033_988_7 % 1) ** 4
        back = (spread * np.minimum(numbers, DELETE_REACH)).astype(np.int64) // 100 * 100 + 1
        return np.where((numbers % 100 == 50) & self.deletes, numbers - back, -1)

    def _tags(
        self, random: np.random.Generator, events: np.ndarray, region: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """Positive numbers recur, and negative ones don't."""
        rank = ((self.head + 1) ** random.random(len(events))).astype(np.int64) - 1
        shift = (random.random(len(events)) < LOCAL_SHARE) * (region + 1) * 997
        if self.churn:
            shift += (times - self.start) // self.churn * 7_919
        once = random.random(len(events)) < self.one_offs / (1 - self.hot)
        return np.where(once, -1 - events, 1 + (rank + shift) % self.head)

    def _tag_name(self, column: str) -> pl.Expr:
        number = pl.col(column)
        stem = pl.when(number > 0).then(pl.lit("Topic")).otherwise(pl.lit(f"Once{self.seed}x"))
        name = stem + number.abs().cast(pl.String)
        if self.long_tags:
            name = pl.lit(pl.Series(LONG_STEMS)).gather(number.abs() % len(LONG_STEMS)) + name
        return pl.when(number == 0).then(pl.lit(HOT_TAG)).otherwise(name).alias(column)

    @cached_property
    def _region_of_author(self) -> np.ndarray:
        sizes = 1 / (np.arange(self.regions) + 5)
        return np.random.default_rng(self.seed).choice(self.regions, self.authors, p=sizes / sizes.sum())

    @cached_property
    def _region_names(self) -> pl.Series:
        numbers = range(self.regions)
        return pl.Series([f"c{n // 100}/s{n // 10}/t{n}" if self.cities else f"r{n}" for n in numbers])


def with_corrections(load: Load) -> Load:
    """With the design's share of deletes and late posts."""
    return replace(load, deletes=True, late=0.01)


def uses(chunk: pl.DataFrame) -> pl.DataFrame:
    """One row per event, deleted later or not: post, time, author, region, lang, tag (in one spelling)."""
    counted = chunk.filter("valid", ~pl.col("repeat"), pl.col("deletes") < 0)
    return pl.concat(
        counted.select("post", "time", "author", "region", "lang", tag=slot) for slot in ("tag1", "tag2")
    )


def fill_topic(settings: Settings, load: Load) -> None:
    """Sends the whole load at full speed. Times after now would be capped, so let it end in the past."""
    from upswell.storage.kafka import Sender, ensure_topics

    ensure_topics(settings)
    with Sender(settings) as sender:
        for chunk in load.chunks():
            sender.send(load.messages(chunk).to_list())


def send_steadily(
    settings: Settings, load: Load, events_per_second: float, seconds: float, tick: float = 0.2
) -> Iterator[pl.DataFrame]:
    """Sends posts stamped with the present, and yields each chunk once Kafka has it.

    Ignores the load's `posts` and `span`. It ends on time, so a machine too slow for the rate sends less.
    """
    from upswell.storage.kafka import Sender, ensure_topics

    ensure_topics(settings)
    with Sender(settings) as sender:
        began, sent, elapsed = time.monotonic(), 0, 0.0
        while elapsed < seconds:
            time.sleep(tick - (time.monotonic() - began) % tick)
            elapsed = min(time.monotonic() - began, seconds)
            if due := min(int(elapsed * events_per_second / 2) - sent, CHUNK):
                chunk = load.chunk(sent, np.full(due, time.time_ns() // 1_000_000))
                sender.send(load.messages(chunk).to_list())
                sent += due
                yield chunk
