"""The posts and decisions of the home, and what the oracle makes of them."""

import random
from datetime import UTC, datetime

from tests.support.oracle import exact_counts, fold

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
YEAR = 2024
YEAR_START, YEAR_END = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp() * 1000) for year in (YEAR, YEAR + 1))
TAGS = ["News", "Fußball", "महात्मा", "català", "catala", "Blocked", "Unblocked", "Unaliased", "rare"]
BLOCKED, BANNED, ALIASES = "blocked", "user-1", {"catala": "català"}
SCOPES = [{}, {"region": "north"}, {"region": "north/port"}, {"lang": "ca"}]
# Every kind of decision, and the lifting of each.
DECISIONS = [
    ("PUT", "blocks/Blocked", {"note": "Slur, “quoted”"}),
    ("PUT", "blocks/Unblocked", None),
    ("DELETE", "blocks/Unblocked", None),
    ("PUT", f"bans/{BANNED}", {"note": "Spam"}),
    ("PUT", "bans/user-2", None),
    ("DELETE", "bans/user-2", None),
    ("PUT", "aliases/catala", {"target": "català"}),
    ("PUT", "aliases/Unaliased", {"target": "News"}),
    ("DELETE", "aliases/Unaliased", None),
    ("POST", "review/Approved/approve", None),
    ("POST", "review/Rejected/reject", None),
    ("POST", "review/Reopened/reject", None),
    ("DELETE", "review/Reopened", None),
]


def posts(name, count, start, end):
    chance = random.Random(name)
    return [
        {
            "postId": f"{name}-{number}",
            "userId": f"user-{chance.randrange(40)}",
            "hashtags": chance.sample(TAGS, 2, counts=range(len(TAGS), 0, -1)),
            "timestamp": chance.randrange(start, end),
            "region": chance.choice(["north", "north/port", "south"]),
            "lang": chance.choice(["en", "ca"]),
        }
        for number in range(count)
    ]


def crowd(name, count, at, **fields):
    """Each by an author of its own."""
    return [
        {"postId": f"{name}-{number}", "userId": f"fan-{name}-{number}", "timestamp": at - 1500 * number}
        | fields
        for number in range(count)
    ]


def deletes(events):
    return [{"postId": event["postId"], "kind": "delete"} for event in events]


class Scene:
    """The events in the order in which they are sent."""

    def __init__(self, now):
        self.day = (now // DAY - 3) * DAY  # of the daily report
        year = posts("year", 120, YEAR_START, YEAR_START + 3 * DAY)
        day = posts("day", 120, self.day, self.day + DAY)
        hours = posts("hours", 300, self.day + DAY, now - 2 * HOUR)
        recent = posts("recent", 100, now - 10 * MINUTE, now)
        self.before_batch = [
            *year,
            *day,
            *hours,
            *recent,
            *recent[:5],
            *deletes(year[:5] + day[:5]),
            *crowd("search", 12, now, kind="search", text="eclipse"),
            *(
                post
                for tag in ("Approved", "Rejected")
                for post in crowd(tag, 40, now, hashtags=[tag], region="spikes")
            ),
        ]
        # Only the archive and the stream's state have these at the upgrade.
        self.after_batch = posts("uncounted", 60, now - 1000, now)
        self.after_upgrade = [*posts("new", 60, now - 1000, now), *recent[5:15], *self.after_batch[:10]]
        latest = sorted(hours, key=lambda post: post["timestamp"])[-10:]
        self.corrections = [
            *deletes(year[5:15] + day[5:15] + latest[:5]),
            *year[:5],  # deleted before the upgrade, and they stay so
            *(post | {"hashtags": ["Repeat"]} for post in day[20:25] + latest[5:]),
            *posts("late", 20, self.day, self.day + DAY),
        ]


def counts(events, start=None, end=None, **scope):
    """Folded tag → (posts, authors), after the ban and the alias. The blocked tag is among them."""
    aliased = [
        event | {"hashtags": [ALIASES.get(tag, tag) for tag in event["hashtags"]]}
        if "hashtags" in event
        else event
        for event in events
    ]
    found = exact_counts(aliased, start, end, banned={BANNED}, **scope)
    return {key: (row.count, row.authors) for key, row in found.items()}


def public_counts(events, start, end, **scope):
    return {key: pair for key, pair in counts(events, start, end, **scope).items() if key != BLOCKED}


def listed(answer):
    """Folded tag → (count, low, high). An alias may widen its target's bounds, as long as they hold."""
    found = {fold(row["hashtag"]): (row["count"], *row["countBounds"]) for row in answer["trending"]}
    return {
        key: (count,) * 3 if key in ALIASES.values() and low <= count <= high else (count, low, high)
        for key, (count, low, high) in found.items()
    }


def true_list(events, answer, **scope):
    """What `listed` must give: so few tags fit any summary, so both bounds are the true count."""
    start, end = (datetime.fromisoformat(answer[name]).timestamp() * 1000 for name in ("from", "computedAt"))
    # `computedAt` is rounded down to the second.
    return {
        key: (count,) * 3 for key, (count, _) in public_counts(events, start, end + 1000, **scope).items()
    }
