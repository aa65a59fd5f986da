"""What a trust and safety team does on a running platform: ban from the queue in a browser, and erase."""

import httpx
from playwright.sync_api import expect

from tests.support import wait_for
from tests.support.remains import remains
from tests.support.services.browser import browser as browser
from upswell.clock import now
from upswell.core.windows import DAY, HOUR


def posts(tag, users, region, each=1, **fields):
    return [
        {"postId": f"{tag}-{user}-{n}", "userId": user, "hashtags": [tag], "region": region, **fields}
        for user in users
        for n in range(each)
    ]


def live(platform, region, window="1h", sort="count"):
    rows = platform.get("/api/v1/trending", region=region, window=window, sort=sort)["trending"]
    return {row["hashtag"]: row["count"] for row in rows}


def test_a_moderator_bans_the_accounts_behind_a_held_tag(platform, browser):
    people, flooders = [f"witness-{n}" for n in range(60)], ["seller-1", "seller-2", "seller-3"]
    platform.send(
        posts("Blaze", people, "desk")
        + posts("Blaze", flooders[:1], "desk", 560)
        + posts("BuyNow", flooders, "desk", 150)
    )
    wait_for(lambda: live(platform, "desk") == {"Blaze": 620, "BuyNow": 450})
    assert list(live(platform, "desk", sort="trending")) == ["Blaze"]
    assert platform.get("/api/v1/suggest", q="buyn")["suggestions"] == []
    token = platform.run("token", "create", "night-shift").stdout.strip()

    expect.set_options(timeout=60_000)
    with browser.new_context(base_url=platform.url) as context:
        desk, lists = context.new_page(), context.new_page()
        lists.goto("/?region=desk&sort=count")
        expect(lists.locator("tbody .tag")).to_have_text(["#Blaze", "#BuyNow"])
        desk.goto("/?view=moderation")
        desk.get_by_label("Admin token").fill(token)
        desk.keyboard.press("Enter")
        expect(desk.locator(".held", has_text="#Blaze").locator(".badge")).to_have_text("Not held")
        expect(desk.locator(".held", has_text="#BuyNow").locator(".badge")).to_have_text("Held")
        desk.get_by_role("link", name="Accounts behind BuyNow").click()
        expect(desk.locator("tbody .name > .tag")).to_have_text(flooders)
        desk.get_by_role("button", name="Choose all").click()
        desk.get_by_label("Note").fill("Flood")
        desk.get_by_role("button", name="Ban 3 accounts").click()
        expect(desk.locator("tbody .badge", has_text="banned")).to_have_count(3)

        expect(lists.locator("tbody .tag")).to_have_text(["#Blaze"])
        wait_for(lambda: live(platform, "desk", sort="trending") == {"Blaze": 60})
        desk.get_by_role("link", name="Log").click()
        desk.get_by_label("Filter the log").fill("seller")
        expect(desk.locator("tbody .name")).to_contain_text(
            [f"Banned {user}night-shift" for user in flooders[::-1]]
        )
        expect(desk.locator("tbody .note").first).to_contain_text("Flood")


def test_one_persons_search_is_in_no_public_answer(platform):
    searches = [{"text": "lonely query", "userId": "one"}] * 9 + [
        {"text": "lovely day", "userId": n} for n in range(5)
    ]
    platform.send(
        {"postId": f"query-{n}", "kind": "search", "region": "quiet", **one} for n, one in enumerate(searches)
    )
    scope = {"region": "quiet", "kind": "search"}
    for sort in ("trending", "count", "authors", "zscore", "velocity", "decayed"):
        rows = wait_for(lambda sort=sort: platform.get("/api/v1/trending", sort=sort, **scope)["trending"])
        assert [row["hashtag"] for row in rows] == ["lovely day"]
    assert "lonely" not in httpx.get(f"{platform.url}/api/v1/suggest?q=lo&region=quiet", timeout=60).text
    assert platform.get("/api/v1/hashtags/lonely query", **scope)["count"] == 0


def test_an_erased_user_leaves_no_byte_and_no_rebuild_brings_them_back(platform):
    user, secrets = "zq-erased-user", [b"zq-erased", b"zqprivate"]
    own = [
        *posts("Shared", [user], "erasing", text="zqprivate words"),
        *posts("ZqPrivateTag", [user], "erasing", timestamp=now() - 3 * DAY),
        *posts("ZqPrivateRecent", [user], "erasing", timestamp=now() - 3 * HOUR),
        {"postId": "zq-query", "kind": "search", "text": "zqprivate query", "userId": user},
        {"postId": f"Shared-{user}-0", "kind": "edit", "text": "zqprivate #Shared #ZqPrivateEdit"},
    ]
    platform.send(own + posts("Shared", "abcde", "erasing"))
    platform.admin("PUT", f"bans/{user}")
    platform.admin("DELETE", f"bans/{user}")
    platform.run("batch")
    wait_for(lambda: live(platform, "erasing").get("Shared") == 6)
    assert {"messages", "uses", "live_views", "moderation"} <= set(remains(platform.settings, secrets))

    def check():
        for window in ("1h", "24h"):
            wait_for(lambda window=window: live(platform, "erasing", window) == {"Shared": 5})
        assert remains(platform.settings, secrets) == {}

    said = platform.run("erase", user).stdout
    assert "erased 5 messages, 4 posts among them, and the id in 2 decisions" in said and "expires by" in said
    assert platform.admin("GET", f"users/{user}")["status"] == "done"
    check()
    platform.run("stream", "--rebuild")
    platform.run("batch", "rebuild", "--recount")
    check()
