"""External-memory top-K by count: exact for an input of any size, in bounded memory.

The input is read once. Its uses go to a scratch file, which is then read for the counts, and again for the
authors and spellings of the few tags that lead.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.events.deduplication import deduplicate, is_copy, kind_numbers
from upswell.core.events.parsing import EDIT, Messages
from upswell.core.events.spellings import best_spellings
from upswell.core.events.tags import tag_keys
from upswell.offline.spill import Part, Spill, scratch_file
from upswell.threads import Result, side_by_side

PART_ROWS = 1_000_000
# With no more than this, describing every tied tag costs less than a pass to choose among them.
FEW_TAGS = 100
BINS = 1 << 16
KIND_BITS = 3
NO_TAGS = pl.DataFrame(schema={"tag": pl.UInt64, "count": pl.Int64})


@dataclass(frozen=True)
class TopCount:
    leaders: pl.DataFrame
    """`spelling`, `count` and `authors`, in order of rank."""
    first: int | None
    last: int | None
    repeats: int
    """Posts that did not count, because their id came before or was deleted."""


def top_count(batches: Iterable[Messages], scope: pl.Expr, k: int, part_rows: int = PART_ROWS) -> TopCount:
    """`scope` marks the rows of `Messages.posts` to count."""
    with ExitStack() as files:
        counter = _Counter(files, part_rows)
        for messages in batches:
            counter.add(messages, scope)
        repeats = counter.drop_repeats()
        leaders = counter.describe(counter.leaders(k)).head(k)
        return TopCount(leaders, min(counter.times, default=None), max(counter.times, default=None), repeats)


class _Counter:
    def __init__(self, files: ExitStack, part_rows: int) -> None:
        self._spill = lambda: Spill(files.enter_context(scratch_file()), part_rows)
        self._ids = self._spill()
        self._log = files.enter_context(scratch_file())
        self._authors = files.enter_context(scratch_file())  # of every message, for the posts that are edited
        self._edits = self._edit_authors = np.zeros(0, np.uint64)  # of the edits that count, by number
        self._logged: list[tuple[int, int, int]] = []
        self._messages = 0
        self._dropped = np.zeros(0, np.uint8)
        self._binned = np.zeros(BINS, np.int64)  # no tag has more uses than its bin
        self.times: list[int] = []

    def add(self, messages: Messages, scope: pl.Expr) -> None:
        posts, uses = messages.posts, messages.uses
        valid, kinds = posts["reason"].is_null().to_numpy(), kind_numbers(posts)
        inside, numbers = posts.select(scope).to_series().to_numpy(), np.flatnonzero(valid)
        marked = ((numbers + self._messages) << 1 | inside[numbers]) << KIND_BITS | kinds[numbers]
        self._ids.add(posts["post"].to_numpy()[numbers], marked)
        self._authors.write(np.ascontiguousarray(posts["author"].to_numpy()).data)
        if len(times := posts["time"].to_numpy()[valid & is_copy(kinds)]):
            known = [*self.times, int(times.min()), int(times.max())]
            self.times = [min(known), max(known)]
        uses = uses.filter((inside | (kinds == EDIT))[uses["row"].to_numpy()])
        uses = uses.with_columns(author=posts["author"].gather(uses["row"]))
        if len(uses):
            self._binned += np.bincount(_bins(uses["tag"].to_numpy()), minlength=BINS)
            narrow = self._write(uses.select("row", "tag"))
            self._logged.append((self._messages, narrow, self._write(uses.select("author", "spelling"))))
        self._messages += len(posts)

    def drop_repeats(self) -> int:
        """Also leaves out the tags that an edit replaced, and the edits that count for nothing."""

        def dropped(part: Part) -> tuple[int, np.ndarray, np.ndarray]:
            posts, marked = part
            kinds, numbers = marked & (1 << KIND_BITS) - 1, marked >> KIND_BITS + 1
            copies = deduplicate(posts, kinds)
            counts = copies.stands
            repeats = int(is_copy(kinds).sum() - counts.sum())
            inside = (marked[copies.edited] >> KIND_BITS & 1).astype(bool)
            counts[copies.edited], counts[copies.edits] = False, inside
            return repeats, numbers[~counts], numbers[np.stack([copies.edits, copies.edited])[:, inside]]

        self._dropped, count = np.zeros(self._messages // 8 + 1, np.uint8), 0
        pairs = [np.zeros((2, 0), np.int64)]
        for repeats, numbers, edited in side_by_side(dropped, self._ids.parts()):
            np.bitwise_or.at(self._dropped, numbers >> 3, (1 << (numbers & 7)).astype(np.uint8))
            count += repeats
            pairs.append(edited)
        edits, posts = np.concatenate(pairs, axis=1)
        if len(edits):
            self._authors.flush()
            order, authors = np.argsort(edits), np.memmap(self._authors, np.uint64, "r")
            self._edits, self._edit_authors = edits[order], np.array(authors[posts[order]])
        return count

    def leaders(self, k: int) -> pl.DataFrame:
        # Most tags are rare, and needn't be counted if k others have more than all of their bin.
        passed_over = int(np.sort(self._binned)[max(BINS - 1 - FEW_TAGS - 4 * k, 0)])
        best = self._most_used(k, self._binned > passed_over)
        if passed_over and (len(best) < k or (best["count"] <= passed_over).any()):
            best = self._most_used(k, self._binned > 0)
        if len(best) <= max(k, FEW_TAGS):
            return best
        # Ties go by key, which only the spellings give.
        least = pl.col("count") == pl.col("count").min()
        above, tied = best.filter(~least), np.sort(best.filter(least)["tag"].to_numpy())
        first = pl.DataFrame(schema={"tag": pl.UInt64, "key": pl.String})
        for keyed in self._each_batch(lambda uses: uses.select("tag", key=tag_keys(uses["spelling"])), tied):
            first = pl.concat([first, keyed]).unique("tag").bottom_k(k - len(above), by="key")
        return pl.concat([above, best.join(first, "tag", how="semi")])

    def describe(self, leaders: pl.DataFrame) -> pl.DataFrame:
        leaders = leaders.sort("tag")
        tags, pairs = leaders["tag"].to_numpy(), self._spill()

        def summed(uses: pl.DataFrame) -> tuple[Part, pl.DataFrame]:
            used = uses["tag"].to_numpy()
            # XOR with the tag keeps a hash a hash, and gives each pair of tag and author its own.
            part = used ^ uses["author"].to_numpy(), np.searchsorted(tags, used)
            return part, uses.group_by("tag", "spelling").agg(count=pl.len().cast(pl.Int64))

        def authors_in(part: Part) -> np.ndarray:
            keys, places = part
            return np.bincount(places[pl.Series(keys).arg_unique()], minlength=len(tags))

        spellings = NO_TAGS.select("tag", spelling=pl.lit(None, pl.String), count="count")
        for part, used in self._each_batch(summed, tags):
            pairs.add(*part)
            spellings = pl.concat([spellings, used]).group_by("tag", "spelling").sum()
        authors = sum(side_by_side(authors_in, pairs.parts()), np.zeros(len(tags), np.int64))
        named = leaders.with_columns(authors=authors).join(
            best_spellings(spellings, "tag").drop("count"), "tag"
        )
        ranked = named.with_columns(key=tag_keys(named["spelling"])).sort(
            "count", "key", descending=[True, False]
        )
        return ranked.select("spelling", "count", "authors")

    def _most_used(self, k: int, bins: np.ndarray) -> pl.DataFrame:
        """The first k tags of the marked bins, and all that tie with the last."""

        def counted(uses: pl.DataFrame) -> Part:
            tags = uses["tag"].to_numpy()
            return np.unique(tags[bins[_bins(tags)]], return_counts=True)

        counts = self._spill()
        for part in self._each_batch(counted):
            counts.add(*part)
        best, leading = NO_TAGS, pl.col("count") >= pl.col("count").top_k(k).min()
        for tags, partial in counts.parts():
            summed = pl.DataFrame({"tag": tags, "count": partial}).group_by("tag").sum()
            best = pl.concat([best, summed]).filter(leading)
        return best

    def _write(self, frame: pl.DataFrame) -> int:
        table = frame.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
        start = self._log.tell()
        with pa.ipc.new_stream(self._log, table.schema) as stream:
            stream.write(table)
        return self._log.tell() - start

    def _each_batch(
        self, work: Callable[[pl.DataFrame], Result], tags: np.ndarray | None = None
    ) -> Iterator[Result]:
        """Works on the uses that count: the bare `tag` of all, or every column for these sorted `tags`."""

        def stored() -> Iterator[tuple[int, bytes, bytes]]:
            self._log.seek(0)
            for first, narrow_bytes, wide_bytes in self._logged:
                yield first, self._log.read(narrow_bytes), b"" if tags is None else self._log.read(wide_bytes)
                if tags is None:
                    self._log.seek(wide_bytes, 1)

        def worked(batch: tuple[int, bytes, bytes]) -> Result:
            first, narrow, wide = batch
            uses = pl.DataFrame(pa.ipc.open_stream(narrow).read_all())
            rows = uses["row"].to_numpy()
            start, end = first >> 3, (first + int(rows[-1]) >> 3) + 1
            kept = np.unpackbits(self._dropped[start:end], bitorder="little")[first & 7 :][rows] == 0
            if tags is None:
                return work(uses.select("tag").filter(kept))
            chosen = pl.Series(np.flatnonzero(kept & _among(uses["tag"], tags)))
            more = pl.DataFrame(pa.ipc.open_stream(wide).read_all().take(chosen.to_arrow()))
            if len(self._edits):
                numbers = rows[chosen.to_numpy()].astype(np.int64) + first
                at = np.searchsorted(self._edits, numbers).clip(max=len(self._edits) - 1)
                authors = np.where(
                    self._edits[at] == numbers, self._edit_authors[at], more["author"].to_numpy()
                )
                more = more.with_columns(author=authors)
            return work(uses[chosen].hstack(more))

        return side_by_side(worked, stored())


def _bins(tags: np.ndarray) -> np.ndarray:
    """By the high bits, since a spill goes by the low ones."""
    return (tags >> np.uint64(48)).view(np.int64)


def _among(tags: pl.Series, ordered: np.ndarray) -> np.ndarray:
    # A hash table is the faster, unless it is so large that building it for each batch costs more.
    if len(ordered) < len(tags):
        return tags.is_in(pl.Series(ordered).implode()).to_numpy()
    return ordered.take(np.searchsorted(ordered, tags.to_numpy()), mode="clip") == tags.to_numpy()
