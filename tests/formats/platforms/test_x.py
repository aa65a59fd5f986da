import json
import zipfile

import pytest

from tests.support.files import Top, write

TIME = "Sat Mar 16 21:30:00 +0000 2024"


def entities(*tags, key="text"):
    return {"hashtags": [{key: tag, "indices": [0, 1]} for tag in tags]}


def tweet(number, *tags, **more):
    return {"id_str": str(number), "created_at": TIME, "full_text": "…", "entities": entities(*tags)} | more


def script(name, key, items):
    return f"window.YTD.{name}.part0 = {json.dumps([{key: item} for item in items], indent=2)};"


def test_the_archive_gives_only_the_accounts_standing_tweets(tmp_path):
    edited = {"edit": {"initialTweetId": "1"}}
    tweets = [
        tweet(2, "tea", edit_info=edited),
        tweet(1, "tae", edit_info={"initial": {"editTweetIds": ["1", "2"]}}),
        tweet(3, "tea", full_text="A long story of #tea and…"),
        tweet(4, "gone"),
    ]
    note = {"createdAt": "2024-03-16T21:30:01.000Z", "core": {"text": "A long story of #tea and #cake"}}
    members = {
        "account.js": script("account", "account", [{"accountId": "42"}]),
        "tweets.js": script("tweets", "tweet", tweets),
        "tweets-part1.js": script("tweets", "tweet", [tweet(5, "tea")]),
        "deleted-tweets.js": script("deleted_tweets", "tweet", [tweet(4, "gone", deleted_at=TIME)]),
        "note-tweet.js": script("note_tweet", "noteTweet", [note]),
        "like.js": script("like", "like", [{"tweetId": "9", "fullText": "#liked"}]),
        "direct-messages.js": script("direct_messages", "dmConversation", [{"text": "#secret"}]),
    }
    with zipfile.ZipFile(tmp_path / "archive.zip", "w") as archive:
        for name, content in members.items():
            archive.writestr(f"data/{name}", content)
            write(tmp_path / "data" / name, content)
    assert (
        Top(tmp_path / "archive.zip").rows == Top(tmp_path / "data").rows == [("tea", 3, 1), ("cake", 1, 1)]
    )


def v2(number, *tags, **more):
    own = {"id": str(number), "text": "…", "author_id": f"u{number}", "created_at": "2024-03-16T21:30:00Z"}
    return own | {"entities": entities(*tags, key="tag")} | more


@pytest.mark.parametrize("order", [1, -1])
def test_an_edited_tweet_is_one_post_with_its_newest_tags(tmp_path, order):
    ids = ["8", "9", "10"]
    versions = [v2(ids[n], f"v{n}", edit_history_tweet_ids=ids[: n + 1]) for n in range(3)]
    assert Top(write(tmp_path / "tweets.jsonl", versions[::order])).rows == [("v2", 1, 1)]


def test_a_page_gives_a_retweet_its_originals_tags(tmp_path):
    page = {
        "data": [
            v2(1, "early", referenced_tweets=[{"type": "retweeted", "id": "7"}], lang="iw"),
            v2(2, "early", referenced_tweets=[{"type": "quoted", "id": "7"}]),
            v2(3, "secret"),
        ],
        "includes": {"tweets": [v2(7, "early", "late")], "users": [{"id": "u3", "protected": True}]},
    }
    path = write(tmp_path / "pages.jsonl", [page, {"meta": {"result_count": 0}}])
    assert Top(path).rows == [("early", 2, 2), ("late", 1, 1)]
    assert Top(path, "--lang", "he").rows == [("early", 1, 1), ("late", 1, 1)]
    assert Top(path, "--no-reposts").rows == [("early", 1, 1)]


def web(number, *tags, **legacy):
    user = {"user_results": {"result": {"rest_id": f"u{number}", "legacy": {"created_at": TIME}}}}
    return {
        "__typename": "Tweet",
        "rest_id": str(number),
        "core": user,
        "legacy": tweet(number, *tags) | legacy,
    }


@pytest.mark.parametrize("scraped", [True, False])
def test_the_websites_form(tmp_path, scraped):
    long = {"note_tweet_results": {"result": {"text": "…", "entity_set": entities("early", "late")}}}
    limited = {"__typename": "TweetWithVisibilityResults", "tweet": web(7, "early") | {"note_tweet": long}}
    tweets = [
        web(1, "early", retweeted_status_result={"result": limited}),
        web(2, "early") | {"quoted_status_result": {"result": web(8, "quoted")}},
    ]
    entries = [{"content": {"itemContent": {"tweet_results": {"result": one}}}} for one in tweets]
    timeline = {"data": {"search": {"timeline": {"instructions": [{"entries": entries}]}}}}
    items = [{"item_id": one["rest_id"], "source_platform": "twitter.com", "data": one} for one in tweets]
    top = Top(write(tmp_path / "x.json", items if scraped else json.dumps(timeline, indent=1)))
    assert (top.rows, top.answer["from"]) == ([("early", 2, 2), ("late", 1, 1)], "2024-03-16T21:30:00Z")
