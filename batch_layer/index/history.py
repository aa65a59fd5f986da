"""The two indexes over the tables: what is known of a post id, and what an author posted on a day.

The second is a changelog. A tag that a post lost has a second record with count -1, so the records of a post
add up to its tags that stand. Both are before bans and aliases.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from batch_layer.index.hash_index import EVERY_KEY, HashIndex, Stretch, ranges_of
from batch_layer.runtime.job_state import JobState
from batch_layer.runtime.private_files import FOLDER, PLACES, IndexFile
from upswell.core.events.parsing import DELETE, EDIT, OWN_AUTHOR
from upswell.core.hashing import hashed
from upswell.core.windows import DAY
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.delta.table import DataFile

# An edit's `time` is its receipt.
POST_INDEX = HashIndex(
    f"{FOLDER}/post_index", np.dtype([("key", "<u8"), ("time", "<i8"), ("author", "<u8"), ("kind", "u1")])
)
# A post without tags has a record with count 0.
USE_INDEX = HashIndex(
    f"{FOLDER}/use_index",
    np.dtype(
        [
            *(("key", "<u8"), ("post", "<i8"), ("time", "<i8"), ("place", "<i8")),
            *(("tag", "<u8"), ("variant", "<u4"), ("count", "i1")),
        ]
    ),
)
INDEXES = POST_INDEX, USE_INDEX
PLACE = "search", "region", "lang", "client"
_DAY_STEP = np.uint64(0xD1B54A32D192ED03)


@dataclass(frozen=True)
class History:
    """The indexes as of the last commit. Tasks take it along."""

    catalog: DeltaCatalog
    files: dict[str, list[IndexFile]]
    places: list[DataFile]

    @classmethod
    def of(cls, catalog: DeltaCatalog, job_state: JobState) -> "History":
        files = {index.name: list(job_state.indexes.get(index.name, ())) for index in INDEXES}
        return cls(catalog, files, list(job_state.files.get(PLACES.name, ())))

    def posts(self, ids: np.ndarray, ordinals: np.ndarray) -> pl.DataFrame:
        """post, time, author and kind of the first copy, the first delete and the edits of each id."""
        found = POST_INDEX.look_up(self.catalog, self.files[POST_INDEX.name], ids.view(np.uint64), ordinals)
        return found.with_columns(post=pl.col("key").reinterpret(signed=True)).drop("key")

    def records(self, authors: np.ndarray, days: np.ndarray) -> pl.DataFrame:
        """All records of each author on each day of UTC, with their `author` and place."""
        found = USE_INDEX.look_up(self.catalog, self.files[USE_INDEX.name], _key(authors, days))
        among = pl.col("place").is_in(found["place"].unique().implode())
        places = self.catalog.read(PLACES, self.places if found.height else [], where=among).unique("place")
        author = pl.Series(_key(found["key"].to_numpy(), found["time"].to_numpy() // DAY))
        own = found["post"].to_numpy().view(np.uint64) ^ OWN_AUTHOR
        found = found.with_columns(
            pl.col("variant", "count").cast(pl.Int64), author=author, has_author=author != own
        )
        return found.drop("key").join(places, "place")

    def new_places(self, posts: pl.DataFrame) -> pl.DataFrame:
        places = posts[posts["place"].arg_unique()].select(*PLACES.columns)
        return places.join(self.catalog.read(PLACES, self.places, columns=["place"]), "place", "anti")


def standing(records: pl.DataFrame) -> pl.DataFrame:
    """The uses that these records add up to, a post's side by side. Their spellings are unknown."""
    net = records.filter(pl.col("count").sum().over("post", "tag", "variant") > 0)
    return net.unique(["post", "tag"]).sort("post").with_columns(spelling=pl.lit(None, pl.String))


def place() -> pl.Expr:
    parts = (pl.col(name).cast(pl.String).fill_null("\x00") for name in PLACE)
    return hashed(pl.concat_str(parts, separator="\x1f")).reinterpret(signed=True).alias("place")


def variant() -> pl.Expr:
    return (hashed(pl.col("spelling")) % 2**32).cast(pl.Int64).alias("variant")


def ordinals(ids: pl.Series) -> pl.Series:
    """The number that each id ends in. Any function of the id would be correct; this one rises with time."""
    digits = pl.col("id").str.slice(pl.col("id").str.strip_chars_end("0123456789").str.len_chars())
    return ids.to_frame("id").select(ordinal=digits.cast(pl.Int64, strict=False).fill_null(0)).to_series()


def post_shard(posts: pl.Series, shards: int) -> np.ndarray:
    return ((posts.to_numpy().view(np.uint64) >> 32) * shards >> 32).astype(np.int32)


def shard_keys(shard: int, shards: int) -> Stretch:
    low, end = (-(-(number << 32) // shards) << 32 for number in (shard, shard + 1))
    return low, end - 1


def write_indexes(
    catalog: DeltaCatalog, keys: Stretch, ids: pl.DataFrame, edits: pl.DataFrame, records: list[pl.DataFrame]
) -> dict[str, list[IndexFile]]:
    """Takes new rows of `post_ids` and of `edits`, and the records of uses with their `author`."""
    kind = pl.when(pl.col("time").is_null()).then(DELETE).otherwise(pl.col("search").cast(pl.Int32))
    posts = pl.concat(
        [
            ids.select("post", "ordinal", "time", "author", kind=kind),
            edits.select("post", "ordinal", time="received", kind=EDIT).unique(),
        ],
        how="diagonal_relaxed",
    ).fill_null(0)
    posts = posts.with_columns(key=pl.col("post").reinterpret(signed=False))
    columns = ["author", *(USE_INDEX.record.names or ())[1:]]
    uses = pl.concat([rows.select(columns) for rows in records], how="vertical_relaxed")
    uses = uses.with_columns(key=_key(uses["author"].to_numpy(), uses["time"].to_numpy() // DAY))
    return {
        POST_INDEX.name: POST_INDEX.write(catalog, posts, keys, ranges_of(posts["ordinal"].to_numpy())),
        USE_INDEX.name: USE_INDEX.write(catalog, uses, EVERY_KEY),
    }


def without_tags(posts: pl.DataFrame) -> pl.DataFrame:
    return posts.with_columns(tag=pl.lit(0, pl.UInt64), variant=0, count=0)


def _key(authors: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Its own inverse: a key and its day give the author."""
    return authors ^ days.astype(np.uint64) * _DAY_STEP
