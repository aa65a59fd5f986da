"""The examples of the OpenAPI document. They are of the real types, so they can't fall out of date."""

import datetime as dt
import json

from serving_layer.http import schemas
from upswell.core.answer import Answer, Entry
from upswell.core.year_report import Top, YearReport

EVENT = {"postId": "post_12345", "hashtags": ["WorldCup", "#Football"], "region": "us-east", "userId": "u_42"}
EVENT_LINES = (
    f"{json.dumps(EVENT)}\n{json.dumps({'postId': 'post_12346', 'text': 'What a goal #WorldCup'})}\n"
)
BULK_RESULT = schemas.BulkResult(2, [schemas.Rejection(3, "postId: required")])

_SPAN: dict = {
    "window": "5m",
    "region": "us-east",
    "lang": None,
    "kind": "post",
    "start": "2024-12-15T14:25:00Z",
    "computed_at": "2024-12-15T14:30:45Z",
    "exact_until": None,
    "stale": False,
}
_COUNTS: dict = {
    "rank": 1,
    "hashtag": "WorldCup",
    "count": 2847,
    "count_bounds": (2847, 2851),
    "authors": 2203,
    "expected": 412.0,
    "score": 53.7,
}
TRENDING = Answer(trending=[Entry(**_COUNTS)], sort="trending", **_SPAN)
TAG_PAGE = schemas.TagPage(
    listed=True,
    why="Far more authors are using it than is usual at this time.",
    series=schemas.Series(60, [80, 190, 420, 710, 800, 647], [72.0, 72.0, 72.0, 71.0, 71.0, 54.0]),
    **_COUNTS,
    **_SPAN,
)
SCOPES = schemas.Scopes(["global", "in", "in/ka", "us-east"], ["en", "hi"], [2024])
SUGGESTIONS = schemas.Suggestions(
    [schemas.Suggestion("WorldCup", "hashtag", 2203), schemas.Suggestion("world cup final", "search", 310)],
    stale=False,
)
MASTODON = [
    schemas.MastodonTag(
        "WorldCup",
        "https://trends.example.com/?tag=WorldCup",
        [schemas.MastodonDay(str(1734220800 - 86400 * day), "2847", "2203") for day in range(7)],
    )
]
DAILY = schemas.DailyTop(
    date="2024-12-15",
    region="global",
    lang=None,
    zone="UTC",
    complete=True,
    counted_until="2024-12-16T01:00:04Z",
    top=[schemas.DailyEntry(1, "WorldCup", 2847291, 1203117)],
)
YEAR = YearReport(
    year=2024,
    zone="UTC",
    first_day=dt.date(2024, 12, 30),
    last_day=dt.date(2024, 12, 31),
    partial=True,
    posts=900,
    authors=700,
    hashtags=40,
    uses=1800,
    days=[600, 1200],
    top=[Top(rank=1, hashtag="NewYear", count=520, authors=480, months=[0] * 11 + [520])],
)
STATUS = schemas.Status(
    state="ok",
    problems=[],
    kafka=True,
    cassandra=True,
    stream=schemas.StreamStatus("2024-12-15T14:30:45Z", 1.2, 0, 5000, 9800, 12, 3, 0.41, 204, 0, 96.5),
    batch=schemas.BatchStatus(
        "2024-12-15T14:00:00Z", "2024-12-15T14:02:10Z", "2024-12-01T00:00:00Z", {"counted": 4200}, 0.001
    ),
)
METRICS = "# TYPE upswell_stream_lag_messages gauge\nupswell_stream_lag_messages 0.0\n"
