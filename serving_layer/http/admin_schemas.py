"""The shapes of the moderation calls. The docstrings are part of the OpenAPI document."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from serving_layer.http.schemas import Model
from upswell.core.moderation.decisions import MAX_NOTE_LENGTH, Action
from upswell.core.moderation.log import LogEntry
from upswell.core.windows import iso

MOST_AT_ONCE = 100_000
Hashtag = Annotated[str, Field(examples=["BadTag"])]
Time = Annotated[str, Field(examples=["2024-12-15T14:30:00Z"])]


class Note(Model):
    """Why, for other moderators."""

    note: Annotated[str, Field(max_length=MAX_NOTE_LENGTH, examples=["Reported by users"])] = ""


class Target(Note):
    """The tag that an alias counts as."""

    target: Annotated[str, Field(min_length=1, examples=["català"])]


class Outcome(Model):
    """Kafka has the decision. `changed` is false if it stood already. `warning` names a side effect."""

    action: Action
    subject: Hashtag
    changed: bool
    warning: str | None = None


class UserIds(Note):
    """Authors to ban, each id exactly as in events."""

    user_ids: Annotated[
        list[str], Field(min_length=1, max_length=MOST_AT_ONCE, examples=[["user_17", "user_42"]])
    ]


class Undo(Note):
    """Entries of the log."""

    ids: Annotated[list[str], Field(min_length=1, max_length=MOST_AT_ONCE)]


class Changed(Model):
    """The decisions that were asked for, and how many of them did not stand already."""

    read: int
    changed: int


class Imported(Model):
    """The tags that the file held, and how many of them were new or had a new note."""

    read: int
    added: int
    unread_columns: list[str] | None = None


class Block(Model):
    hashtag: Hashtag
    note: str
    by: str
    at: Time


class Blocks(Model):
    blocks: list[Block]
    total: int


class Ban(Model):
    user_id: Annotated[str, Field(examples=["user_17"])]
    note: str
    by: str
    at: Time


class Bans(Model):
    bans: list[Ban]
    total: int


class Alias(Block):
    target: Annotated[str, Field(examples=["català"])]


class Aliases(Model):
    aliases: list[Alias]
    total: int


class Verdict(Block):
    verdict: Literal["approved", "rejected"]


@dataclass(frozen=True)
class Held:
    """A tag or search to look at. One that is not `held` only has some suspect accounts."""

    hashtag: str
    kind: str
    region: str
    lang: str | None
    window: str
    count: int
    authors: int
    reason: str
    held: bool


class Review(Model):
    """`scopesLeftOut` counts the narrowest scopes, which only a call that names them searches."""

    queue: list[Held]
    total: int
    scopes_left_out: int
    decided: list[Verdict]


class Author(Model):
    """`tags` counts the distinct tags of all their posts in the window. `examples` are post ids."""

    user_id: str
    posts: int
    tags: int
    signals: list[str]
    client: str | None
    region: str | None
    weight: float | None
    created_at: str | None
    banned: bool
    examples: list[str]


class Authors(Model):
    """Unless it is `complete`, only the newest messages were read, from about the time in `from`."""

    authors: list[Author]
    total: int
    anonymous_posts: int
    window: str
    start: Annotated[Time, Field(serialization_alias="from")]
    complete: bool


class Logged(Model):
    """`undo` is the action that would undo it; null for an erasure, or once a later decision replaced it."""

    id: str
    at: Time
    by: str
    action: Action
    subject: str
    target: str
    note: str
    undo: Action | None

    @classmethod
    def of(cls, entry: LogEntry) -> "Logged":
        one = entry.decision
        told = {name: getattr(one, name) for name in ("by", "action", "subject", "target", "note")}
        return cls(id=entry.id, at=iso(one.at), undo=entry.undo.action if entry.undo else None, **told)


class Log(Model):
    log: list[Logged]
    total: int


class Removed(Model):
    """Archived messages, the posts and searches among them, and the decisions that were about the user."""

    messages: int
    posts: int
    decisions: int


class Erasure(Model):
    """`removed` is whole once it is `done`. `kafkaExpiresAt` is null if the topic drops nothing by age."""

    status: Literal["pending", "done"]
    pseudonym: str
    asked_at: Time
    removed: Removed
    kafka_expires_at: Time | None
