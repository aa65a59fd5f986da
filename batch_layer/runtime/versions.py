"""Garbage collection of old versions of the views."""

from upswell.storage.cassandra.store import KeyValueTable, Store
from upswell.storage.cassandra.views import view_key

WRITTEN = KeyValueTable("batch_views", "written", list[str])  # key: the table's name; part: version/shard


def note_scopes(store: Store, table: KeyValueTable, version: int, shard: int, scopes: list[str]) -> None:
    """Called before the views are written, so that a run that dies leaves none unaccounted for."""
    store.put(WRITTEN, scopes, table.name, f"{version}/{shard}")


def versions(store: Store, table: KeyValueTable) -> set[int]:
    return {int(part.split("/")[0]) for part in store.parts(WRITTEN, table.name)}


def expire(store: Store, table: KeyValueTable, kept: set[int]) -> None:
    for part, scopes in store.parts(WRITTEN, table.name).items():
        if (version := int(part.split("/")[0])) not in kept:
            store.delete(table, [(view_key(version, scope), "") for scope in scopes])
            store.delete(WRITTEN, [(table.name, part)])
