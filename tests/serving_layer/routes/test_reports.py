import numpy as np
from msgspec.structs import replace

from serving_layer.http import examples
from tests.support import wait_for
from tests.support.services.api import ADMIN, tag_hashes
from upswell.core.windows import DAY, HOUR
from upswell.core.year_report import Top
from upswell.storage.cassandra.reports import DAILY_REPORT, REPORTED_UNTIL, DailyReport
from upswell.storage.cassandra.years import YEAR_REPORT

DECEMBER_15 = 1_734_220_800_000


def test_a_day_is_exact_empty_or_not_counted_yet(api, api_store):
    names, counts = ["DayOne", "DaySpam", "DayThree"], np.array([30, 20, 10])
    report = DailyReport("UTC", DECEMBER_15 + DAY, tag_hashes(names), names, counts, counts // 2, 60, 0)
    assert api.get("/api/v1/reports/daily/2024-12-15").status_code == 404
    api_store.put(DAILY_REPORT, report, "2024-12-15", "region:in/ka")
    api_store.put(REPORTED_UNTIL, DECEMBER_15 + DAY + HOUR)

    def day(date, **params):
        return api.get(f"/api/v1/reports/daily/{date}", params=params).json()

    wait_for(lambda: "top" in day("2024-12-15"))
    found = day("2024-12-15", region="IN/KA", k=2)
    assert (found["date"], found["region"], found["complete"]) == ("2024-12-15", "in/ka", True)
    assert found["top"] == [
        {"rank": 1, "hashtag": "DayOne", "count": 30, "authors": 15},
        {"rank": 2, "hashtag": "DaySpam", "count": 20, "authors": 10},
    ]
    assert [day("2024-12-16")[name] for name in ("top", "complete")] == [[], False]
    assert day("0001-01-01")["top"] == []
    assert day("2024-12-17")["status"] == 404

    api.put("/api/v1/admin/blocks/dayspam", headers=ADMIN).raise_for_status()
    assert day("2024-12-15", region="IN/KA", k=2)["top"][1] == {
        "rank": 2,
        "hashtag": "DayThree",
        "count": 10,
        "authors": 5,
    }


def test_a_year_comes_in_three_formats_and_obeys_blocks(api, api_store):
    top = [Top(hashtag=name, count=9, authors=9, months=[0] * 11 + [9]) for name in ("YearSpam", "<b>Kept")]
    api_store.put(YEAR_REPORT, replace(examples.YEAR, top=top), "2024/global")

    def year(format):
        return api.get("/api/v1/reports/year/2024", params={"format": format})

    wait_for(lambda: year("json").is_success)
    for format, media_type in (("json", "application/json"), ("html", "text/html"), ("csv", "text/csv")):
        assert year(format).headers["content-type"].startswith(media_type)
        assert "YearSpam" in year(format).text
    api.put("/api/v1/admin/blocks/yearspam", headers=ADMIN).raise_for_status()
    assert not any("YearSpam" in year(format).text for format in ("json", "html", "csv"))
    assert [(entry["rank"], entry["hashtag"]) for entry in year("json").json()["top"]] == [(1, "<b>Kept")]
    assert "<b>Kept" not in year("html").text
    assert api.get("/api/v1/reports/year/2001").status_code == 404
