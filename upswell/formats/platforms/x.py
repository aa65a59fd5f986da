"""X, or Twitter: API v1.1 and the account archive, API v2, the website's GraphQL, and scrapers' records.

An edited tweet gets a new id, so a post goes by the first id of its history.
"""

from upswell.formats.mapping.records import Mapping
from upswell.formats.platforms.platform import Envelope, Platform, Shape, passed_over, under

EPOCH = 1_288_834_974_657
V2_PAGE = {"data", "includes", "meta", "errors", "matching_rules", "__twarc"}
RETWEETED = "referenced_tweets[type=retweeted]"
WEB_RETWEETED = "legacy.retweeted_status_result.result legacy.retweeted_status_result.result.tweet"
WEB_USER = "core.user_results.result"


def _snowflake(number: int) -> int:
    return EPOCH + (number >> 22)


V1 = Platform(
    "created_at user.id_str | created_at user.id entities | created_at id_str user.id"
    " | created_at id_str entities | created_at id_str edit_info",
    "X's API v1.1 or archive",
    Mapping(
        {
            "postId": "edit_history.initial_tweet_id | edit_info.edit.initialTweetId"
            " | edit_info.initial.editTweetIds | id_str | id",
            "alias": "id_str | id",
            "version": "id_str | id",
            "hashtags": under("retweeted_status .", "extended_tweet.entities.hashtags entities.hashtags"),
            "text": under("retweeted_status .", "extended_tweet.full_text full_text text"),
            "timestamp": "created_at",
            "region": "place.country_code",
            "lang": "lang",
            "userId": "user.id_str | user.id | user_id_str",
            "userCreatedAt": "user.created_at",
            "client": "source",
        },
        {
            "tagged": "entities",
            "edit": "edit_history.edit_tweet_ids.1 | edit_info.edit.initialTweetId"
            " | edit_info.initial.editTweetIds.1",
            "delete": "deleted_at",
            "public": "!user.protected",
            "repost": "retweeted_status.id_str | retweeted_status.id",
        },
    ),
)
V1_DELETE = Platform(
    "delete.status | delete.tweet | user_delete.id",
    "X's notices",
    Mapping(
        {
            "postId": "delete.status.id_str | delete.status.id | delete.tweet.id | user_delete.id",
            "userId": "user_delete.id_str | user_delete.id",
        },
        {"delete": "delete", "erase": "user_delete"},
    ),
)
V2 = Platform(
    "id text edit_history_tweet_ids | id text entities | id text referenced_tweets | id text __twarc",
    "X's API v2",
    Mapping(
        {
            "postId": "edit_history_tweet_ids | id",
            "alias": "id",
            "version": "id",
            "hashtags": under(f"{RETWEETED} .", "note_tweet.entities.hashtags entities.hashtags"),
            "text": under(f"{RETWEETED} .", "note_tweet.text text"),
            "timestamp": "created_at",
            "region": "geo.country_code",
            "lang": "lang",
            "userId": "author_id | author.id",
            "userCreatedAt": "author.created_at",
            "client": "source",
        },
        {
            "tagged": "entities & !note_tweet",
            "edit": "edit_history_tweet_ids.1",
            "public": "!author.protected",
            "repost": "referenced_tweets.type = retweeted",
        },
    ),
    _snowflake,
)
WEB = Platform(
    "legacy.full_text | rest_id legacy.entities legacy.user_id_str",
    "X's website",
    Mapping(
        {
            "postId": "edit_control.initial_tweet_id | edit_control.edit_tweet_ids | rest_id | legacy.id_str",
            "version": "rest_id",
            "hashtags": under(
                f"{WEB_RETWEETED} .",
                "note_tweet.note_tweet_results.result.entity_set.hashtags legacy.entities.hashtags",
            ),
            "text": under(f"{WEB_RETWEETED} .", "note_tweet.note_tweet_results.result.text legacy.full_text"),
            "timestamp": "legacy.created_at",
            "region": "legacy.place.country_code",
            "lang": "legacy.lang",
            "userId": f"legacy.user_id_str | {WEB_USER}.rest_id | user.id_str",
            "userCreatedAt": under(WEB_USER, "core.created_at legacy.created_at"),
            "client": "source | legacy.source",
        },
        {
            "tagged": "legacy.entities & !note_tweet",
            "edit": "edit_control.initial_tweet_id | edit_control.edit_tweet_ids.1",
            "public": f"!{WEB_USER}.legacy.protected & !{WEB_USER}.privacy.protected"
            " & !trusted_friends_info_result",
            "repost": "legacy.retweeted_status_result",
        },
    ),
    _snowflake,
)
SCRAPED = Platform(
    "id date user.id retweetedTweet",
    "snscrape or twscrape",
    Mapping(
        {
            "postId": "id_str | id",
            "hashtags": "retweetedTweet.hashtags | hashtags",
            "text": under("retweetedTweet .", "rawContent content"),
            "timestamp": "date",
            "region": "place.countryCode",
            "lang": "lang",
            "userId": "user.id",
            "userCreatedAt": "user.created",
            "client": "sourceLabel",
        },
        {"public": "!user.protected", "repost": "retweetedTweet.id"},
    ),
)


def _open_page(page: dict) -> list:
    """Joins each tweet with its author, place and original. The tweets under `includes` are no results."""
    data = page.get("data") or []
    tweets = data if isinstance(data, list) else [data]
    users, places, originals = (
        {one["id"]: one for one in page.get("includes", {}).get(kind, [])}
        for kind in ("users", "places", "tweets")
    )

    def joined(tweet: dict) -> dict:
        if "text" not in tweet:
            return tweet
        references = [one for one in tweet.get("referenced_tweets") or [] if one["type"] == "retweeted"]
        return _needed(tweet) | {
            "referenced_tweets": [_needed(originals.get(one["id"], one)) | one for one in references],
            "author": users.get(tweet.get("author_id"), tweet.get("author")),
            "geo": places.get((tweet.get("geo") or {}).get("place_id")),
        }

    return [joined(tweet) for tweet in tweets]


def _needed(tweet: dict) -> dict:
    """Annotations are most of a tweet's size."""
    return {key: value for key, value in tweet.items() if key != "context_annotations"}


def is_v2_page(record: dict) -> bool:
    """A page may be no more than `data`, whose tweets have no more than `id` and `text`."""
    data = record.get("data")
    first = data[0] if isinstance(data, list) and data else data
    is_tweet = isinstance(first, dict) and "id" in first and "text" in first
    return record.keys() <= V2_PAGE and (is_tweet or (bool(record) and not data))


PAGE = Envelope("", _open_page)
SHAPES: list[Shape] = [
    V1,
    WEB,
    SCRAPED,
    V2,
    V1_DELETE,
    passed_over("limit.track | scrub_geo | status_withheld | user_withheld | warning.code | disconnect.code"),
]
