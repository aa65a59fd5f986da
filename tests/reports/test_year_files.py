import csv
import io
from datetime import date

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from tests.support.services.browser import browser as browser
from upswell.cli.report import report as command
from upswell.core.events.tags import tag_hash
from upswell.core.year_report import (
    Audience,
    Change,
    Leader,
    Moment,
    Month,
    Newcomer,
    Period,
    Streak,
    Top,
    YearReport,
    for_readers,
)
from upswell.reports.year_page import year_page
from upswell.reports.year_table import year_table

MARKUP, FORMULA, HEBREW = '</style><img src=x onerror="alert(1)">', "=1+1", "שלום_2024"
TAGS = ["BadTag", MARKUP, FORMULA, HEBREW, "Long" * 25, "1e5"]
JANUARY_1, MARCH_1 = date(2024, 1, 1), date(2024, 3, 1)


def entries(kind, **fields):
    return [kind(hashtag=tag, count=9_000_000_000 - place, **fields) for place, tag in enumerate(TAGS)]


LEADERS = entries(Leader, authors=7)
STORED = YearReport(
    year=2024,
    zone="Asia/Kolkata",
    first_day=JANUARY_1,
    last_day=MARCH_1,
    partial=True,
    posts=180_000_000_000,
    authors=300_000_000,
    hashtags=9_000_000_000,
    uses=61 * 5,
    days=[5] * 61,
    top=entries(Top, authors=123_456_789, months=[3, 2, 1] + [0] * 9),
    months=[Month(1, 9, LEADERS), Month(2, 0, []), Month(3, 9, LEADERS)],
    moments=entries(Moment, authors=80, date=JANUARY_1, expected=0.2, score=20),
    compared_with=Period(date(2023, 2, 1), date(2023, 3, 1), 9),
    newcomers=entries(Newcomer, authors=7, months=[1] * 12, first_day=MARCH_1),
    risers=entries(Change, previous=1),
    fallers=entries(Change, previous=9_900_000_000),
    streaks=entries(Streak, days=61, first_day=JANUARY_1, last_day=MARCH_1),
    regions=[Audience(f"{tag}/{number}", 9, LEADERS) for tag in TAGS[1:] for number in range(3)],
    languages=[Audience("he", 9, LEADERS)],
)
SHOWN = for_readers(STORED, {tag_hash("#BADTAG")})


def test_a_blocked_tag_is_in_no_list_and_the_lists_still_fill():
    assert "BadTag" not in repr(SHOWN) + year_page(SHOWN) + year_table(SHOWN)
    assert [(entry.rank, entry.hashtag) for entry in SHOWN.months[0].top] == list(enumerate(TAGS[1:], 1))


def test_no_cell_of_the_table_starts_with_a_users_text():
    rows = list(csv.DictReader(io.StringIO(year_table(SHOWN).removeprefix("\ufeff"))))
    assert rows[0]["section"] == "part year"
    assert {row["hashtag"] for row in rows[1:]} == {f"#{tag}" for tag in TAGS[1:]}
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "+", "-", "@", "<"))]
    march = next(row for row in rows if row["section"] == "months" and row["from"] == "2024-03-01")
    assert march["to"] == "2024-03-01"


def test_a_semicolon_in_a_tag_starts_no_cell():
    table = year_table(replace(SHOWN, top=[replace(SHOWN.top[0], hashtag="a;=1+1")]))
    assert ',"#a;=1+1",' in table


def test_only_a_part_year_says_so():
    assert "Part year: 1\xa0January to 1\xa0March 2024" in year_page(SHOWN)
    assert "part year" not in year_page(replace(SHOWN, partial=False)).lower()


def test_a_page_with_every_tag_blocked_has_no_empty_lists():
    page = year_page(for_readers(STORED, set(map(tag_hash, TAGS))))
    assert "Month by month" in page
    assert not [title for title in ("top hashtags", "Newcomers", "streaks<", "By region") if title in page]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["2024", "-o", "year.pdf"], "must end in .html, .json or .csv"),
        (["2024", "-o", "no/such/year.html"], "no/such does not exist"),
        (["24", "-o", "year.html"], "24 is not in the range"),
        (["2024", "--region", "in", "--lang", "hi", "-o", "year.html"], "not both"),
    ],
)
def test_the_command_refuses_bad_arguments_before_any_work(arguments, message):
    result = CliRunner().invoke(command, arguments)
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.servers
@pytest.mark.parametrize(("width", "media"), [(320, "screen"), (1280, "screen"), (690, "print")])
def test_the_page_fits_loads_nothing_and_shows_tags_as_text(browser, width, media):
    with browser.new_context(viewport={"width": width, "height": 800}) as context:
        page, requests = context.new_page(), []
        page.on("request", requests.append)
        page.emulate_media(media=media)
        page.set_content(year_page(SHOWN))

        assert not requests
        assert page.locator("img, script").count() == 0
        assert page.locator(".ranking .tag").all_inner_texts()[:5] == [f"#{tag}" for tag in TAGS[1:]]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert set(page.locator(".tag:dir(rtl)").all_inner_texts()) == {f"#{HEBREW}"}
        assert page.locator(".ranking .name").first.bounding_box()["width"] >= 80
