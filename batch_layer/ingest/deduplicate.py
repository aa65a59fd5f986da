"""Deduplicates one shard's messages against the whole history, and turns deletes and edits into retractions.

Tables and indexes are only appended to. Each use that comes or goes is a signed change, and those in hours
that have been counted also go to the corrections.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from batch_layer.aggregate.uses import as_corrections
from batch_layer.index.hash_index import Stretch
from batch_layer.index.history import History, place, standing, variant, without_tags, write_indexes
from batch_layer.ingest.results import AUTHOR_SAMPLE, Ingested, hour
from batch_layer.runtime.private_files import CORRECTIONS, PLACES
from batch_layer.tables import ABOUT_POST, DELETED, EDITED_USES, EDITS, POST_IDS, UNTAGGED, USES
from upswell.core.events.deduplication import deduplicate, is_copy, kind_numbers
from upswell.core.events.parsing import DELETE, EDIT, POST, SEARCH
from upswell.core.moderation.rules import Rules
from upswell.core.windows import DAY
from upswell.storage.delta.table import Table

RECEIPT = "received", "partition", "offset"
ABOUT = *ABOUT_POST, "place"
kind, search, tagged = pl.col("kind"), pl.col("search"), pl.col("tags") > 0


@dataclass(frozen=True)
class Shard:
    history: History
    rules: Rules
    revision: int
    logged_before: int  # changes to earlier times go to the corrections


def deduplicate_shard(shard: Shard, keys: Stretch, messages: pl.DataFrame, tags: pl.DataFrame) -> Ingested:
    """Takes valid messages, and their tags in the same order."""
    history, catalog = shard.history, shard.history.catalog
    # From here on a message's tags are found by `start` and `tags`.
    messages = messages.with_columns(
        start=pl.col("tags").cast(pl.Int64).cum_sum() - pl.col("tags"), search=kind == "search"
    )
    order = np.lexsort([messages[name].to_numpy() for name in reversed(RECEIPT)])
    ids, kinds = messages["post"].to_numpy(), kind_numbers(messages)
    copies, known = deduplicate(ids[order], kinds[order]), history.posts(ids, messages["ordinal"].to_numpy())
    old, old_deletes = known.filter(kind.is_in([POST, SEARCH])), known.filter(kind == DELETE)
    old_edits = known.filter(kind == EDIT).group_by("post").agg(edited=pl.max("time"))

    rows = order[copies.first]
    rows = rows[np.argsort(messages["time"].to_numpy()[rows], kind="stable")]
    firsts = _without(messages[rows], old).with_columns(place())
    deletes = _without(messages[order[kinds[order] == DELETE]].unique("post", keep="first"), old_deletes)
    gone = pl.concat([deletes.select("post"), old_deletes.select("post")])
    edits = _without(messages[order[copies.last_edit]], gone).join(old_edits, "post", "left")
    edits = edits.filter(pl.col("received") >= pl.col("edited").fill_null(0))
    new_edits = pl.concat([_with_tags(edits, tags), edits.filter(~tagged)], how="diagonal").select(
        *EDITS.columns
    )

    # An older post that a delete or an edit names is read back from the index.
    live = _without(firsts, gone)
    named = _without(old, old_deletes).filter(_among(deletes) | (_among(edits) & (kind == POST)))
    records = history.records(named["author"].to_numpy(), named["time"].to_numpy() // DAY).filter(
        _among(named)
    )
    waiting = _without(old_edits, edits).filter(_among(live))
    edit_tags = pl.concat([new_edits, _stored_edits(history, waiting)]).select("post", "tag", "spelling")
    editable = pl.concat([live.filter(_among(edit_tags)).select(ABOUT), records.unique("post").select(ABOUT)])
    edited = editable.filter(~search).join(edit_tags, "post", maintain_order="right")
    edited = edited.sort("time", "post", maintain_order=True)

    uses = _with_tags(firsts.select(*ABOUT, "start", "tags"), tags)
    came = pl.concat(
        [_without(_without(uses, gone), edited).select(edited.columns), edited.drop_nulls("tag")]
    )
    came, went = came.with_columns(variant(), count=1), standing(records).with_columns(count=-1)
    bare = live.filter(~tagged | _among(edited))
    deleted = pl.concat(
        [
            firsts.select("post", "time").filter(_among(gone)),
            named.select("post", "time").filter(_among(deletes)),
        ]
    )
    new_ids = pl.concat(
        [firsts.select(*POST_IDS.columns), deletes.select("post", "ordinal", "received")], how="diagonal"
    )
    logged = pl.col("time") < shard.logged_before
    written: list[tuple[Table, pl.DataFrame]] = [
        (POST_IDS, new_ids),
        (USES, uses),
        (UNTAGGED, firsts.filter(~tagged)),
        (EDITS, new_edits),
        (EDITED_USES, edited.with_columns(revision=shard.revision)),
        (DELETED, deleted.sort("time")),
        (PLACES, history.new_places(firsts)),
        (CORRECTIONS, pl.concat([as_corrections(part.filter(logged), shard.rules) for part in (came, went)])),
    ]
    changed: Counter[int] = Counter()
    for part in (uses, went, edited, deleted):
        changed.update(dict(part.group_by(hour).len().rows()))
    return Ingested(
        outcomes=Counter(
            search=int(firsts["search"].sum()),
            without_tags=firsts.select((~search & ~tagged).sum()).item(),
            delete=int((kinds == DELETE).sum()),
            edit=int((kinds == EDIT).sum()),
            repeat=int(is_copy(kinds).sum()) - firsts.height,
        ),
        hours=firsts.filter(tagged).group_by(hour).agg(pl.sum("tags"), (~search).sum()).rows(),
        changed=changed,
        authors=firsts["author"].filter(firsts["has_author"]).unique().bottom_k(AUTHOR_SAMPLE).to_list(),
        files={table.name: catalog.write(table, part) for table, part in written},
        indexes=write_indexes(catalog, keys, new_ids, new_edits, [came, went, without_tags(bare)]),
    )


def _stored_edits(history: History, waiting: pl.DataFrame) -> pl.DataFrame:
    """The tags of edits that an earlier run read, before their posts had come."""
    catalog, times = history.catalog, np.sort(waiting["edited"].to_numpy())
    files = [
        file
        for file in (catalog.files(EDITS) if len(times) else ())
        if times.searchsorted(file.low) < times.searchsorted(file.high, "right")
    ]
    rows = catalog.read(EDITS, files, where=_among(waiting))
    return rows.join(waiting, left_on=["post", "received"], right_on=["post", "edited"], how="semi")


def _among(rows: pl.DataFrame) -> pl.Expr:
    return pl.col("post").is_in(rows["post"].implode())


def _without(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(~_among(others)) if others.height else rows


def _with_tags(messages: pl.DataFrame, tags: pl.DataFrame) -> pl.DataFrame:
    sizes = messages["tags"].to_numpy()
    message = np.repeat(np.arange(messages.height, dtype=np.uint32), sizes)
    rows = (messages["start"].to_numpy() - (np.cumsum(sizes) - sizes))[message] + np.arange(len(message))
    return messages.drop("start", "tags")[message].hstack(tags[rows])
