"""The dashboard in headless Chromium, against a real API."""

import re
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from serving_layer.http import examples
from tests.support import wait_for
from tests.support.services.api import ADMIN, ADMIN_TOKEN, Stream, now, serving, tag_hashes
from tests.support.services.browser import browser as browser
from upswell.core.windows import DAY, MINUTE
from upswell.core.year_report import Top
from upswell.storage.cassandra.reports import DAILY_REPORT, REPORTED_UNTIL, DailyReport
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.years import YEAR_REPORT

MARKUP = '<img src=x onerror="window.hacked=1">&amp;'
HEBREW, LONG = "שלום_עולם", "Long" * 60
COUNTS = {"WorldCup": (900, 700), MARKUP: (500, 400), HEBREW: 300, LONG: 200, "Rare": (2, 2)}
VIEWS = {
    "global": COUNTS,
    "region:in/ka": {"Bengaluru": 50},
    "lang:et": {"Tere": 20},
    "search:global": {"<script>window.hacked=1</script>": 30},
}
DECEMBER_15 = 1_734_220_800_000
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def site(browser, make_settings):
    settings = make_settings()
    with Store(settings, 60) as store:
        names, counts = ["WorldCup", MARKUP], np.array([3000, 20])
        day = DailyReport("UTC", DECEMBER_15 + DAY, tag_hashes(names), names, counts, counts // 2, 3020, 0)
        store.put(DAILY_REPORT, day, "2024-12-15", "global")
        store.put(REPORTED_UNTIL, DECEMBER_15 + 2 * DAY)
        top = [Top(hashtag=name, count=78, authors=9, months=list(range(1, 13))) for name in names]
        store.put(YEAR_REPORT, replace(examples.YEAR, top=top), "2024/global")
        with serving(settings, review_all=True) as client:
            for name in ("WorldCup", MARKUP, HEBREW, LONG, "Bengaluru", "Tere", *VIEWS["search:global"]):
                path = f"/api/v1/admin/review/{quote(name, safe='')}/approve"
                wait_for(lambda path=path: client.post(path, headers=ADMIN).is_success)
            yield SimpleNamespace(url=str(client.base_url), client=client, publish=Stream(store).publish)


@pytest.fixture
def page(browser, site):
    """Fails the test on a script error, a breach of the policy, or markup that ran."""
    site.publish(VIEWS)
    faults = []
    with browser.new_context(base_url=site.url, locale="en-GB", timezone_id="UTC") as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on(
            "console",
            lambda line: line.type == "error" and "Failed to load" not in line.text and faults.append(line),
        )
        yield page
        assert page.evaluate("window.hacked") is None
        assert not page.locator("main img[src=x], main script").count()
    assert not faults


def names(page):
    return page.locator("tbody .tag")


def tagged(*tags):
    return [f"#{tag}" for tag in tags]


def sign_in(page, token=ADMIN_TOKEN):
    page.get_by_label("Admin token").fill(token)
    page.keyboard.press("Enter")


def test_the_live_list_shows_tags_as_text_and_follows_the_stream(page, site):
    policy = page.goto("/?sort=count").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    expect(names(page)).to_have_text(tagged(*COUNTS))
    expect(page.locator("tbody .spark")).to_have_count(5)
    expect(page.locator("tbody tr").first.locator(".number")).to_contain_text(["900", "700"])
    assert page.locator("bdi", has_text=HEBREW).evaluate("tag => getComputedStyle(tag).direction") == "rtl"

    followed = page.get_by_role("link", name=HEBREW)
    followed.focus()
    site.publish({"global": COUNTS | {HEBREW: 1000, "Newcomer": 3}}, computed_at=now() + 5000)
    expect(page.locator(".move")).to_have_text(["up 2", "down 1", "down 1", "unchanged", "new", "down 1"])
    expect(followed).to_be_focused()


def test_pickers_keep_their_choice_in_the_url(page):
    page.goto("/")
    page.get_by_label("Region or language").select_option("region=in/ka")
    page.get_by_label("Sort").select_option("authors")
    page.get_by_role("link", name="5 min").press("Enter")
    expect(page).to_have_url(re.compile(r"\?region=in%2Fka&window=5m&sort=authors$"))
    expect(page.get_by_role("link", name="5 min")).to_be_focused()
    page.reload()
    expect(names(page)).to_have_text(["#Bengaluru"])
    page.get_by_label("Region or language").select_option(label="Estonian")
    expect(names(page)).to_have_text(["#Tere"])
    page.go_back()
    expect(page.get_by_label("Region or language")).to_have_value("region=in/ka")
    page.goto("/?kind=search")
    expect(names(page)).to_have_text(list(VIEWS["search:global"]))


def test_the_keyboard_reaches_a_tags_page_through_search(page, site):
    page.goto("/")
    expect(names(page).first).to_be_visible()
    page.keyboard.type("/<im")
    expect(page.get_by_role("listbox").get_by_role("option")).to_contain_text([MARKUP])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"#{MARKUP}")
    expect(page).to_have_title(f"#{MARKUP} · Upswell")
    expect(page.locator(".why")).to_contain_text("Listed")
    expect(page.locator(".curves canvas")).to_be_visible()
    page.get_by_text("Show the numbers").click()
    expect(page.locator("details tbody tr")).to_have_count(61)

    page.goto("/?view=tag&tag=%23rare")
    expect(page.locator(".why")).to_contain_text("Not listed")
    expect(page.locator(".why p")).to_have_text(site.client.get("/api/v1/hashtags/rare").json()["why"])


def test_empty_stale_and_error_states(page, site):
    page.goto("/?region=nowhere")
    expect(page.get_by_text("Nothing is trending")).to_be_visible()
    page.goto("/?window=week")
    expect(page.get_by_role("alert")).to_contain_text("window")
    page.goto("/?view=constructor")
    expect(page.get_by_role("heading", name="No such page")).to_be_visible()

    page.goto("/?sort=count")
    site.publish(VIEWS, read_until=now() - 5 * MINUTE)
    expect(page.get_by_text("may be out of date")).to_be_visible()
    page.context.set_offline(True)
    expect(page.get_by_text("can’t be reached")).to_be_visible()
    expect(names(page)).to_have_count(5)
    page.context.set_offline(False)
    page.get_by_role("link", name="See the pipeline’s health").click()
    expect(page.get_by_text("more than a minute behind")).to_be_visible()
    site.publish(VIEWS, set_aside=1234)
    expect(page.get_by_text("All is well")).to_be_visible()
    expect(page.get_by_text("1,234")).to_be_visible()


def test_reports(page):
    page.goto("/?view=reports&date=2024-12-14")
    expect(page.get_by_text("No reports yet")).to_be_visible()
    page.get_by_role("link", name="Later").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sunday, December 15, 2024")
    expect(names(page)).to_have_text(tagged("WorldCup", MARKUP))
    expect(page.get_by_text("3,000")).to_be_visible()
    page.get_by_role("link", name="Year").click()
    page.get_by_role("spinbutton").fill("2024")
    expect(page.locator("tbody .spark")).to_have_count(2)
    page.get_by_role("link", name="Open the full review").click()
    expect(page).to_have_url(re.compile("reports/year/2024"))
    expect(page.locator("body")).to_contain_text("WorldCup")


def test_the_review_queue_is_behind_the_admin_token(page, site):
    site.publish({"global": COUNTS | {"<b>Held</b>": 80}})
    page.goto("/?view=moderation")
    sign_in(page, "wrong")
    expect(page.get_by_text("That is not the admin token")).to_be_visible()
    sign_in(page)
    page.get_by_role("button", name="Approve <b>Held</b>").click()
    expect(page.get_by_text("Nothing waits for review")).to_be_visible()
    assert "<b>Held</b>" in [
        entry["hashtag"] for entry in site.client.get("/api/v1/trending").json()["trending"]
    ]
    page.get_by_role("button", name="Reopen <b>Held</b>").click()
    expect(page.locator(".held .tag")).to_have_text(["#<b>Held</b>"])
    assert ADMIN_TOKEN not in page.url
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Admin token")).to_be_visible()


def test_blocks_are_added_exported_lifted_and_imported(page, site):
    page.goto("/?view=moderation&tab=blocks")
    sign_in(page)
    page.get_by_label("Tag", exact=True).fill("#<i>a/b?c</i>")
    page.get_by_label("Note").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("td.note")).to_have_text([MARKUP])
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    page.get_by_role("button", name="Unblock").click()
    expect(page.get_by_text("No blocks")).to_be_visible()
    page.get_by_label("File of blocks").set_input_files(download.value.path())
    expect(names(page)).to_have_text(["#<i>a/b?c</i>"])
    assert site.client.get("/api/v1/admin/blocks", headers=ADMIN).json()["blocks"][0]["note"] == MARKUP

    page.get_by_role("link", name="Aliases").click()
    page.get_by_label("Tag", exact=True).fill("same")
    page.get_by_label("Counts as").fill("SAME")
    page.keyboard.press("Enter")
    expect(page.get_by_text("are one tag already")).to_be_visible()


def test_a_typed_list_is_several_decisions_and_a_double_click_only_one(page):
    page.goto("/?view=moderation&tab=bans")
    sign_in(page)
    page.get_by_label("User id").fill("a, b,c")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text(["c", "b", "a"])
    page.get_by_role("button", name="Unban c").click()
    expect(names(page)).to_have_text(["b", "a"])
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_role("link", name="Log").click()
    expect(page.locator("tbody .verb").first).to_have_text("Unbanned")
    expect(names(page).first).to_have_text("c")
    page.get_by_role("button", name="Undo unban c").click()
    expect(page.locator("tbody .verb").first).to_have_text("Banned")


def test_every_page_fits_a_phone_in_the_dark(page):
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto("/?view=moderation")
    sign_in(page)
    views = (
        "live",
        f"tag&tag={LONG}",
        "reports&date=2024-12-15",
        "health",
        "moderation",
        "moderation&tab=aliases",
        "moderation&tab=log",
        f"moderation&tab=accounts&tag={LONG}",
    )
    for view in views:
        page.goto(f"/?view={view}")
        expect(page.locator("main .card").first).to_be_visible()
        expect(page.locator("[aria-busy]")).to_have_count(0)
        spilled = "all => all.filter(one => one.scrollWidth > one.clientWidth).length"
        assert page.locator("html, .rows").evaluate_all(spilled) == 0, view

    def brightness():
        colour = page.locator("html").evaluate("root => getComputedStyle(root).backgroundColor")
        return int(re.search(r"\d+", colour).group())

    assert brightness() < 50
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert brightness() > 200
