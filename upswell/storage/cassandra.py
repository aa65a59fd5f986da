"""Cassandra holds packed views, one value to a key. Every write is absolute, so any can be repeated."""

import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cassandra import ConsistencyLevel, DriverException, InvalidRequest
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable
from cassandra.concurrent import execute_concurrent_with_args
from cassandra.connection import ConnectionException
from cassandra.policies import ConstantReconnectionPolicy, DCAwareRoundRobinPolicy, TokenAwarePolicy
from cassandra.protocol import ErrorMessage
from cassandra.query import tuple_factory

from upswell.core.errors import Unavailable
from upswell.settings import Settings
from upswell.storage.packing import pack, require_format, unpack

SCHEMA_FORMAT = 1
# Live views are overwritten every few seconds and batch views hourly, so they compact apart.
TABLES = ("state", "live_views", "batch_views", "reports", "moderation")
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
        if not settings.cassandra_hosts:
            raise Unavailable("No Cassandra is set. Run `upswell up`, or set UPSWELL_CASSANDRA_HOSTS.")
        self._settings = settings
        self._cluster = _cluster(settings, timeout)
        try:
            with self._reaching():
                self._session = self._cluster.connect()
                try:
                    self._prepare()
                except InvalidRequest:
                    self._create_schema()
            if (found := self.get(SCHEMA)) is None:
                self.put(SCHEMA, SCHEMA_FORMAT)
            require_format("The Cassandra schema", found or SCHEMA_FORMAT, SCHEMA_FORMAT)
        except BaseException:
            self.close()
            raise

    def get(self, shelf: Shelf[T], key: str = "", part: str = "") -> T | None:
        rows = self._run("get", shelf, [(shelf.name, key, part)])[0]
        return unpack(rows[0][0], shelf.kind) if rows else None

    def parts(self, shelf: Shelf[T], key: str = "") -> dict[str, T]:
        rows = self._run("parts", shelf, [(shelf.name, key)])[0]
        return {part: unpack(value, shelf.kind) for part, value in rows}

    def put(self, shelf: Shelf[T], value: T, key: str = "", part: str = "") -> None:
        self.put_many(shelf, [(key, part, value)])

    def put_many(self, shelf: Shelf[T], values: Iterable[tuple[str, str, T]]) -> None:
        """Takes (key, part, value), and returns when all are stored."""
        rows = [(shelf.name, key, part, pack(value), shelf.keep_seconds) for key, part, value in values]
        self._run("put", shelf, rows)

    def delete(self, shelf: Shelf[T], addresses: Iterable[tuple[str, str]]) -> None:
        self._run("delete", shelf, [(shelf.name, key, part) for key, part in addresses])

    def close(self) -> None:
        self._cluster.shutdown()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, action: str, shelf: Shelf, rows: list[tuple]) -> list[list[tuple]]:
        statement = self._statements[shelf.table, action]
        with self._reaching():
            if len(rows) == 1:
                return [list(self._session.execute(statement, rows[0]))]
            results = execute_concurrent_with_args(self._session, statement, rows, concurrency=32)
            return [list(result) for _, result in results]

    def _prepare(self) -> None:
        queries = {
            "get": "SELECT value FROM {} WHERE name = ? AND key = ? AND part = ?",
            "parts": "SELECT part, value FROM {} WHERE name = ? AND key = ?",
            "put": "INSERT INTO {} (name, key, part, value) VALUES (?, ?, ?, ?) USING TTL ?",
            "delete": "DELETE FROM {} WHERE name = ? AND key = ? AND part = ?",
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

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (NoHostAvailable, DriverException, ConnectionException, ErrorMessage) as error:
            raise Unavailable(f"Cassandra at {self._settings.cassandra_hosts} failed: {error}") from error


def _cluster(settings: Settings, timeout: float) -> Any:
    addresses = [address.strip().partition(":") for address in settings.cassandra_hosts.split(",")]
    profile = ExecutionProfile(
        load_balancing_policy=TokenAwarePolicy(DCAwareRoundRobinPolicy()),
        consistency_level=ConsistencyLevel.name_to_value[settings.cassandra_consistency],
        request_timeout=timeout,
        row_factory=tuple_factory,
    )
    by_name = len(addresses) == 1 and addresses[0][0][-1:].isalpha()
    login = PlainTextAuthProvider(settings.cassandra_user, settings.cassandra_password.get_secret_value())
    return Cluster(
        [(host, int(port or 9042)) for host, _, port in addresses],
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        protocol_version=4,
        compression=False,  # values are compressed already
        auth_provider=login if settings.cassandra_user else None,
        ssl_context=ssl.create_default_context(cafile=settings.cassandra_ca_file or None)
        if settings.cassandra_tls
        else None,
        # A service behind one name, such as Amazon Keyspaces, has no address in its certificate.
        ssl_options={"server_hostname": addresses[0][0]} if settings.cassandra_tls and by_name else None,
        reconnection_policy=ConstantReconnectionPolicy(1, max_attempts=None),
        connect_timeout=timeout,
        schema_metadata_enabled=False,
    )
