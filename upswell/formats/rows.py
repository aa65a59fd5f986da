"""What every format is read into: the fields of events as columns of text, not yet validated."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.events.decoding import FIELDS, Faults, Fields
from upswell.core.events.strings import TEXT, as_arrow


@dataclass(frozen=True)
class ReadOptions:
    columns: dict[str, str] = field(default_factory=dict)
    """Field → the column or path that holds it, or "" for none."""
    timezone: str = "UTC"
    date_format: str = ""
    encoding: str = "utf-8"
    tag_separator: str = ""
    reposts: bool = True
    default_time: str = ""
    """For posts that have none: `now`, or Unix milliseconds."""
    mapping: tuple[dict[str, str], dict[str, str]] | None = None
    """The user's own fields and rules, which every JSON record is then read by."""


@dataclass
class Rows:
    fields: Fields
    places: np.ndarray
    """Where each row is in its file, counted in `unit`s from 1."""
    unit: str
    content: Callable[[], pl.Series]
    """All of each row as one text, from which a missing id is made."""
    messages: pl.Series | None = None
    """The rows themselves, if they are events as they stand."""
    skipped: int = 0
    """Records that are not public posts, and so are not among the rows."""
    notes: tuple[str, ...] = ()
    numbered: bool = False
    """Whether these open a table whose ids count 1, 2, 3, as another table's may too."""
    per_tag: bool = False
    """Whether these open a table that has a row for each tag of a post."""
    form: str = "events"
    """What the file was taken for."""
    sources: dict[str, str] = field(default_factory=dict)
    """Field → the column or path that it was read from."""


# Reading is in order, but the work that it leaves to these can be done side by side. One may give a last
# step instead of its rows, which is then taken in order again.
PendingRows = Callable[[], Rows | Callable[[], Rows]]


class Unreadable(Exception):
    """The file holds no posts in any form that is known. Says what was found."""


def fields_of(values: dict[str, pl.Series], faults: Faults) -> Fields:
    """With nulls for the fields that are not among `values`."""
    size = len(faults.found)
    return Fields(
        {
            name: as_arrow(values[name])
            if name in values and values[name].null_count() < size
            else pa.nulls(size, pa.large_list(TEXT) if name == "hashtags" else TEXT)
            for name in FIELDS
        },
        faults,
    )


def rows_of(events: pl.DataFrame, places: np.ndarray, unit: str) -> Rows:
    """From mapped events, each with an id or a `reason`."""
    faults = Faults(len(events))
    faults.add_each(events["reason"])
    fields = fields_of({name: events[name] for name in FIELDS if name in events}, faults)
    # An id that looks rounded is all that such a record is known by.
    return Rows(fields, places, unit, lambda: events["postId"])
