"""Where a batch run's baselines and known authors lie."""

import numpy as np

from upswell.core.baselines import Baseline
from upswell.core.known_authors import KnownAuthors
from upswell.storage.cassandra import Shelf, Store
from upswell.storage.shelves import view_key

BASELINE = Shelf("batch_views", "baseline", Baseline)  # key: view_key(version, scope)
_AUTHOR_PIECES = Shelf("batch_views", "author_pieces", int)  # key: version; written after its pieces
_AUTHOR_PIECE = Shelf("batch_views", "authors", np.ndarray)  # key: view_key(version, piece)
_PIECE_WORDS = 1 << 16  # 512 kB


def save_known_authors(store: Store, version: int, known: KnownAuthors) -> None:
    pieces = np.split(known.bits, range(_PIECE_WORDS, len(known.bits), _PIECE_WORDS))
    for key, piece in zip(_keys(version, len(pieces)), pieces, strict=True):
        store.put(_AUTHOR_PIECE, piece, key)
    store.put(_AUTHOR_PIECES, len(pieces), str(version))


def load_known_authors(store: Store, version: int) -> KnownAuthors | None:
    """None if that run stored none, or a later run has dropped it."""
    pieces = [store.get(_AUTHOR_PIECE, key) for key in _stored_keys(store, version)]
    found = [piece for piece in pieces if piece is not None]
    return KnownAuthors(np.concatenate(found)) if found and len(found) == len(pieces) else None


def drop_known_authors(store: Store, version: int) -> None:
    store.delete(_AUTHOR_PIECE, [(key, "") for key in _stored_keys(store, version)])
    store.delete(_AUTHOR_PIECES, [(str(version), "")])


def _stored_keys(store: Store, version: int) -> list[str]:
    return _keys(version, store.get(_AUTHOR_PIECES, str(version)) or 0)


def _keys(version: int, pieces: int) -> list[str]:
    return [view_key(version, str(piece)) for piece in range(pieces)]
