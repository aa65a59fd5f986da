"""The shapes of the answers. The docstrings are part of the OpenAPI document."""

from typing import Literal

import msgspec
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from upswell.core.answer import Entry


class Model(BaseModel):
    """For the admin calls, which FastAPI validates and encodes."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class Camel(msgspec.Struct, rename="camel"):
    pass


class Accepted(Camel):
    """Kafka has the event."""

    status: Literal["accepted"]


class Rejection(Camel):
    """A line that is not a valid event. The first line is 1."""

    line: int
    reason: str


class BulkResult(Camel, omit_defaults=True):
    """Kafka has the accepted events. `rejected` lists up to 1,000; past that, `rejectedTotal` counts all."""

    accepted: int
    rejected: list[Rejection]
    rejected_total: int | None = None


class EntryWithSeries(Entry):
    """An entry of a list that was asked for with `series=true`."""

    series: list[int]
    previous_count: int


class Series(Camel):
    """Posts in each bucket since `from`, and how many were expected. The last bucket is still open."""

    step_seconds: int
    counts: list[int]
    expected: list[float] | None


class TagPage(Camel):
    """One tag in one window and scope."""

    hashtag: str
    window: str
    region: str
    lang: str | None
    kind: str
    start: str = msgspec.field(name="from")
    computed_at: str
    exact_until: str | None
    stale: bool
    listed: bool
    rank: int | None
    count: int
    count_bounds: tuple[int, int]
    authors: int
    expected: float | None
    score: float | None
    why: str
    series: Series


class Scopes(Camel):
    """The regions and languages that have data, and the years that have a report."""

    regions: list[str]
    languages: list[str]
    years: list[int]


class Suggestion(Camel):
    """A current hashtag, without `#`, or a current search."""

    text: str
    kind: Literal["hashtag", "search"]
    authors: int


class Suggestions(Camel):
    """Completions of a prefix, those with the most authors first."""

    suggestions: list[Suggestion]
    stale: bool


class MastodonDay(Camel):
    """One day of a tag. All three are numbers in strings; `day` is the Unix time of its start."""

    day: str
    uses: str
    accounts: str


class MastodonTag(Camel):
    """Mastodon's Tag entity, with seven days of history, newest first."""

    name: str
    url: str
    history: list[MastodonDay]


class MastodonInstance(Camel):
    """As much of Mastodon's Instance entity as a client needs."""

    title: str
    version: str


class StreamStatus(Camel):
    """The speed layer. Its totals start again when its state is rebuilt."""

    computed_at: str
    behind_seconds: float
    lag: int
    messages: int
    uses: int
    repeats: int
    set_aside: int
    round_seconds: float
    scopes: int
    refused_scopes: int
    uses_per_second: float | None


class BatchStatus(Camel):
    """The last batch run. `messages` counts the archive's messages by what became of them."""

    cutoff: str
    finished_at: str
    first_post_at: str | None
    messages: dict[str, int]
    live_error: float | None
    gaps: list[tuple[str, str]] = []


class Status(Camel):
    """The health of the pipeline. `problems` is empty where `state` is `ok`."""

    state: Literal["ok", "degraded"]
    problems: list[str]
    kafka: bool
    cassandra: bool
    stream: StreamStatus | None
    batch: BatchStatus | None


class Probe(Camel):
    """The probe passed."""

    status: Literal["ok"]


class DailyEntry(Camel):
    """A tag's exact posts and distinct authors on that day."""

    rank: int
    hashtag: str
    count: int
    authors: int


class DailyTop(Camel):
    """A day's most used tags. `complete` is false for a day that had not ended when it was counted."""

    date: str
    region: str
    lang: str | None
    zone: str
    complete: bool
    counted_until: str
    top: list[DailyEntry]
