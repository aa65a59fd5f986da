"""Content-based ids for rows that have none, one that a spreadsheet has rounded, or only their row number.

The same file always gives the same ids.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from upswell.core.events.strings import as_arrow, hashes
from upswell.formats.rows import Rows

ROUNDED_ID = r"^[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]+$"
MAX_REMEMBERED = 16_000_000


class IdMaker:
    """Names a row by its content and its number among the file's identical rows.

    So a file loaded twice doubles nothing, while two identical rows in one file are two posts.
    """

    def __init__(self, openings: list[str]) -> None:
        """`openings` gathers the first rows of the files whose ids count 1, 2, 3."""
        self._openings, self._ids_are_taken = openings, False
        self._seen: list[np.ndarray] = []
        self._made = 0

    def complete(self, rows: Rows) -> Rows:
        columns, faults = rows.fields.columns, rows.fields.faults
        if rows.numbered:
            self._openings.append(rows.content()[0])
            self._ids_are_taken = self._openings[-1] != self._openings[0]
        ids = pl.Series(columns["postId"])
        if self._ids_are_taken:
            ids = ids.clear(len(ids))
        lacking = np.flatnonzero(
            ids.str.contains(f"^$|{ROUNDED_ID}").fill_null(True).to_numpy() & ~faults.found
        )
        if not len(lacking):
            return rows
        deletes = (
            pl.Series(columns["kind"]).gather(lacking).str.contains(r"(?i)^\s*delete\s*$").fill_null(False)
        )
        faults.add(lacking[deletes.to_numpy()], "postId: a delete needs the whole id of its post")
        contents = hashes(rows.content().gather(lacking))
        made = pl.select(pl.format("row-{}-{}", pl.Series(contents), pl.Series(self._numbers(contents))))
        columns["postId"] = as_arrow(ids.scatter(lacking, made.to_series()))
        return replace(rows, messages=None)

    def _numbers(self, contents: np.ndarray) -> np.ndarray:
        made, self._made = self._made, self._made + len(contents)
        order = np.argsort(contents, kind="stable")
        ordered = contents[order]
        counts = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
        for seen in self._seen:
            counts += np.searchsorted(seen, ordered, "right") - np.searchsorted(seen, ordered)
        numbers = np.empty_like(counts)
        numbers[order] = counts
        if made < MAX_REMEMBERED:
            self._seen.append(ordered)
            while len(self._seen) > 1 and len(self._seen[-2]) < 2 * len(self._seen[-1]):
                self._seen[-2:] = [np.sort(np.concatenate(self._seen[-2:]))]
        # To bound memory, later rows go by their place, which is as stable when the file is loaded again.
        places = np.arange(made, self._made)
        return np.where(places < MAX_REMEMBERED, numbers, places)
