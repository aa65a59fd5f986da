"""What every format is read into."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from upswell.core.events.decoding import Fields


@dataclass(frozen=True)
class ReadOptions:
    columns: dict[str, str] = field(default_factory=dict)
    """Field → the column that holds it, or "" for none."""
    timezone: str = "UTC"
    date_format: str = ""
    encoding: str = "utf-8"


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


# Reading is in order, but the work that it leaves to these can be done side by side.
PendingRows = Callable[[], Rows]


class Unreadable(Exception):
    """The file holds no posts in any form that is known. Says what was found."""
