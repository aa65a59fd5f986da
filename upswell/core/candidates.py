"""The input of scoring: the tags that could lead one window of one scope, with bounds on their counts."""

import msgspec
import numpy as np


class Candidates(msgspec.Struct):
    """The tags that could lead a list. Each array has one row per tag."""

    tags: np.ndarray  # uint64 hash of the tag's key
    names: list[str]  # most used spelling, without "#"
    low: np.ndarray  # int64: the true count is within [low, high], and `low` is shown as the count
    high: np.ndarray
    authors: np.ndarray  # int64
    previous: np.ndarray  # int64 count in `Window.previous`
    decayed: np.ndarray  # float64 sum of `decay(age)` over the posts
    shape: np.ndarray  # float32, a column for each of `signals.SHAPE`
    ceiling: int  # no tag that is left out has a higher count
    total: int  # uses of all tags in the scope and window, listed or not
    overlaps: dict[int, int] = {}  # tag → posts in its `low` that an alias may have counted twice

    def take(self, rows: np.ndarray) -> "Candidates":
        columns = {name: getattr(self, name)[rows] for name in ROW_ARRAYS}
        return msgspec.structs.replace(self, names=[self.names[row] for row in rows.tolist()], **columns)


ROW_ARRAYS = ("tags", "low", "high", "authors", "previous", "decayed", "shape")
