"""Small made-up histories of posts, and the rankers that `upswell top` makes of them."""

import itertools

import numpy as np
import polars as pl

from upswell.core.events.parsing import parse_messages
from upswell.core.windows import DAY, HOUR, MINUTE, WINDOWS
from upswell.offline.replay import Replay

MONDAY = 20_458 * DAY
NOW = MONDAY + 14 * HOUR + 30 * MINUTE
CLIENTS = ("android", "ios", "web", "desktop")
_ids = itertools.count()


def posts(tag, count, end=NOW, length=4 * MINUTE, authors=None, **fields):
    """Spread evenly over `length`, by a crowd of the tag's own. A tuple's values are given out in turn."""
    numbers = np.arange(count)
    frame = pl.DataFrame(
        {"number": numbers, "timestamp": end - length + (2 * numbers + 1) * length // max(2 * count, 1)}
    )
    author = numbers % (authors or max(count, 1))
    given = {
        name: pl.Series(value).gather(author % len(value)) if isinstance(value, tuple) else pl.lit(value)
        for name, value in fields.items()
    }
    return frame.with_columns(
        postId=pl.format(f"scene{next(_ids)}-{{}}", "number"),
        hashtags=pl.lit([tag]),
        **{"userId": pl.format(f"{tag}-{{}}", pl.lit(pl.Series(author))), **given},
    ).drop("number")


def steady(tag, per_hour, days=8, end=NOW, **fields):
    return posts(tag, round(per_hour * 24 * days), end, days * DAY, **fields)


def parsed(*frames):
    lines = pl.concat(frames, how="diagonal").to_struct("value").struct.json_encode()
    return parse_messages(lines.cast(pl.Binary), 2**60)


def replay(*frames, **options):
    return Replay([parsed(*frames)], **options)


def ranker(*frames, window="1h", at=NOW, **options):
    return next(replay(*frames, **options).rankers(WINDOWS[window], "trending", 100, [at]))


def names(ranker, sort="trending", k=10):
    return [entry.hashtag for entry in ranker.rank(sort, k)]


def entry(ranker, name, sort="count"):
    return next(entry for entry in ranker.rank(sort, 100) if entry.hashtag == name)
