"""Twitter's, Mastodon's and Bluesky's records as events. Only tags and what scores them are kept."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

Event = dict[str, Any]
TWITTER_EPOCH = 1_288_834_974_657
TWITTER_NOTICES = {
    "delete",
    "limit",
    "scrub_geo",
    "status_withheld",
    "user_withheld",
    "warning",
    "disconnect",
}
TWITTER_PAGE = {"data", "includes", "meta", "errors", "matching_rules", "__twarc"}
BLUESKY_POST = "app.bsky.feed.post"


def converter_for(record: Any) -> Callable[[Any], list[Event]] | None:
    """The function that gives this record's events, if it is a platform's."""
    if isinstance(record, list):
        return _page if record and converter_for(record[0]) else None
    if not isinstance(record, dict) or not record or "postId" in record:
        return None
    if "did" in record and "time_us" in record:
        return _jetstream
    if isinstance(record.get("account"), dict) and ("visibility" in record or "content" in record):
        return _mastodon
    if isinstance(record.get("statuses"), list):
        return lambda search: _page(search["statuses"])
    if record.keys() <= TWITTER_NOTICES:
        return _twitter_notice
    if record.keys() <= TWITTER_PAGE:
        tweets = _listed(record.get("data"))
        return _twitter_page if not tweets or _is_tweet(tweets[0]) else None
    if (
        "created_at" in record
        and isinstance(record.get("user"), dict)
        and record.keys() & {"id_str", "entities"}
    ):
        return _twitter_v1
    if _is_tweet(record) and record.keys() & {
        "entities",
        "edit_history_tweet_ids",
        "referenced_tweets",
        "__twarc",
    }:
        return lambda tweet: [_twitter_v2(tweet, tweet.get("author") or {}, tweet.get("geo") or {})]
    return None


def events_of(record: Any) -> list[Event]:
    """Raises ValueError, naming the field if it can, for a record that is not as its platform writes it."""
    if record == []:
        return []
    # A stream of tweets may hold some with no more than an id and a text.
    convert = converter_for(record) or (_is_tweet(record) and (lambda tweet: [_twitter_v2(tweet, {}, {})]))
    if not convert:
        if isinstance(record, dict) and "postId" in record:
            return [record]
        raise ValueError("event: not a tweet, a Mastodon status or a Jetstream record")
    try:
        return convert(record)
    except KeyError as error:
        raise ValueError(f"{error.args[0]}: required") from None
    except (TypeError, AttributeError):
        raise ValueError("event: a field's type is not the one that its platform uses") from None


def _page(records: list) -> list[Event]:
    return [event for record in records for event in events_of(record)]


def _listed(value: Any) -> list:
    return value if isinstance(value, list) else [value] if value else []


def _is_tweet(record: Any) -> bool:
    return isinstance(record, dict) and "id" in record and "text" in record


def _twitter_notice(notice: dict) -> list[Event]:
    status = notice.get("delete", {}).get("status")
    return [{"postId": status.get("id_str") or status["id"], "kind": "delete"}] if status else []


def _twitter_v1(tweet: dict) -> list[Event]:
    whole, user = tweet.get("extended_tweet") or tweet, tweet["user"]
    event = {
        "postId": tweet.get("id_str") or tweet["id"],
        "timestamp": _twitter_time(tweet["created_at"]),
        "region": (tweet.get("place") or {}).get("country_code"),
        "lang": tweet.get("lang"),
        "userId": user.get("id_str") or user.get("id"),
        "userCreatedAt": _twitter_time(user.get("created_at")),
        "client": re.sub("<[^>]*>", "", tweet.get("source") or "") or None,
    }
    return [event | _twitter_tags(whole, "text")]


def _twitter_page(page: dict) -> list[Event]:
    # The tweets under `includes` are context, not results.
    users, places = (
        {one["id"]: one for one in page.get("includes", {}).get(kind, [])} for kind in ("users", "places")
    )
    return [
        _twitter_v2(
            tweet,
            users.get(tweet.get("author_id"), {}),
            places.get((tweet.get("geo") or {}).get("place_id"), {}),
        )
        for tweet in _listed(page.get("data"))
    ]


def _twitter_v2(tweet: dict, user: dict, place: dict) -> Event:
    event = {
        "postId": tweet["id"],
        # A tweet's id begins with its time, which the API leaves out unless asked.
        "timestamp": _twitter_time(tweet.get("created_at")) or TWITTER_EPOCH + (int(tweet["id"]) >> 22),
        "region": place.get("country_code"),
        "lang": tweet.get("lang"),
        "userId": tweet.get("author_id") or user.get("id"),
        "userCreatedAt": user.get("created_at"),
        "client": tweet.get("source"),
    }
    return event | _twitter_tags(tweet.get("note_tweet") or tweet, "tag")


def _twitter_tags(tweet: dict, name: str) -> Event:
    if tweet.get("entities") is None:
        return {"text": tweet.get("full_text") or tweet.get("text")}
    return {"hashtags": [tag.get(name) or tag["text"] for tag in tweet["entities"].get("hashtags") or []]}


def _twitter_time(text: str | None) -> str | None:
    with suppress(ValueError, TypeError):
        return datetime.strptime(text, "%a %b %d %H:%M:%S %z %Y").isoformat()  # type: ignore[arg-type]
    return text


def _mastodon(status: dict) -> list[Event]:
    if status["visibility"] != "public":
        return []
    event = {
        "postId": status["id"],
        "hashtags": [tag["name"] for tag in status.get("tags") or []],
        "timestamp": status["created_at"],
        "lang": status.get("language"),
        "userId": status["account"].get("id") or status["account"]["acct"],
        "userCreatedAt": status["account"].get("created_at"),
        "client": (status.get("application") or {}).get("name"),
    }
    return [event]


def _jetstream(record: dict) -> list[Event]:
    commit = record.get("commit") or {}
    if commit.get("collection") != BLUESKY_POST:
        return []
    seen = record["time_us"] // 1000
    event = {"postId": f"at://{record['did']}/{BLUESKY_POST}/{commit['rkey']}", "userId": record["did"]}
    if commit["operation"] == "delete":
        return [event | {"kind": "delete", "timestamp": seen}]
    post = commit["record"]
    features = (feature for facet in post.get("facets") or [] for feature in facet["features"])
    tags = [feature["tag"] for feature in features if feature.get("$type") == "app.bsky.richtext.facet#tag"]
    # The author's client sets createdAt, and may set it to anything.
    with suppress(KeyError, ValueError, TypeError):
        if (created := datetime.fromisoformat(post["createdAt"])).tzinfo and created.year > 1973:
            seen = min(seen, round(created.timestamp() * 1000))
    language = next(iter(post.get("langs") or []), None)
    return [event | {"hashtags": tags + (post.get("tags") or []), "timestamp": seen, "lang": language}]
