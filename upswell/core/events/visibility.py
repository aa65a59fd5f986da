"""Redaction of messages that aren't public: only the post's id is kept, and it reads as a delete.

So a post that turns private leaves the counts, and no later edit or repeat brings a private one in.
"""

import msgspec
import numpy as np
import polars as pl

from upswell.core.events.decoding import decode_messages, not_public

# For a message that can't be decoded, and would be kept whole as a dead letter.
_NAMES_VISIBILITY, _NAMES_PUBLIC = b'"visibility"', b'"public"'


def redacted(values: pl.Series) -> pl.Series:
    """The messages as they may be stored. Takes any bytes, and leaves public messages as they are."""
    values = values.cast(pl.Binary)
    rows = values.bin.contains(_NAMES_VISIBILITY).arg_true()
    if rows.is_empty():
        return values
    suspects = values.gather(rows)
    fields = decode_messages(suspects)
    unread = fields.faults.found & pl.Series(fields.columns["visibility"].is_null()).to_numpy()
    unread &= pl.Series(fields.columns["postId"].is_null()).to_numpy()
    hidden = not_public(fields.columns["visibility"])
    hidden = np.flatnonzero(hidden | (unread & ~suspects.bin.contains(_NAMES_PUBLIC).to_numpy()))
    if not len(hidden):
        return values
    stubs = [
        msgspec.json.encode({"postId": post, "visibility": "private"})
        for post in pl.Series(fields.columns["postId"]).gather(hidden)
    ]
    return values.clone().scatter(rows.gather(hidden), pl.Series(stubs, dtype=pl.Binary))
