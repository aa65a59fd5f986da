"""The tables of baselines and known authors. A version's values never change once it is published."""

import numpy as np

from upswell.core.scoring.baselines import Baseline
from upswell.core.scoring.known_authors import KnownAuthors
from upswell.storage.cassandra.store import KeyValueTable, Store
from upswell.storage.cassandra.views import view_key

BASELINE = KeyValueTable("batch_views", "baseline", Baseline)  # key: view_key(version, scope)
_AUTHOR_PAGES = KeyValueTable("batch_views", "author_pieces", int)  # key: version; written after its pages
_AUTHOR_PAGE = KeyValueTable("batch_views", "authors", np.ndarray)  # key: view_key(version, page)
_PAGE_WORDS = 1 << 16  # 512 kB


def save_known_authors(store: Store, version: int, known: KnownAuthors) -> None:
    pages = np.split(known.bits, range(_PAGE_WORDS, len(known.bits), _PAGE_WORDS))
    for key, page in zip(_keys(version, len(pages)), pages, strict=True):
        store.put(_AUTHOR_PAGE, page, key)
    store.put(_AUTHOR_PAGES, len(pages), str(version))


def load_known_authors(store: Store, version: int) -> KnownAuthors | None:
    """None if that run stored none, or a later run has dropped it."""
    pages = [store.get(_AUTHOR_PAGE, key) for key in _stored_keys(store, version)]
    found = [page for page in pages if page is not None]
    return KnownAuthors(np.concatenate(found)) if found and len(found) == len(pages) else None


def drop_known_authors(store: Store, version: int) -> None:
    store.delete(_AUTHOR_PAGE, [(key, "") for key in _stored_keys(store, version)])
    store.delete(_AUTHOR_PAGES, [(str(version), "")])


def _stored_keys(store: Store, version: int) -> list[str]:
    return _keys(version, store.get(_AUTHOR_PAGES, str(version)) or 0)


def _keys(version: int, pages: int) -> list[str]:
    return [view_key(version, str(page)) for page in range(pages)]
