"""The Cassandra driver, set up from the settings, and its errors in plain words."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from cassandra import ConsistencyLevel, DriverException, UnresolvableContactPoints
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable
from cassandra.connection import ConnectionException, ConnectionShutdown
from cassandra.policies import (
    ConstantReconnectionPolicy,
    ConstantSpeculativeExecutionPolicy,
    DCAwareRoundRobinPolicy,
    TokenAwarePolicy,
)
from cassandra.protocol import ErrorMessage
from cassandra.query import tuple_factory

from upswell.core.errors import Unavailable, UpswellError
from upswell.settings import Settings

# A node that goes silent isn't noticed for a minute, so a request that waits this long also goes to another.
SECOND_NODE_SECONDS = 0.5


def cassandra_client(settings: Settings, timeout: float) -> Any:
    if not settings.cassandra_hosts:
        raise Unavailable("No Cassandra is set. Run `upswell up`, or set UPSWELL_CASSANDRA_HOSTS.")
    addresses = [_address(address) for address in settings.cassandra_hosts.split(",")]
    profile = ExecutionProfile(
        load_balancing_policy=TokenAwarePolicy(DCAwareRoundRobinPolicy()),
        consistency_level=ConsistencyLevel.name_to_value[settings.cassandra_consistency],
        request_timeout=timeout,
        row_factory=tuple_factory,
        speculative_execution_policy=ConstantSpeculativeExecutionPolicy(SECOND_NODE_SECONDS, max_attempts=1),
    )
    by_name = len(addresses) == 1 and addresses[0][0][-1:].isalpha()
    login = PlainTextAuthProvider(settings.cassandra_user, settings.cassandra_password.get_secret_value())
    with reaching(settings):
        return Cluster(
            addresses,
            execution_profiles={EXEC_PROFILE_DEFAULT: profile},
            protocol_version=4,
            compression=False,  # values are compressed already
            auth_provider=login if settings.cassandra_user else None,
            ssl_context=_tls(settings.cassandra_ca_file) if settings.cassandra_tls else None,
            # A service behind one name, such as Amazon Keyspaces, has no address in its certificate.
            ssl_options={"server_hostname": addresses[0][0]} if settings.cassandra_tls and by_name else None,
            reconnection_policy=ConstantReconnectionPolicy(1, max_attempts=None),
            connect_timeout=timeout,
            schema_metadata_enabled=False,
        )


@contextmanager
def reaching(settings: Settings) -> Iterator[None]:
    try:
        yield
    except (NoHostAvailable, DriverException, ConnectionException, ErrorMessage) as error:
        cause = _cause(error, settings)
        raise Unavailable(f"Cassandra at {settings.cassandra_hosts} failed: {cause}") from error


def _cause(error: Exception, settings: Settings) -> str:
    if isinstance(error, NoHostAvailable):
        return next((_cause(own, settings) for own in error.errors.values()), "no node is up")
    if isinstance(error, UnresolvableContactPoints):
        return "its name can't be resolved"
    if isinstance(error, ConnectionShutdown | ConnectionResetError) and not settings.cassandra_tls:
        return f"{error}. If it takes only TLS, set cassandra_tls."
    return str(error)


def _address(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        if (address := urlsplit(f"//{text.strip()}")).hostname:
            return address.hostname, address.port or 9042
    raise UpswellError(f"Bad setting cassandra_hosts: {text!r} is not host:port.")


def _tls(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file or None)
    except OSError as error:
        raise UpswellError(f"Bad setting cassandra_ca_file: {ca_file}: {error.strerror}") from None
