"""Matches the columns of a table, or the keys of flat JSON, with the fields of events by their usual names.

A name that the user chose always wins, and no column serves two fields.
"""

import re
from collections.abc import Sequence

from upswell.formats.rows import Unreadable

# In order of preference, without letter case, spaces or punctuation.
USUAL_NAMES = {
    "postId": "postid idstr tweetid statusid messageid eventid id uuid uri",
    "hashtags": "hashtags hashtag tags tag entitieshashtags hashtagnames tagnames tagname",
    "text": "text fulltext rawcontent content tweet tweettext posttext post message body caption query"
    " desc videodescription captiontext",
    "timestamp": "timestamp createdat datetime timestamputc createdutc createtime postedat publishedat"
    " tweetcreated tweetcreatedat created published creationdate postdate tweetdate date time timestampms ts"
    " createtimeiso takenat creationtime creationtimestamp",
    "region": "region country countrycode",
    "lang": "lang language langs languagecode",
    "userId": "userid authorid accountid useridstr username authorusername userusername screenname"
    " userscreenname handle author user account ownerid owneruserid ownerusername authormetaid"
    " authormetaname authordid authorhandle accountacct pubkey",
    "userWeight": "userweight",
    "userCreatedAt": "usercreatedat authorcreatedat accountcreatedat usercreated",
    "client": "client sourcelabel source",
    "kind": "kind",
    "visibility": "visibility privacy privacystatus",
    # The rest are not fields. Three are flags, and two complete a column of dates.
    "private": "isprivate private privateitem userprotected authorprotected userisprivate",
    "bot": "isbot bot accountbot userbot userisbot authorisbot",
    "repost": "isretweet isrepost isreblog retweet retweetedstatusid retweetedstatusidstr retweetid reblogid"
    " referencedtweetsretweetedid",
    "clock": "time",
    "offset": "timezone",
}
LOOKED_FOR = (
    "Looked for a column or key named hashtags, tags, text or content, and for the records of known"
    " platforms. Name another with --column text=NAME or --column hashtags=NAME."
)


def field_named(word: str) -> str | None:
    """Takes a field's own name or any usual one: `tags`, `time`, `user`."""
    return next((field for field, usual in USUAL_NAMES.items() if _key(word) in usual.split()), None)


def match_columns(names: Sequence[str], chosen: dict[str, str]) -> dict[str, str]:
    """Field → one of `names`. Leaves out a chosen name that is not among them."""
    by_key = {_key(name): name for name in reversed(names)}
    matched = {
        field: name if name in names else by_key[_key(name)]
        for field, name in chosen.items()
        if name and _key(name) in by_key
    }
    # Someone who names the text wants its tags, whatever a column of tags may hold.
    settled = chosen.keys() | ({"hashtags"} if chosen.get("text") else set())
    for field, usual in USUAL_NAMES.items():
        found = (
            by_key[key] for key in usual.split() if key in by_key and by_key[key] not in matched.values()
        )
        if field not in settled and (name := next(found, None)):
            matched[field] = name
    if "hashtags" not in settled | matched.keys() and (numbered := numbered_tags(names, None)):
        matched["hashtags"] = numbered[0]
    return matched


def numbered_tags(names: Sequence[str], first: str | None) -> list[str]:
    """Columns such as `tag2` and `hashtags/1/name`, other than `first`, which must be one of them."""
    numbered = [name for name in names if re.fullmatch(r"(?:hash)?tags?[0-9]+(?:name|text)?", _key(name))]
    return [name for name in numbered if name != first] if first is None or first in numbered else []


def require_columns(names: Sequence[str], chosen: dict[str, str]) -> dict[str, str]:
    matched = match_columns(names, chosen)
    listed = ", ".join(name[:40] for name in names[:30]) or "none"
    for field, name in chosen.items():
        if name and field not in matched:
            raise Unreadable(f"no column is named {name}. Its columns: {listed}.")
    if not matched.keys() & {"hashtags", "text"} and not matched.keys() >= {"postId", "kind"}:
        raise Unreadable(f"no readable post. Its columns: {listed}. {LOOKED_FOR}")
    return matched


def _key(name: str) -> str:
    """`Created At (UTC)` is `createdat`."""
    return re.sub(r"\(utc\)|[\W_]", "", name.casefold())
