"""Sort-based aggregation: exact counts and distinct authors of one shard's uses, in every scope.

A use becomes one integer per scope: period, tag, scope, author and slot, from the highest bits down. One
sort of those puts equal cells, and within them equal authors, side by side. That is several times faster
than grouping by hash, and needs no set of authors.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from batch_layer.tables import SLOT_COLUMNS
from upswell.core.events.spellings import best_spellings
from upswell.core.events.tags import tag_keys
from upswell.core.scopes import scope_name, scopes_of
from upswell.core.scoring.history import SLOT
from upswell.core.windows import HOUR

SLOTS = HOUR // SLOT


@dataclass
class Cells:
    """A cell is a tag in a scope and period."""

    table: pl.DataFrame  # a row per cell: period, scope, tag, key, hashtag, count, authors
    # A row per use, in order of cell, author and slot.
    cell: np.ndarray
    author: np.ndarray  # indexes `ExactCount.authors`
    slot: np.ndarray
    new_author: np.ndarray  # the author's first row in the cell


class ExactCount:
    """Takes the columns tag, spelling, author, search, region and lang."""

    def __init__(self, uses: pl.DataFrame) -> None:
        self.tags, self._tag = _numbered(uses["tag"].to_numpy())
        self.authors, self._author = _numbered(uses["author"].to_numpy())
        self._spellings = uses["spelling"]
        examples = np.empty(len(self.tags), np.int64)
        examples[self._tag] = np.arange(uses.height)
        self._examples = self._spellings.gather(examples)
        self._keys = tag_keys(self._examples)
        # Most uses are spelled like their tag's example, and only the others need to be compared.
        self._unusual = (self._spellings != self._examples.gather(self._tag)).to_numpy()
        self._levels = list(scope_levels(uses))

    def cells(
        self, period: np.ndarray, slot: np.ndarray | None = None, named_from: int = 0
    ) -> Iterator[Cells]:
        """One result per level of scopes. Takes small numbers for each use; a period of -1 leaves it out.

        A cell is named by its uses from the slot `named_from` on, if it has any.
        """
        slots = np.zeros(len(period), np.uint8) if slot is None else slot
        for names, scope in self._levels:
            wanted = (scope >= 0) & (period >= 0)
            if wanted.any():
                rows = slice(None) if wanted.all() else np.flatnonzero(wanted)
                yield self._count(rows, period[rows], names, scope[rows], slots[rows], named_from)

    def _count(
        self,
        rows: slice | np.ndarray,
        period: np.ndarray,
        names: pl.Series,
        scope: np.ndarray,
        slots: np.ndarray,
        named_from: int,
    ) -> Cells:
        tag_bits, scope_bits, author_bits = _bits(len(self.tags)), _bits(len(names)), _bits(len(self.authors))
        slot_bits = int(slots.max()).bit_length()
        labels = (period.astype(np.int64) << tag_bits | self._tag[rows]) << scope_bits | scope
        known, keys = None, labels
        if int(labels.max()).bit_length() + author_bits + slot_bits > 63:
            known, keys = _numbered(labels)
        keys = (keys << author_bits | self._author[rows]) << slot_bits | slots
        keys.sort()
        slot = (keys & (1 << slot_bits) - 1).astype(np.uint8)
        keys >>= slot_bits
        new_author, author = changes(keys), (keys & (1 << author_bits) - 1).astype(np.uint32)
        keys >>= author_bits
        starts = np.flatnonzero(changes(keys))
        found = keys[starts] if known is None else known
        counts = np.diff(starts, append=len(keys))
        tag = (found >> scope_bits & (1 << tag_bits) - 1).astype(np.uint32)
        hashtags = self._examples.gather(tag)
        cell = np.repeat(np.arange(len(starts)), counts)
        if len(unusual := np.flatnonzero(self._unusual[rows])):
            cells, votes = np.searchsorted(found, labels[unusual]), counts
            if named_from:
                votes = np.bincount(cell[slot >= named_from], minlength=len(starts))
                voting = (slots[unusual] >= named_from) | (votes[cells] == 0)
                unusual, cells, votes = unusual[voting], cells[voting], np.where(votes, votes, counts)
            spellings = self._spellings.gather(unusual if isinstance(rows, slice) else rows[unusual])
            hashtags = _respelled(hashtags, votes, cells, spellings)
        table = {
            "period": found >> scope_bits + tag_bits,
            "scope": names.gather((found & (1 << scope_bits) - 1).astype(np.uint32)),
            "tag": self.tags[tag],
            "key": self._keys.gather(tag),
            "hashtag": hashtags,
            "count": counts,
            "authors": np.diff(np.cumsum(new_author)[starts + counts - 1], prepend=0),
        }
        return Cells(pl.DataFrame(table), cell, author, slot, new_author)


def with_slots(cells: Cells) -> pl.DataFrame:
    """An hour's table, with what baselines need to know of its five-minute slots."""
    counts = cells.table["count"].to_numpy()
    shared = counts > 1
    rows = shared[cells.cell]
    places = ((np.cumsum(shared) - 1)[cells.cell] * SLOTS + cells.slot)[rows]
    firsts = (cells.new_author | changes(cells.slot))[rows]
    size = int(shared.sum()) * SLOTS
    uses = np.bincount(places, minlength=size).reshape(-1, SLOTS)
    authors = np.bincount(places[firsts], minlength=size).reshape(-1, SLOTS)
    columns = {name: np.ones(len(counts), np.int64) for name in SLOT_COLUMNS}
    columns["slot_squares"][shared] = np.einsum("ij,ij->i", uses, uses)
    columns["slot_authors"][shared] = np.einsum("ij->i", authors)
    columns["slot_peak"][shared] = authors.max(axis=1)
    return cells.table.with_columns(**columns)


def changes(values: np.ndarray) -> np.ndarray:
    """Marks each value that differs from the one before it."""
    marks = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=marks[1:])
    return marks


def _numbered(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and each value's place among them."""
    return np.unique(values, return_inverse=True)


def _bits(count: int) -> int:
    return (count - 1).bit_length()


def _respelled(usual: pl.Series, counts: np.ndarray, cells: np.ndarray, spellings: pl.Series) -> pl.Series:
    """Takes each cell's usual spelling and count, and the cell and spelling of each use that differs."""
    others = np.bincount(cells, minlength=len(counts))
    contested = 2 * others >= counts
    rivals = pl.DataFrame({"cell": cells, "spelling": spellings}).filter(contested[cells])
    rows = np.flatnonzero(contested)
    holders = pl.DataFrame({"cell": rows, "spelling": usual.gather(rows), "count": (counts - others)[rows]})
    best = best_spellings(pl.concat([rivals.with_columns(count=pl.lit(1, pl.Int64)), holders]), "cell")
    return usual.scatter(best["cell"], best["spelling"]) if best.height else usual


def scope_levels(uses: pl.DataFrame) -> Iterator[tuple[pl.Series, np.ndarray]]:
    """Scopes' names and each use's place among them, or -1: for everyone, by language, by depth of region."""
    search = uses["search"].to_numpy().astype(np.int32)
    kinds = ("post", "search") if search.any() else ("post",)
    yield pl.Series([scope_name(kind=kind) for kind in kinds]), search
    for column in ("lang", "region"):
        places = uses[column].unique().drop_nulls().to_list()
        place = uses[column].cast(pl.Enum(places)).to_physical().cast(pl.Int32).fill_null(len(places))
        code = place.to_numpy() * len(kinds) + search
        chains = [
            (scopes_of(name, None, kind) if column == "region" else scopes_of(None, name, kind))[1:]
            for name in [*places, None]
            for kind in kinds
        ]
        for depth in range(max(map(len, chains))):
            numbers: dict[str, int] = {}
            scopes = [
                numbers.setdefault(one[depth], len(numbers)) if depth < len(one) else -1 for one in chains
            ]
            yield pl.Series(list(numbers)), np.array(scopes, np.int32)[code]
