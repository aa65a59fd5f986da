"""Exact counts of one shard's uses in every scope, each with its most used spelling."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from upswell.core.counting import count_cells, numbered
from upswell.core.events.membership import scope_levels
from upswell.core.events.spellings import best_spellings
from upswell.core.events.tags import tag_keys


class ExactCount:
    """Takes the columns tag, spelling, author, search, region and lang."""

    def __init__(self, uses: pl.DataFrame) -> None:
        self.tags, self._tag = numbered(uses["tag"].to_numpy())
        _, self._author = numbered(uses["author"].to_numpy())
        self._spellings = uses["spelling"]
        examples = np.empty(len(self.tags), np.int64)
        examples[self._tag] = np.arange(uses.height)
        self._examples = self._spellings.gather(examples)
        self._keys = tag_keys(self._examples)
        # Most uses are spelled like their tag's example, and only the others need to be compared.
        self._unusual = (self._spellings != self._examples.gather(self._tag)).to_numpy()
        self._levels = list(scope_levels(uses))

    def cells(self, period: np.ndarray, slot: np.ndarray | None = None) -> Iterator[pl.DataFrame]:
        """For each level of scopes: period, scope, tag, key, hashtag, and the measures of `count_cells`.

        Takes small numbers for each use. A period of -1 leaves it out.
        """
        for names, scope in self._levels:
            wanted = (scope >= 0) & (period >= 0)
            if wanted.any():
                rows = slice(None) if wanted.all() else np.flatnonzero(wanted)
                yield self._count(
                    rows, period[rows], names, scope[rows], None if slot is None else slot[rows]
                )

    def _count(
        self,
        rows: slice | np.ndarray,
        period: np.ndarray,
        names: pl.Series,
        scope: np.ndarray,
        slots: np.ndarray | None,
    ) -> pl.DataFrame:
        tag_bits, scope_bits = (len(self.tags) - 1).bit_length(), (len(names) - 1).bit_length()
        labels = (period.astype(np.int64) << tag_bits | self._tag[rows]) << scope_bits | scope
        found, measures = count_cells(labels, self._author[rows], slots)
        tag = (found >> scope_bits & (1 << tag_bits) - 1).astype(np.uint32)
        hashtags = self._examples.gather(tag)
        if len(unusual := np.flatnonzero(self._unusual[rows])):
            spellings = self._spellings.gather(unusual if isinstance(rows, slice) else rows[unusual])
            hashtags = _respelled(
                hashtags, measures["count"], np.searchsorted(found, labels[unusual]), spellings
            )
        table = {
            "period": found >> scope_bits + tag_bits,
            "scope": names.gather((found & (1 << scope_bits) - 1).astype(np.uint32)),
            "tag": self.tags[tag],
            "key": self._keys.gather(tag),
            "hashtag": hashtags,
        }
        return pl.DataFrame(table | measures)


def _respelled(usual: pl.Series, counts: np.ndarray, cells: np.ndarray, spellings: pl.Series) -> pl.Series:
    """Takes each cell's usual spelling and count, and the cell and spelling of each use that differs."""
    others = np.bincount(cells, minlength=len(counts))
    contested = 2 * others >= counts
    rivals = pl.DataFrame({"cell": cells, "spelling": spellings}).filter(contested[cells])
    rows = np.flatnonzero(contested)
    holders = pl.DataFrame({"cell": rows, "spelling": usual.gather(rows), "count": (counts - others)[rows]})
    best = best_spellings(pl.concat([rivals.with_columns(count=pl.lit(1, pl.Int64)), holders]), "cell")
    return usual.scatter(best["cell"], best["spelling"]) if best.height else usual
