"""A key-value store on Cassandra. Every write is idempotent.

A value too large for one row goes into chunks under a new random name. Its own row, written last, names
them. So a reader gets the old value or the new one, whole.
"""

import hashlib
import itertools
import json
import secrets
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cassandra import InvalidRequest
from cassandra.concurrent import execute_concurrent_with_args
from cassandra.query import SimpleStatement
from cassandra.timestamps import MonotonicTimestampGenerator

from upswell.core.errors import Unavailable, UpswellError
from upswell.settings import Settings
from upswell.storage.cassandra.client import cassandra_client, reaching
from upswell.storage.packing import pack, require_format, unpack

SCHEMA_FORMAT = 1
# Live views are overwritten every few seconds and batch views hourly, so they compact apart.
TABLES = ("state", "live_views", "batch_views", "reports", "moderation")
ROW_BYTES = 900_000  # Amazon Keyspaces refuses a row over 1 MB, with its keys
KEY_BYTES = 800  # and a part over 850 bytes, or a key over 2,048. A region's name can be longer.
BYTES_IN_FLIGHT = 500_000  # the driver fails a request that finds its socket's buffer full
CHUNKED = b"\xff"  # where a packed value has its format; then "name/count" of the chunks
CHUNKS_OUTLAST_SECONDS = 600  # the row that names them
T = TypeVar("T")


@dataclass(frozen=True)
class KeyValueTable(Generic[T]):
    """Values of one type, within a CQL table. A value's address is a key, and a part within that key."""

    cql_table: str
    name: str
    kind: type[T]
    keep_seconds: int = 0  # 0: for good


SCHEMA = KeyValueTable("state", "schema", int)


class Store:
    """A connection. It is thread-safe, and must be opened after any fork."""

    def __init__(self, settings: Settings, timeout: float = 10) -> None:
        self._settings, self._timeout, self._reconnecting = settings, timeout, threading.Lock()
        self._cluster = cassandra_client(settings, timeout)
        self._statements: dict[tuple[str, str], Any] = {}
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

    def get(self, table: KeyValueTable[T], key: str = "", part: str = "") -> T | None:
        return self._whole(table, key, part, self._row(table, key, part))

    def parts(self, table: KeyValueTable[T], key: str = "") -> dict[str, T]:
        """Only for tables whose keys and parts stay within `KEY_BYTES`."""
        rows = self._run("parts", table, [(table.name, key)])[0]
        values = ((part, self._whole(table, key, part, row)) for part, row in rows)
        return {part: value for part, value in values if value is not None}

    def put(self, table: KeyValueTable[T], value: T, key: str = "", part: str = "") -> None:
        self.put_many(table, [(key, part, value)])

    def put_many(self, table: KeyValueTable[T], values: Iterable[tuple[str, str, T]]) -> None:
        """Takes (key, part, value), and returns when all are stored."""
        rows = []
        for key, part, value in values:
            if len(packed := pack(value)) > ROW_BYTES:
                self._put_in_chunks(table, key, part, packed)
            else:
                rows.append((*_address(table, key, part), packed, table.keep_seconds))
        self._run("put", table, rows)

    def delete(self, table: KeyValueTable[T], addresses: Iterable[tuple[str, str]]) -> None:
        addresses = list(addresses)
        self._run("delete", table, [_address(table, key, part) for key, part in addresses])
        self._run("delete_parts", table, [_chunks_key(table, key, part) for key, part in addresses])

    def write_as_of(self, microseconds: int | None) -> None:
        """Dates the writes that follow, so that they lose to any made after that time. None: the present."""
        self._cluster.timestamp_generator = (
            MonotonicTimestampGenerator() if microseconds is None else itertools.count(microseconds).__next__
        )

    def close(self) -> None:
        self._cluster.shutdown()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _row(self, table: KeyValueTable, key: str, part: str) -> bytes | None:
        rows = self._run("get", table, [_address(table, key, part)])[0]
        return rows[0][0] if rows else None

    def _whole(self, table: KeyValueTable[T], key: str, part: str, row: bytes | None) -> T | None:
        while addresses := _chunk_addresses(table, key, part, row):
            chunks = self._run("get", table, addresses)
            if all(chunks):
                return unpack(b"".join(rows[0][0] for rows in chunks), table.kind)
            # The value was replaced or deleted while it was read.
            before, row = row, self._row(table, key, part)
            if row == before:
                raise Unavailable(f"Cassandra lacks a part of the value {table.name} {key} {part}".strip())
        return unpack(row, table.kind) if row else None

    def _put_in_chunks(self, table: KeyValueTable, key: str, part: str, packed: bytes) -> None:
        chunks = [packed[start : start + ROW_BYTES] for start in range(0, len(packed), ROW_BYTES)]
        old, new = self._row(table, key, part), CHUNKED + f"{secrets.token_hex(8)}/{len(chunks)}".encode()
        keep = table.keep_seconds and table.keep_seconds + CHUNKS_OUTLAST_SECONDS
        for address, chunk in zip(_chunk_addresses(table, key, part, new), chunks, strict=True):
            self._run("put", table, [(*address, chunk, keep)])
        self._run("put", table, [(*_address(table, key, part), new, table.keep_seconds)])
        # The old row still stands if a host with a faster clock wrote it.
        if (replaced := _chunk_addresses(table, key, part, old)) and self._row(table, key, part) != old:
            self._run("delete", table, replaced)

    def _run(self, action: str, table: KeyValueTable, rows: list[tuple]) -> list[list[tuple]]:
        if self._is_cut_off():
            self._reconnect()
        statement = self._statements[table.cql_table, action]
        with reaching(self._settings):
            if len(rows) == 1:
                return [list(self._session.execute(statement, rows[0]))]
            largest = max((len(cell) for row in rows for cell in row if isinstance(cell, bytes)), default=1)
            at_once = min(max(BYTES_IN_FLIGHT // largest, 1), 32)
            results = execute_concurrent_with_args(self._session, statement, rows, concurrency=at_once)
            return [list(result) for _, result in results]

    def _is_cut_off(self) -> bool:
        hosts = self._cluster.metadata.all_hosts()
        return not self._cluster.is_shutdown and all(host.is_up is False for host in hosts)

    def _reconnect(self) -> None:
        """The driver never retries a refused login, as by a node that has come back without its roles."""
        with self._reconnecting:
            if self._is_cut_off():
                try:
                    new = Store(self._settings, self._timeout)
                except UpswellError as error:
                    raise Unavailable(str(error)) from None
                new._cluster.timestamp_generator = self._cluster.timestamp_generator
                self._cluster.shutdown()
                self._cluster, self._session, self._statements = new._cluster, new._session, new._statements

    def _schema_format(self) -> int | None:
        """Asked before anything is prepared or created, since a later release may have other tables."""
        table = f"{self._settings.cassandra_keyspace}.{SCHEMA.cql_table}"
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


def _address(table: KeyValueTable, key: str, part: str) -> tuple[str, str, str]:
    return table.name, _short(key), _short(part)


def _short(key: str) -> str:
    return key if len(encoded := key.encode()) <= KEY_BYTES else f"\x01{hashlib.sha256(encoded).hexdigest()}"


def _chunks_key(table: KeyValueTable, key: str, part: str) -> tuple[str, str]:
    """All chunks of one address share a partition, so deleting it also takes those of unfinished writes."""
    return f"{table.name}/chunks", _short(json.dumps([key, part], ensure_ascii=False))


def _chunk_addresses(
    table: KeyValueTable, key: str, part: str, row: bytes | None
) -> list[tuple[str, str, str]]:
    """Empty unless the row names chunks."""
    if not row or not row.startswith(CHUNKED):
        return []
    name, count = row[1:].decode().split("/")
    return [(*_chunks_key(table, key, part), f"{name}/{number}") for number in range(int(count))]
