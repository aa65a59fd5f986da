"""The shapes of the moderation calls. The docstrings are part of the OpenAPI document."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from serving_layer.http.schemas import Model
from upswell.core.moderation.decisions import MAX_NOTE_LENGTH, Action

Hashtag = Annotated[str, Field(examples=["BadTag"])]
Time = Annotated[str, Field(examples=["2024-12-15T14:30:00Z"])]


class Note(Model):
    """Why, for other moderators."""

    note: Annotated[str, Field(max_length=MAX_NOTE_LENGTH, examples=["Reported by users"])] = ""


class Target(Note):
    """The tag that an alias counts as."""

    target: Annotated[str, Field(min_length=1, examples=["català"])]


class Outcome(Model):
    """Kafka has the decision. `changed` is false if it stood already."""

    action: Action
    subject: Hashtag
    changed: bool


class Imported(Model):
    """The tags that the file held, and how many of them were new or had a new note."""

    read: int
    added: int


class Block(Model):
    hashtag: Hashtag
    note: str
    at: Time


class Blocks(Model):
    blocks: list[Block]
    total: int


class Ban(Model):
    user_id: Annotated[str, Field(examples=["user_17"])]
    note: str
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
    """A tag or search that waits for a verdict."""

    hashtag: str
    kind: str
    region: str
    lang: str | None
    window: str
    count: int
    authors: int
    reason: str


class Review(Model):
    """`scopesLeftOut` counts the narrowest scopes, which only a call that names them searches."""

    queue: list[Held]
    total: int
    scopes_left_out: int
    decided: list[Verdict]
