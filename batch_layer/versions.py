"""Views are written under a new version and then published, so old versions must be found and removed."""

from upswell.storage.cassandra import Shelf, Store
from upswell.storage.shelves import view_key

WRITTEN = Shelf("batch_views", "written", list[str])  # key: the shelf's name; part: version/shard


def note_scopes(store: Store, shelf: Shelf, version: int, shard: int, scopes: list[str]) -> None:
    """Called before the views are written, so that a run that dies leaves none unaccounted for."""
    store.put(WRITTEN, scopes, shelf.name, f"{version}/{shard}")


def versions(store: Store, shelf: Shelf) -> set[int]:
    return {int(part.split("/")[0]) for part in store.parts(WRITTEN, shelf.name)}


def expire(store: Store, shelf: Shelf, kept: set[int]) -> None:
    for part, scopes in store.parts(WRITTEN, shelf.name).items():
        if (version := int(part.split("/")[0])) not in kept:
            store.delete(shelf, [(view_key(version, scope), "") for scope in scopes])
            store.delete(WRITTEN, [(shelf.name, part)])
