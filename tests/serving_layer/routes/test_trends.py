import datetime as dt

import numpy as np
import polars as pl
import pytest
from mastodon import Mastodon

from tests.support import wait_for
from tests.support.services.api import ADMIN, candidates, now, tag_hashes
from upswell.core.scoring.baselines import make_baseline
from upswell.core.scoring.history import History, day_rows, hour_rows, observed_hours
from upswell.core.scoring.signals import SHAPE
from upswell.core.views import BatchState, RecentHours
from upswell.core.windows import DAY, HOUR, MINUTE, WINDOWS, floor, iso
from upswell.storage.cassandra.baselines import BASELINE
from upswell.storage.cassandra.live_v1 import SinceCutoff
from upswell.storage.cassandra.reports import DAILY_REPORT, DailyReport
from upswell.storage.cassandra.views import BATCH_STATE, RECENT_HOURS, view_key

TRENDING = "/api/v1/trending"


def names(api, **params):
    return [entry["hashtag"] for entry in api.get(TRENDING, params=params).json()["trending"]]


def suggested(api, q, **params):
    return [
        one["text"] for one in api.get("/api/v1/suggest", params={"q": q, **params}).json()["suggestions"]
    ]


def test_a_list_has_the_contract_shape(api, publish):
    beat = publish({"region:us-east": {"WorldCup": (90, 40), "Tea": (60, 50), "Lonely": (200, 1)}})
    found = api.get(TRENDING, params={"region": "US-East", "window": "5m", "sort": "count", "k": 2}).json()
    assert [
        (one["rank"], one["hashtag"], one["countBounds"], one["authors"]) for one in found["trending"]
    ] == [
        (1, "Lonely", [200, 200], 1),
        (2, "WorldCup", [90, 90], 40),
    ]
    assert (found["region"], found["exactUntil"], found["stale"]) == ("us-east", None, False)
    assert (found["from"], found["computedAt"]) == (
        iso(WINDOWS["5m"].start(beat.computed_at)),
        iso(beat.computed_at),
    )
    assert names(api, region="us-east") == ["Tea", "WorldCup"]
    assert names(api, region="nowhere") == []


def test_languages_and_searches_are_lists_of_their_own(api, publish):
    publish({"lang:et": {"Tere": 20}, "search:lang:et": {"ilm homme": 9}, "region:in/ka": {"Mysuru": 7}})
    assert names(api, lang="ET-ee") == ["Tere"]
    assert names(api, lang="et", kind="search") == ["ilm homme"]
    scopes = api.get("/api/v1/scopes").json()
    assert scopes["regions"][0] == "global" and "in/ka" in scopes["regions"] and "et" in scopes["languages"]
    assert "in/ka" not in api.get("/api/v1/scopes?kind=search").json()["regions"]


@pytest.mark.parametrize(
    ("url", "field"),
    [
        *((f"trending?k={k}", "k") for k in (0, 101, "ten")),
        *((f"trending?{name}=%21", name) for name in ("window", "sort", "kind", "lang")),
        ("trending?region=a&lang=en", "lang"),
        ("trending?region=a%00b", "region"),
        ("trending?region=" + "a/" * 50, "region"),
        ("suggest", "q"),
        ("hashtags/%23", "tag"),
        ("trends/tags?offset=-1", "offset"),
        *((f"reports/daily/{date}", "date") for date in ("2024-02-30", "1734220800", "today")),
        ("reports/year/20240", "year"),
    ],
)
def test_a_bad_parameter_is_named(api, url, field):
    answer = api.get(f"/api/v1/{url}")
    assert (answer.status_code, answer.headers["content-type"]) == (422, "application/problem+json")
    assert [error["field"] for error in answer.json()["errors"]] == [field]
    assert answer.headers["access-control-allow-origin"] == "*"


def test_unknown_paths_and_methods_are_problems_too(api):
    for answer, status in ((api.get("/api/v1/nothing"), 404), (api.post(TRENDING), 405)):
        assert answer.status_code == answer.json()["status"] == status


def test_a_client_or_cdn_can_cache_and_a_page_can_read(api, publish):
    publish({"region:cdn": {"Old": 9}})
    url = f"{TRENDING}?region=cdn"
    routed, ready, head = api.get(url), api.get(url), api.head(url)
    assert routed.content == ready.content and head.content == b""
    for answer in (routed, ready, head):
        assert answer.headers.get_list("access-control-allow-origin") == ["*"]
        assert answer.headers["cache-control"] == "public, max-age=1"
    known = {"If-None-Match": f'"other", W/{routed.headers["etag"]}'}
    assert api.get(url, headers=known).status_code == api.get(url + "&_=1", headers=known).status_code == 304
    publish({"region:cdn": {"New": 9}})
    assert api.get(url, headers=known).json()["trending"][0]["hashtag"] == "New"

    preflight = {"Origin": "https://example.com", "Access-Control-Request-Method": "GET"}
    assert api.options(url, headers=preflight).headers["access-control-allow-origin"] == "*"
    assert "access-control-allow-origin" not in api.options("/api/v1/admin/blocks", headers=preflight).headers


def test_stale_says_that_the_stream_is_behind_or_has_a_gap(api, publish):
    def stale():
        return [api.get(TRENDING, params={"window": window}).json()["stale"] for window in WINDOWS]

    publish({}, read_until=now() - 2 * MINUTE)
    assert stale() == [True, True, True]
    assert "behind" in api.get("/api/v1/status").json()["problems"][0]
    publish({}, gaps=[(now() - 40 * MINUTE, now() - 30 * MINUTE)])
    assert stale() == [False, True, True]
    publish({})
    assert stale() == [False, False, False]
    assert api.get("/api/v1/status").json()["state"] == "ok"


def test_a_scope_past_the_limit_is_stale_and_not_just_empty(api, publish):
    def stale():
        regions = ("admitted", "refused", "unnamed")
        return [api.get(TRENDING, params={"region": region}).json()["stale"] for region in regions]

    publish({"region:admitted": {"Here": 9}}, refused_scopes=["region:refused"], refused_scope_count=1)
    assert stale() == [False, True, False]
    publish({}, refused_scopes=["region:refused"], refused_scope_count=2)
    assert stale() == [False, True, True]
    publish({})
    assert stale() == [False, False, False]


def test_the_day_joins_exact_hours_to_live_ones(api, api_store, publish):
    moment = now()
    cutoff, counts, none = floor(moment, HOUR), np.zeros((1, 49), np.int64), np.zeros(49, np.int64)
    counts[0, -3:] = 10, 0, 20
    hours = RecentHours(
        cutoff - 49 * HOUR, tag_hashes(["Both"]), ["Both"], counts, counts, none, counts[0], *[None] * 3
    )
    api_store.put(RECENT_HOURS, hours, view_key(1, "region:joined"))
    api_store.put(BATCH_STATE, BatchState(1, cutoff, moment))
    seven = np.array([7])
    since = SinceCutoff(cutoff, seven, seven, seven, seven, seven * 1.0, 0, 7)
    publish({"region:joined": {"Both": 7}}, since, cutoff=cutoff, computed_at=moment)

    asked = {"region": "joined", "window": "24h"}
    found = api.get(TRENDING, params=asked | {"series": "true"}).json()
    (entry,) = found["trending"]
    assert (entry["count"], found["exactUntil"]) == (37, iso(cutoff))
    assert entry["series"] == [0] * 21 + [10, 0, 20, 7]
    page = api.get("/api/v1/hashtags/%23BOTH", params=asked).json()
    assert (page["hashtag"], page["count"], page["rank"], page["listed"]) == ("Both", 37, 1, True)
    assert page["series"] == {"stepSeconds": 3600, "counts": entry["series"], "expected": None}


def test_a_series_moves_with_the_clock_while_its_scope_is_quiet(api, publish):
    moment = now()
    publish({"region:quiet": {"Earlier": 6}}, computed_at=moment - 2 * MINUTE)
    publish({}, computed_at=moment)
    (entry,) = api.get(TRENDING, params={"region": "quiet", "window": "5m", "series": 1}).json()["trending"]
    assert entry["series"] == [0, 0, 0, 6, 0, 0]


def test_a_page_says_why_a_tag_is_not_listed(api, publish):
    publish({"region:small": {"Few": 3}})
    page = api.get("/api/v1/hashtags/few?region=small").json()
    assert (page["listed"], page["rank"], page["authors"]) == (False, None, 3)
    assert "5" in page["why"]


def test_suggestions_complete_tags_and_common_searches(api, publish):
    publish(
        {
            "region:typing": {"Fußball": 30, "Fusion": 2, "Tea": 50},
            "search:region:typing": {"fussball heute": 40, "fuss about my neighbour": 1},
        }
    )
    assert suggested(api, "FUS", region="typing") == ["fussball heute", "Fußball"]
    assert suggested(api, "#fuß", region="typing") == ["Fußball"]
    assert suggested(api, "", region="typing", k=1) == ["Tea"]


def test_an_alias_adds_up_lists_series_and_pages(api, publish):
    publish({"region:alias": {"català": 3, "catala": 2}})
    api.put("/api/v1/admin/aliases/catala", json={"target": "català"}, headers=ADMIN).raise_for_status()
    (entry,) = api.get(TRENDING, params={"region": "alias", "sort": "count", "series": 1}).json()["trending"]
    assert (entry["hashtag"], entry["count"], sum(entry["series"])) == ("català", 5, 5)
    page = api.get("/api/v1/hashtags/catala?region=alias").json()
    assert (page["hashtag"], page["count"]) == ("català", 5)


def pages_of(api, tag, region):
    """Without the name that was asked for."""
    asked = [{"region": region, "window": window} for window in WINDOWS]
    answers = [api.get(f"/api/v1/hashtags/{tag}", params=params) for params in asked]
    return [(answer.status_code, answer.text.replace(tag, "")) for answer in answers]


def test_a_blocked_tag_is_nowhere_and_looks_unused(api, publish):
    scopes = {"region:blocks": {"BADTAG": 100, "BadTag\u200d": 50, "Good": 20, "Fine": 10}}
    publish(scopes | {"search:region:blocks": {"badtag": 9, "buy #BadTag now!": 9, "badtag?": 9, "bread": 9}})
    asked = [f"trending?k=2&sort={sort}&" for sort in ("trending", "count")]
    asked += ["trending?kind=search&", "suggest?q=b&", "trends/tags?"]

    def showing():
        return ["badtag" in api.get(f"/api/v1/{call}region=blocks").text.lower() for call in asked]

    assert all(showing())
    api.put("/api/v1/admin/blocks/BadTag", headers=ADMIN).raise_for_status()
    assert not any(showing())
    assert names(api, region="blocks", k=2) == ["Good", "Fine"]
    assert pages_of(api, "badtag", "blocks") == pages_of(api, "unheard", "blocks")


def test_a_page_has_the_usual_curve_until_its_tag_is_blocked(api, api_store, publish):
    cutoff = floor(now(), HOUR)
    times = np.arange(cutoff - 3 * DAY, cutoff, MINUTE)
    uses = pl.concat(
        pl.DataFrame({"tag": np.full(len(times), tag), "time": times, "author": times})
        for tag in tag_hashes(["Steady", "Dormant"])
    )
    hours = hour_rows(uses)
    totals = hours.group_by("hour").agg(pl.col("count").sum())
    sources = pl.DataFrame(schema={"region": pl.String, "client": pl.String, "count": pl.Int64})
    history = History(hours, day_rows(uses), totals, sources)
    baseline = make_baseline(history, observed_hours(totals, cutoff, int(times[0])), cutoff)
    api_store.put(BASELINE, baseline, view_key(7, "region:usual"))
    api_store.put(BATCH_STATE, BatchState(2, cutoff, now(), baselines=7))
    publish({"region:usual": {"Steady": 60, "Sudden": 40}})

    assert names(api, region="usual") == ["Sudden"]
    for tag in ("steady", "dormant"):
        series = api.get(f"/api/v1/hashtags/{tag}?region=usual").json()["series"]
        assert len(series["expected"]) == len(series["counts"]) == 61
        assert series["expected"][:60] == pytest.approx([1] * 60, abs=0.1)
        api.put(f"/api/v1/admin/blocks/{tag}", headers=ADMIN).raise_for_status()
        assert pages_of(api, tag, "usual") == pages_of(api, "unheard", "usual")


def test_a_held_tag_is_counted_but_not_shown_as_a_trend(api, publish):
    found = candidates({"Bots": (5000, 40), "People": 20, "Others": 30})
    found.shape[0, SHAPE.index("new_accounts")] = 1
    publish({"region:held": found})
    assert names(api, region="held") == ["Others", "People"]
    assert names(api, region="held", sort="count")[0] == "Bots"
    assert suggested(api, "bo", region="held") == []
    page = api.get("/api/v1/hashtags/bots?region=held").json()
    assert (page["count"], page["countBounds"], page["listed"]) == (5000, [5000, 5000], False)
    assert page["why"].startswith("Not trending") and "new" not in page["why"]


def test_mastodons_client_reads_our_trends(api, api_store, publish):
    beat = publish({"global": {f"Tag{n}": (200 - 2 * n, 100 - n) for n in range(30)}})
    midnight = floor(beat.computed_at, DAY)
    earlier = DailyReport(
        "UTC", midnight - DAY, tag_hashes(["Tag0"]), ["Tag0"], np.array([12]), np.array([8]), 12, 0
    )
    api_store.put(DAILY_REPORT, earlier, iso(midnight - 2 * DAY)[:10], "global")
    client = Mastodon(api_base_url=str(api.base_url))
    wait_for(lambda: client.trending_tags()[0].history[2].uses != "0")
    tags = client.trending_tags()
    assert [tag.name for tag in tags] == [f"Tag{n}" for n in range(10)]
    history = tags[0].history
    assert [(int(day.uses), int(day.accounts)) for day in history] == [
        (200, 100),
        (0, 0),
        (12, 8),
        *[(0, 0)] * 4,
    ]
    assert [day.day for day in history] == [
        dt.datetime.fromtimestamp((midnight - back * DAY) / 1000, dt.UTC) for back in range(7)
    ]
    assert api.get(tags[0].url).is_success

    raw = api.get("/api/v1/trends/tags?limit=50&offset=5").json()
    assert [tag["name"] for tag in raw] == [f"Tag{n}" for n in range(5, 25)]
    assert raw[0]["history"][0] == {"day": str(midnight // 1000), "uses": "190", "accounts": "95"}
    api.get("/api/v1/trends/tags?limit=3", headers={"Host": "elsewhere.example"})
    assert "elsewhere" not in api.get("/api/v1/trends/tags?limit=3").text
