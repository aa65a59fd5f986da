"""Our trends in the shape of Mastodon's, so that its clients can read them."""

import datetime as dt
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import numpy as np

from serving_layer.cache.poller import Published
from serving_layer.cache.views import Views
from serving_layer.http.parameters import MOST_K, Audience
from serving_layer.http.schemas import MastodonDay, MastodonTag
from serving_layer.query.lists import merged_list
from serving_layer.query.series import bucket_counts, bucket_edges
from upswell.core.windows import ONE_DAY, ONE_HOUR, SECOND

DAYS = 7


def mastodon_tags(
    views: Views, published: Published, where: Audience, page: slice, site: str
) -> list[MastodonTag]:
    """The hour's trends, then the day's: on a small site an hour often has none."""
    scope = where.scope()
    hour, day = (merged_list(views, scope, window, published) for window in (ONE_HOUR, ONE_DAY))
    names: dict[int, str] = {}
    for one in (hour, day):
        for row in one.ranker.leaders("trending", MOST_K):
            names.setdefault(int(one.candidates.tags[row]), one.candidates.names[row])
    tags = list(names)[page]
    if not tags:
        return []

    zone = ZoneInfo(views.settings.report_zone)
    today = dt.datetime.fromtimestamp(day.span.end / SECOND, zone).date()
    dates = [today - dt.timedelta(back) for back in range(DAYS)]
    midnights = [int(dt.datetime.combine(date, dt.time(), zone).timestamp()) for date in dates]
    reports = [views.day(published, date, scope) for date in dates]
    hourly = bucket_counts(views, published, scope, ONE_DAY, day.span, tags)
    days_back = (bucket_edges(day.span, ONE_DAY)[:-1, None] < np.array(midnights) * SECOND).sum(axis=1)
    found = day.candidates
    per_post = dict(
        zip(found.tags.tolist(), (found.authors / np.maximum(found.low, 1)).tolist(), strict=True)
    )

    def history(tag: int, hours: np.ndarray, back: int) -> MastodonDay:
        report = reports[back]
        uses, accounts = report.of(tag) if report else (0, 0)
        live = int(hours[days_back == back].sum())
        if live > uses and not (report and report.complete):
            # Authors don't add up across hours, so until batch has the day they are an estimate.
            uses, accounts = live, max(accounts, 1, round(live * per_post.get(tag, 1)))
        return MastodonDay(str(midnights[back]), str(uses), str(accounts))

    place = {"lang": where.lang} if where.lang else {"region": where.region}
    return [
        MastodonTag(
            names[tag],
            f"{site}/?{urlencode({'view': 'tag', 'tag': names[tag], **place})}",
            [history(tag, hours, back) for back in range(DAYS)],
        )
        for tag, hours in zip(tags, hourly, strict=True)
    ]
