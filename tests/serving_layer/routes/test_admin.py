"""The moderation calls and commands, against a real API that reviews every new trend."""

import json
from types import SimpleNamespace
from urllib.parse import quote

import msgspec
import pytest
from click.testing import CliRunner

from tests.support import wait_for
from tests.support.services.api import ADMIN, INGEST, Stream, now, serving
from upswell.cli.moderation.moderate import moderate
from upswell.cli.moderation.token import token
from upswell.core.moderation.decisions import Decision
from upswell.storage import recent
from upswell.storage.cassandra.store import Store
from upswell.storage.kafka import Sender, ensure_topics
from upswell.storage.moderators import PREFIX, moderators


@pytest.fixture(scope="module")
def site(make_settings):
    settings = make_settings()
    ensure_topics(settings)
    with Store(settings, 60) as store, Sender(settings) as sender:

        def block_in_kafka_alone(tag):
            decision = Decision(at=1, action="block", subject=tag)
            sender.send([msgspec.json.encode(decision)], settings.moderation_topic)

        block_in_kafka_alone("FromBefore")
        stream = Stream(store)
        stream.publish({"region:before": {"FromBefore": 9, "Later": 8, "Fine": 7}})
        with serving(settings, review_all=True) as client:

            def listed(region, sort="count"):
                answer = client.get("/api/v1/trending", params={"region": region, "sort": sort}).json()
                return {entry["hashtag"]: entry["count"] for entry in answer["trending"]}

            def publish(region, counts):
                stream.publish({f"region:{region}": counts})
                wait_for(lambda: listed(region))

            def admin(method, path, **options):
                return client.request(method, f"/api/v1/admin/{path}", **{"headers": ADMIN} | options)

            yield SimpleNamespace(
                settings=settings,
                first_answer=listed("before"),
                block_in_kafka_alone=block_in_kafka_alone,
                client=client,
                listed=listed,
                publish=publish,
                admin=admin,
            )


@pytest.fixture
def command(site, monkeypatch):
    for name in ("home", "kafka_servers", "kafka_topic", "cassandra_hosts", "cassandra_keyspace"):
        monkeypatch.setenv(f"UPSWELL_{name.upper()}", str(getattr(site.settings, name)))
    monkeypatch.setenv("UPSWELL_REVIEW_ALL", "true")

    def run(*arguments, group=moderate, **options):
        done = CliRunner().invoke(group, arguments, catch_exceptions=False, **options)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


def test_a_block_that_cassandra_lacks_holds_from_the_first_answer(site):
    assert site.first_answer == {"Later": 8, "Fine": 7}
    site.block_in_kafka_alone("later")
    wait_for(lambda: site.listed("before") == {"Fine": 7})


def test_every_call_needs_the_admin_token(site):
    paths = site.client.get("/openapi.json").json()["paths"]
    calls = [(method, path) for path in paths if "/admin/" in path for method in paths[path]]
    assert len(calls) == 20
    for method, path in calls:
        for headers in ({}, INGEST):
            assert site.client.request(method, path, headers=headers).status_code in (401, 403), path


def test_with_review_on_ten_new_tags_wait_and_none_is_public(site):
    names = [f"Fresh{number}" for number in range(10)]
    site.publish("review", dict.fromkeys(names, 40) | {"TooSmall": 2})

    def queue(**params):
        return [held["hashtag"] for held in site.admin("GET", "review", params=params).json()["queue"]]

    def suggested():
        return site.client.get("/api/v1/suggest?q=fresh&region=review").json()["suggestions"]

    assert queue(region="Review") == names
    assert set(names) <= set(queue())
    assert site.listed("review", "trending") == {}
    assert suggested() == []

    site.admin("POST", "review/fresh1/approve").raise_for_status()
    site.admin("POST", "review/%23FRESH2/reject", json={"note": "spam"}).raise_for_status()
    assert site.listed("review", "trending") == {"Fresh1": 40}
    assert [one["text"] for one in suggested()] == ["Fresh1"]
    assert "Fresh2" in site.listed("review")
    assert queue(region="review") == [names[0], *names[3:]]
    decided = site.admin("GET", "review").json()["decided"]
    assert [(one["verdict"], one["note"]) for one in decided[:2]] == [("rejected", "spam"), ("approved", "")]

    for name in names[1:3]:
        site.admin("DELETE", f"review/{name}").raise_for_status()
    assert queue(region="review") == names


def test_a_block_on_an_alias_hides_both_until_it_is_lifted(site):
    site.publish("alias", {"català": 3, "catala": 2, "other": 1})
    site.admin("PUT", "aliases/catala", json={"target": "#català"}).raise_for_status()
    assert site.listed("alias") == {"català": 5, "other": 1}
    assert site.admin("PUT", "blocks/CATALA").json() == {
        "action": "block",
        "subject": "CATALA",
        "changed": True,
        "warning": "The block on #catala hides #català too, through an alias.",
    }
    assert not site.admin("PUT", "blocks/catala").json()["changed"]
    assert site.listed("alias") == {"other": 1}
    assert "#catala hides #català" in site.admin("DELETE", "blocks/català").json()["warning"]
    for path in ("blocks/catala", "aliases/catala"):
        site.admin("DELETE", path).raise_for_status()
    assert site.listed("alias") == {"català": 3, "catala": 2, "other": 1}


def test_a_user_id_may_be_a_url(site):
    user = "https://social.example/users/ann?x=1#me"
    site.admin("PUT", f"bans/{quote(user, safe='')}", json={"note": "Bot"}).raise_for_status()
    [ban] = site.admin("GET", "bans", params={"q": "social.example"}).json()["bans"]
    assert (ban["userId"], ban["note"]) == (user, "Bot")


@pytest.mark.parametrize(
    ("method", "path", "options", "field"),
    [
        ("PUT", "blocks/%23", {}, "tag"),
        ("PUT", "blocks/" + "a" * 501, {}, "tag"),
        ("PUT", "blocks/%23One %23Two", {}, "tag"),
        ("PUT", "bans/a, b, c", {}, "userId"),
        ("POST", "bans", {"json": {"userIds": ["a", ""]}}, "userIds"),
        ("POST", "log/undo", {"json": {"ids": ["none"]}}, "ids"),
        ("GET", "blocks?_=1&limt=3", {}, "limt"),
        ("PUT", "bans/", {}, "userId"),
        ("PUT", "aliases/a", {"json": {}}, "target"),
        ("PUT", "aliases/a", {"json": {"target": "A"}}, "target"),
        ("PUT", "blocks/a", {"json": {"note": "x" * 201}}, "note"),
        ("POST", "blocks", {"content": b"Unseen\na, b"}, "body"),
        ("GET", "review?region=" + "a/" * 20, {}, "region"),
        ("GET", "review?region=in&lang=hi", {}, "region"),
    ],
)
def test_a_bad_call_names_its_field_and_changes_nothing(site, method, path, options, field):
    before = site.admin("GET", "blocks").json()
    answer = site.admin(method, path, **options)
    assert (answer.status_code, [error["field"] for error in answer.json()["errors"]]) == (422, [field])
    assert site.admin("GET", "blocks").json() == before


def test_blocks_export_and_import_by_call_and_by_command(site, command, tmp_path):
    assert site.admin("POST", "blocks", content=b"One\r\n#Two\r\n").json() == {"read": 2, "added": 2}
    assert command("block", "Three", "one", "--note", "=risky") == "Blocked: Three\nBlocked: one\n"
    command("export", "-o", str(tmp_path / "blocks.csv"))
    exported = site.admin("GET", "blocks?format=csv&limit=1").content
    assert exported == (tmp_path / "blocks.csv").read_bytes()

    def blocks():
        return {one["subject"]: one["note"] for one in json.loads(command("list", "blocks", "--json"))}

    before = blocks()
    assert before.items() >= {"one": "=risky", "Two": "", "Three": "=risky"}.items()
    command("unblock", *before)
    assert command("list", "blocks") == "No blocks.\n"
    assert f"added: {len(before)}" in command("import", "-", input=exported)
    assert blocks() == before
    assert site.admin("POST", "blocks", content=exported).json()["added"] == 0


def test_the_commands_review_and_alias(site, command):
    site.publish("cli", {"Waiting": 30, "Waitin": 1})
    assert command("alias", "waitin", "Waiting") == "#waitin counts as #Waiting\n"
    assert command("queue", "--region", "CLI").startswith("#Waiting: 31 uses")
    assert "Waiting" in [held["hashtag"] for held in json.loads(command("queue", "--json"))]
    command("approve", "waiting")
    assert command("queue", "--region", "cli") == "Nothing waits for review.\n"
    wait_for(lambda: site.listed("cli", "trending") == {"Waiting": 31})


def send(site, events):
    lines = "\n".join(map(json.dumps, events))
    answer = site.client.post("/api/v1/events/hashtags/bulk", content=lines, headers=INGEST)
    assert answer.json()["accepted"] == len(events)


def post(number, user, *tags, **fields):
    return {"postId": f"{user}-{number}", "userId": user, "hashtags": list(tags), **fields}


def test_the_accounts_behind_a_tag_are_listed_and_banned_in_one_step(site, command):
    flood = [post(number, "loud", "Behind", region="north", client="script") for number in range(12)]
    others = [
        post(0, "calm", "behind", "other", region="south"),
        post(0, "fresh", "Behind", userCreatedAt=now() - 1000, userWeight=0),
        post(0, "gone", "Behind"),
        {"postId": "gone-0", "kind": "delete"},
        post(0, "editor", "typo"),
        {"postId": "editor-0", "kind": "edit", "hashtags": ["Behind"]},
        post(0, "early", "Behind", timestamp=now() - 7_200_000),
        post(0, "private", "Behind", visibility="direct"),
        {"postId": "nobodys", "hashtags": ["Behind"]},
    ]
    send(site, flood + flood[:3] + others)

    def authors(**params):
        return site.admin("GET", "hashtags/%23BEHIND/authors", params=params).json()

    found = authors()
    assert [(one["userId"], one["posts"], one["tags"], one["signals"]) for one in found["authors"]] == [
        ("loud", 12, 1, ["flooding"]),
        ("calm", 1, 2, []),
        ("editor", 1, 1, []),
        ("fresh", 1, 1, ["new account", "bot"]),
    ]
    assert (found["anonymousPosts"], found["complete"], found["authors"][1]["examples"]) == (
        1,
        True,
        ["calm-0"],
    )
    assert (authors(region="South")["total"], authors(window="24h")["total"]) == (1, 5)
    assert json.loads(command("authors", "behind", "--json")) == found["authors"]

    assert command("authors", "behind", "--signal", "flooding", "--ban").endswith("Banned: 1 account.\n")
    assert site.admin("POST", "bans", json={"userIds": ["loud", "fresh"]}).json() == {"read": 2, "changed": 1}
    assert [one["userId"] for one in authors()["authors"] if one["banned"]] == ["loud", "fresh"]


def test_the_search_for_accounts_reads_a_bounded_number_of_messages(site, monkeypatch):
    since = now()
    send(site, [post(number, f"many{number}", "Bounded") for number in range(300)])
    monkeypatch.setattr(recent, "SLICE", 100)
    everything = recent.RecentMessages(site.settings, since)
    assert (sum(map(len, everything)), everything.complete) == (300, True)
    monkeypatch.setattr(recent, "MOST_MESSAGES", 1)
    newest = recent.RecentMessages(site.settings, since)
    assert sum(map(len, newest)) <= 200 and not newest.complete


def test_a_moderators_token_signs_decisions_until_it_is_revoked(site, command):
    secret = command("create", "night-shift", group=token).strip()
    own = {"Authorization": f"Bearer {secret}"}
    site.admin("PUT", "blocks/Signed", headers=own).raise_for_status()
    (entry,) = site.admin("GET", "log", params={"by": "night-shift"}).json()["log"]
    assert (entry["action"], entry["subject"], entry["by"]) == ("block", "Signed", "night-shift")
    assert site.client.post("/api/v1/events/hashtags", json={"postId": 1}, headers=own).status_code == 401
    with Store(site.settings) as store:
        assert secret.removeprefix(PREFIX) not in repr(moderators(store))
    command("revoke", "night-shift", group=token)
    assert site.admin("GET", "log", headers=own).status_code == 401
    assert "revoked" in command("list", group=token)


def test_the_log_has_every_decision_and_undo_goes_back_one_step(site, command):
    def log():
        return site.admin("GET", "log", params={"q": "logged"}).json()["log"]

    site.admin("PUT", "aliases/Logged", json={"target": "First", "note": "Typo"})
    site.admin("PUT", "aliases/Logged", json={"target": "Second"})
    second, first = log()
    assert (second["undo"], first["undo"], first["by"], first["note"]) == ("alias", None, "admin", "Typo")
    assert site.admin("POST", "log/undo", json={"ids": [first["id"]]}).status_code == 422
    command("undo", second["id"])
    site.admin("DELETE", "aliases/logged", json={"note": "Not needed"})
    assert [(one["action"], one["target"], one["note"]) for one in log()[:2]] == [
        ("unalias", "", "Not needed"),
        ("alias", "First", "Typo"),
    ]
    assert json.loads(command("log", "--search", "logged", "--json")) == log()
    page = site.admin("GET", "log", params={"q": "logged", "action": "alias", "offset": 2, "limit": 1}).json()
    assert page == {"log": [first], "total": 3}


def test_an_erased_user_is_out_of_the_decisions_and_the_accounts_at_once(site):
    send(site, [post(0, "leaver", "Leaving"), post(0, "stayer", "Leaving")])
    site.admin("PUT", "bans/leaver", json={"note": "leaver asked"})
    assert site.admin("GET", "users/leaver").status_code == 404
    answer = site.admin("DELETE", "users/leaver")
    assert (answer.status_code, answer.json()["status"]) == (202, "pending")
    assert site.admin("GET", "users/leaver").json() == answer.json()
    for path in ("log", "bans", "hashtags/Leaving/authors"):
        assert "leaver" not in site.admin("GET", path).text
    assert [
        one["action"]
        for one in site.admin("GET", "log", params={"q": answer.json()["pseudonym"]}).json()["log"]
    ] == ["erase", "ban"]
    assert site.admin("GET", "hashtags/Leaving/authors").json()["total"] == 1


def test_every_command_has_an_example():
    for name in moderate.commands:
        assert f"upswell moderate {name} " in CliRunner().invoke(moderate, [name, "--help"]).output
