"""The exact leaders by count of an input of any size, in bounded memory.

The input is read once. Its uses go to a scratch file, which is then read for the counts, and again for the
authors and spellings of the few tags that lead.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.events import Messages
from upswell.core.exact import best_spellings, standing
from upswell.core.tags import tag_keys
from upswell.storage.spill import Spill, scratch_file

PART_ROWS = 1_000_000
NO_TAGS = pl.DataFrame(schema={"tag": pl.UInt64, "count": pl.Int64})


@dataclass(frozen=True)
class Tally:
    leaders: pl.DataFrame
    """`spelling`, `count` and `authors`, in order of rank."""
    first: int | None
    last: int | None
    repeats: int
    """Posts that did not count, because their id came before or was deleted."""


def tally(batches: Iterable[Messages], scope: pl.Expr, k: int, part_rows: int = PART_ROWS) -> Tally:
    """`scope` marks the rows of `Messages.posts` to count."""
    with ExitStack() as files:
        counter = _Counter(files, part_rows)
        for messages in batches:
            counter.add(messages, scope)
        repeats = counter.drop_repeats()
        leaders = counter.describe(counter.leaders(k))
        return Tally(leaders, min(counter.times, default=None), max(counter.times, default=None), repeats)


class _Counter:
    def __init__(self, files: ExitStack, part_rows: int) -> None:
        self._spill = lambda: Spill(files.enter_context(scratch_file()), part_rows)
        self._ids = self._spill()
        self._log = files.enter_context(scratch_file())
        self._logged: list[tuple[int, int, int]] = []
        self._messages = 0
        self._dropped = np.zeros(0, np.uint8)
        self.times: list[int] = []

    def add(self, messages: Messages, scope: pl.Expr) -> None:
        posts, uses = messages.posts, messages.uses
        valid, deletes = posts["reason"].is_null().to_numpy(), (posts["kind"] == "delete").to_numpy()
        numbers = np.flatnonzero(valid)
        self._ids.add(posts["post"].to_numpy()[numbers], (numbers + self._messages) * 2 + deletes[numbers])
        if len(times := posts["time"].to_numpy()[valid & ~deletes]):
            known = [*self.times, int(times.min()), int(times.max())]
            self.times = [min(known), max(known)]
        uses = uses.filter(posts.select(scope).to_series().gather(uses["row"]))
        uses = uses.with_columns(author=posts["author"].gather(uses["row"]))
        if len(uses):
            narrow = self._write(uses.select("row", "tag"))
            self._logged.append((self._messages, narrow, self._write(uses.select("author", "spelling"))))
        self._messages += len(posts)

    def drop_repeats(self) -> int:
        self._dropped, count = np.zeros(self._messages // 8 + 1, np.uint8), 0
        for posts, marked in self._ids.parts():
            deletes = (marked & 1).astype(bool)
            numbers = marked[~standing(posts, deletes) & ~deletes] >> 1
            np.bitwise_or.at(self._dropped, numbers >> 3, (1 << (numbers & 7)).astype(np.uint8))
            count += len(numbers)
        return count

    def leaders(self, k: int) -> pl.DataFrame:
        counts = self._spill()
        for uses in self._uses(wide=False):
            counts.add(*np.unique(uses["tag"].to_numpy(), return_counts=True))
        best = NO_TAGS
        for tags, partial in counts.parts():
            summed = pl.DataFrame({"tag": tags, "count": partial}).group_by("tag").sum()
            best = pl.concat([best, summed]).filter(pl.col("count") >= pl.col("count").top_k(k).min())
        if len(best) <= k:
            return best
        # Ties go by key, which only the spellings give.
        least = pl.col("count") == pl.col("count").min()
        above, tied = best.filter(~least), np.sort(best.filter(least)["tag"].to_numpy())
        first = pl.DataFrame(schema={"tag": pl.UInt64, "key": pl.String})
        for uses in self._uses(wide=True, tags=tied):
            keyed = uses.select("tag", key=tag_keys(uses["spelling"]))
            first = pl.concat([first, keyed]).unique("tag").bottom_k(k - len(above), by="key")
        return pl.concat([above, best.join(first, "tag", how="semi")])

    def describe(self, leaders: pl.DataFrame) -> pl.DataFrame:
        leaders = leaders.sort("tag")
        tags, pairs = leaders["tag"].to_numpy(), self._spill()
        spellings = NO_TAGS.select("tag", spelling=pl.lit(None, pl.String), count="count")
        for uses in self._uses(wide=True, tags=tags):
            # XOR with the tag keeps a hash a hash, and gives each pair of tag and author its own.
            distinct = uses.select("tag", pair=pl.col("tag") ^ pl.col("author")).unique("pair")
            pairs.add(distinct["pair"].to_numpy(), np.searchsorted(tags, distinct["tag"].to_numpy()))
            used = uses.group_by("tag", "spelling").agg(count=pl.len().cast(pl.Int64))
            spellings = pl.concat([spellings, used]).group_by("tag", "spelling").sum()
        authors = np.zeros(len(tags), np.int64)
        for keys, places in pairs.parts():
            authors += np.bincount(places[pl.Series(keys).arg_unique()], minlength=len(tags))
        named = leaders.with_columns(authors=authors).join(
            best_spellings(spellings, "tag").drop("count"), "tag"
        )
        ranked = named.with_columns(key=tag_keys(named["spelling"])).sort(
            "count", "key", descending=[True, False]
        )
        return ranked.select("spelling", "count", "authors")

    def _write(self, frame: pl.DataFrame) -> int:
        batch = frame.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
        start = self._log.tell()
        with pa.ipc.new_stream(self._log, batch.schema) as stream:
            stream.write(batch)
        return self._log.tell() - start

    def _uses(self, wide: bool, tags: np.ndarray | None = None) -> Iterator[pl.DataFrame]:
        """Those of the posts that count, batch by batch. `tags` are sorted."""
        self._log.seek(0)
        for first, narrow_bytes, wide_bytes in self._logged:
            uses = self._read(narrow_bytes)
            numbers = uses["row"].to_numpy().astype(np.int64) + first
            kept = np.ones(len(uses), bool)
            if self._dropped[numbers[0] >> 3 : (numbers[-1] >> 3) + 1].any():
                kept = (self._dropped[numbers >> 3] >> (numbers & 7)) & 1 == 0
            if tags is not None:
                kept &= _among(uses["tag"], tags)
            if wide:
                uses = uses.hstack(self._read(wide_bytes))
            else:
                self._log.seek(wide_bytes, 1)
            yield uses.filter(kept)

    def _read(self, size: int) -> pl.DataFrame:
        return pl.DataFrame(pa.ipc.open_stream(self._log.read(size)).read_all())


def _among(tags: pl.Series, ordered: np.ndarray) -> np.ndarray:
    # A hash table is the faster, unless it is so large that building it for each batch costs more.
    if len(ordered) < len(tags):
        return tags.is_in(pl.Series(ordered).implode()).to_numpy()
    return ordered.take(np.searchsorted(ordered, tags.to_numpy()), mode="clip") == tags.to_numpy()
