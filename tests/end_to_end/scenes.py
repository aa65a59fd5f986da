"""The posts of the end-to-end tests. Each test has regions of its own, so all can share a batch run."""

import random
from datetime import UTC, datetime

import polars as pl

from tests.support.scenes import CLIENTS, posts, steady
from upswell.clock import now
from upswell.core.windows import DAY, HOUR, MINUTE, SECOND

REGIONS = ["e2e/north", "E2E/South", "e2e/south/port"]
TAGS = ["Fußball", "#FUSSBALL", "schön", "schon", "महात्मा", *(f"topic{number}" for number in range(60))]
AGREEMENT = "agreement"
PAST = datetime.fromtimestamp((now() - 50 * HOUR) / SECOND, UTC)
LATIN = {"català": 3, "catala": 2}
FILLERS = {f"filler{number:02}": 20 - number for number in range(12)}
# Retraction by a ban and by deletes, each with a region and a tag of its own.
SMEARS = {"banned": "smear", "deleted": "smeared"}
MODERATED = {"blocked": {"BADTAG": 100, **FILLERS}, "aliased": LATIN}
MODERATED |= {region: {tag: 100, "news": 10} for region, tag in SMEARS.items()}


def thirty_hours():
    chance, end = random.Random(3), now()
    events = [
        {
            "postId": f"e2e-{number}",
            "userId": f"user-{chance.randrange(150)}",
            "hashtags": chance.choices(TAGS, [1 / rank for rank in range(1, len(TAGS) + 1)], k=2),
            "timestamp": end - chance.randrange(10 * SECOND, 30 * HOUR),
            "region": chance.choice(REGIONS),
        }
        for number in range(3000)
    ]
    return events + chance.sample(events, 100)


def crowds(region, counts, **more):
    """Each post is by an author of its own."""
    return [
        {"postId": f"{tag}-{n}-{region}{more}", "userId": f"{tag}-{n}", "hashtags": [tag], "region": region}
        | more
        for tag, count in counts.items()
        for n in range(count)
    ]


def to_moderate():
    """Each region has the same posts now and two days ago."""
    return [
        post
        for region, counts in MODERATED.items()
        for timestamp in (now() - 10 * SECOND, PAST.isoformat())
        for post in crowds(region, counts, timestamp=timestamp)
    ]


def four_days():
    """Regulars, then a new story, a surge of a regular tag, and a farm of new accounts."""
    end, crowd = now() - 5 * SECOND, {"client": CLIENTS, "region": AGREEMENT}
    regulars = tuple(f"Coffee-{number}" for number in range(90))
    farm = {"client": "bot", "region": AGREEMENT, "userCreatedAt": end - DAY}
    frames = [
        steady("Coffee", 15, 4, end, authors=90, **crowd),
        steady("Trains", 6, 4, end, userId=regulars[:40], authors=40, **crowd),
        posts("Trains", 30, end - 2 * DAY, HOUR, userId=regulars, **crowd),
        posts("Trains", 70, end, MINUTE, userId=regulars, **crowd),
        posts("Quake", 40, end, MINUTE, userId=regulars, **crowd),
        posts("Light", 50, end, MINUTE, userId=regulars, userWeight=0.4, **crowd),
        posts("Farm", 60, end, MINUTE, userId=regulars, **farm),
    ]
    return pl.concat(frames, how="diagonal").sort("timestamp").to_dicts()
