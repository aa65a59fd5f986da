"""Cassandra holds packed views, one value to a key. Every write is absolute, so any can be repeated.

A value too large for one row goes into chunks under a new random name. Its own row, written last, names
them. So a reader gets the old value or the new one, whole.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from cassandra import InvalidRequest
from cassandra.concurrent import execute_concurrent_with_args
from cassandra.query import SimpleStatement

from upswell.core.errors import Unavailable
from upswell.settings import Settings
from upswell.storage.cassandra_client import cassandra_client, reaching
from upswell.storage.packing import pack, require_format, unpack

SCHEMA_FORMAT = 1
# Live views are overwritten every few seconds and batch views hourly, so they compact apart.
TABLES = ("state", "live_views", "batch_views", "reports", "moderation")
ROW_BYTES = 900_000  # Amazon Keyspaces refuses a row over 1 MB, with its keys
KEY_BYTES = 800  # and a part over 850 bytes, or a key over 2,048. A region's name can be longer.
CHUNKED = b"\xff"  # where a packed value has its format; then "name/count" of the chunks
CHUNKS_OUTLAST_SECONDS = 600  # the row that names them
T = TypeVar("T")


@dataclass(frozen=True)
class Shelf(Generic[T]):
    """A kind of value, and where it lies. A value's address is a key, and a part within that key."""

    table: str
    name: str
    kind: type[T]
    keep_seconds: int = 0  # 0: for good


SCHEMA = Shelf("state", "schema", int)


class Store:
    """A connection. It is thread-safe, and must be opened after any fork."""

    def __init__(self, settings: Settings, timeout: float = 10) -> None:
        self._settings = settings
        self._cluster = cassandra_client(settings, timeout)
        try:
            with reaching(settings):
                self._session = self._cluster.connect()
                found = self._schema_format()
                require_format("The Cassandra schema", found or SCHEMA_FORMAT, SCHEMA_FORMAT)
                try:
                    self._prepare()
                except InvalidRequest:
                    self._create_schema()
            if found is None:
                self.put(SCHEMA, SCHEMA_FORMAT)
        except BaseException:
            self.close()
            raise

    def get(self, shelf: Shelf[T], key: str = "", part: str = "") -> T | None:
        return self._whole(shelf, key, part, self._row(shelf, key, part))

    def parts(self, shelf: Shelf[T], key: str = "") -> dict[str, T]:
        """Only for shelves whose keys and parts stay within `KEY_BYTES`."""
        rows = self._run("parts", shelf, [(shelf.name, key)])[0]
        values = ((part, self._whole(shelf, key, part, row)) for part, row in rows)
        return {part: value for part, value in values if value is not None}

    def put(self, shelf: Shelf[T], value: T, key: str = "", part: str = "") -> None:
        self.put_many(shelf, [(key, part, value)])

    def put_many(self, shelf: Shelf[T], values: Iterable[tuple[str, str, T]]) -> None:
        """Takes (key, part, value), and returns when all are stored."""
        rows = []
        for key, part, value in values:
            if len(packed := pack(value)) > ROW_BYTES:
                self._put_in_chunks(shelf, key, part, packed)
            else:
                rows.append((*_address(shelf, key, part), packed, shelf.keep_seconds))
        self._run("put", shelf, rows)

    def delete(self, shelf: Shelf[T], addresses: Iterable[tuple[str, str]]) -> None:
        addresses = list(addresses)
        for key, part in addresses:
            self._run_unhashed("delete", shelf, key, part)
        self._run("delete", shelf, [_address(shelf, key, part) for key, part in addresses])
        self._run("delete_parts", shelf, [_chunks_key(shelf, key, part) for key, part in addresses])

    def close(self) -> None:
        self._cluster.shutdown()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _row(self, shelf: Shelf, key: str, part: str) -> bytes | None:
        rows = self._run("get", shelf, [_address(shelf, key, part)])[0]
        rows = rows or self._run_unhashed("get", shelf, key, part)
        return rows[0][0] if rows else None

    def _run_unhashed(self, action: str, shelf: Shelf, key: str, part: str) -> list[tuple]:
        """The first release stored long keys as they were, on servers that allow them."""
        if (address := (shelf.name, key, part)) != _address(shelf, key, part):
            with reaching(self._settings), suppress(InvalidRequest):
                return list(self._session.execute(self._statements[shelf.table, action], address))
        return []

    def _whole(self, shelf: Shelf[T], key: str, part: str, row: bytes | None) -> T | None:
        while addresses := _chunk_addresses(shelf, key, part, row):
            chunks = self._run("get", shelf, addresses)
            if all(chunks):
                return unpack(b"".join(rows[0][0] for rows in chunks), shelf.kind)
            # The value was replaced or deleted while it was read.
            before, row = row, self._row(shelf, key, part)
            if row == before:
                raise Unavailable(f"Cassandra lacks a part of the value {shelf.name} {key} {part}".strip())
        return unpack(row, shelf.kind) if row else None

    def _put_in_chunks(self, shelf: Shelf, key: str, part: str, packed: bytes) -> None:
        chunks = [packed[start : start + ROW_BYTES] for start in range(0, len(packed), ROW_BYTES)]
        old, new = self._row(shelf, key, part), CHUNKED + f"{secrets.token_hex(8)}/{len(chunks)}".encode()
        keep = shelf.keep_seconds and shelf.keep_seconds + CHUNKS_OUTLAST_SECONDS
        for address, chunk in zip(_chunk_addresses(shelf, key, part, new), chunks, strict=True):
            self._run("put", shelf, [(*address, chunk, keep)])
        self._run("put", shelf, [(*_address(shelf, key, part), new, shelf.keep_seconds)])
        # The old row still stands if a host with a faster clock wrote it.
        if (replaced := _chunk_addresses(shelf, key, part, old)) and self._row(shelf, key, part) != old:
            self._run("delete", shelf, replaced)

    def _run(self, action: str, shelf: Shelf, rows: list[tuple]) -> list[list[tuple]]:
        statement = self._statements[shelf.table, action]
        with reaching(self._settings):
            if len(rows) == 1:
                return [list(self._session.execute(statement, rows[0]))]
            results = execute_concurrent_with_args(self._session, statement, rows, concurrency=32)
            return [list(result) for _, result in results]

    def _schema_format(self) -> int | None:
        """Asked before anything is prepared or created, since a later release may have other tables."""
        table = f"{self._settings.cassandra_keyspace}.{SCHEMA.table}"
        query = f"SELECT value FROM {table} WHERE name = '{SCHEMA.name}' AND key = '' AND part = ''"
        try:
            row = self._session.execute(SimpleStatement(query, is_idempotent=True)).one()
        except InvalidRequest:
            return None
        return unpack(row[0], SCHEMA.kind) if row else None

    def _prepare(self) -> None:
        queries = {
            "get": "SELECT value FROM {} WHERE name = ? AND key = ? AND part = ?",
            "parts": "SELECT part, value FROM {} WHERE name = ? AND key = ?",
            "put": "INSERT INTO {} (name, key, part, value) VALUES (?, ?, ?, ?) USING TTL ?",
            "delete": "DELETE FROM {} WHERE name = ? AND key = ? AND part = ?",
            "delete_parts": "DELETE FROM {} WHERE name = ? AND key = ?",
        }
        keyspace = self._settings.cassandra_keyspace
        self._statements = {
            (table, action): self._session.prepare(query.format(f"{keyspace}.{table}"))
            for table in TABLES
            for action, query in queries.items()
        }
        for statement in self._statements.values():
            statement.is_idempotent = True

    def _create_schema(self) -> None:
        keyspace = self._settings.cassandra_keyspace
        copies = min(3, len(self._cluster.metadata.all_hosts()))
        self._session.execute(
            f"CREATE KEYSPACE IF NOT EXISTS {keyspace} WITH replication = "
            f"{{'class': 'NetworkTopologyStrategy', 'replication_factor': {copies}}}",
            timeout=60,
        )
        for table in TABLES:
            self._session.execute(
                f"CREATE TABLE IF NOT EXISTS {keyspace}.{table} "
                "(name text, key text, part text, value blob, PRIMARY KEY ((name, key), part))",
                timeout=60,
            )
        self._prepare()


def _address(shelf: Shelf, key: str, part: str) -> tuple[str, str, str]:
    return shelf.name, _short(key), _short(part)


def _short(key: str) -> str:
    return key if len(encoded := key.encode()) <= KEY_BYTES else f"\x01{hashlib.sha256(encoded).hexdigest()}"


def _chunks_key(shelf: Shelf, key: str, part: str) -> tuple[str, str]:
    """All chunks of one address share a partition, so deleting it also takes those of unfinished writes."""
    return f"{shelf.name}/chunks", _short(json.dumps([key, part], ensure_ascii=False))


def _chunk_addresses(shelf: Shelf, key: str, part: str, row: bytes | None) -> list[tuple[str, str, str]]:
    """Empty unless the row names chunks."""
    if not row or not row.startswith(CHUNKED):
        return []
    name, count = row[1:].decode().split("/")
    return [(*_chunks_key(shelf, key, part), f"{name}/{number}") for number in range(int(count))]
