"""The service graph of one installation: each service's port, readiness probe and dependencies."""

from collections.abc import Callable
from dataclasses import replace

from upswell.clock import now
from upswell.core.errors import Unavailable, UpswellError
from upswell.local.batch.progress import ProgressReader
from upswell.local.disks import drop_blank_commit_logs
from upswell.local.services.cassandra import CASSANDRA_LOGIN, cassandra_service
from upswell.local.services.kafka import KAFKA_LOGIN, kafka_service
from upswell.local.services.ports import LOOPBACK, Ports, can_listen
from upswell.local.services.probes import fetch_page
from upswell.local.supervision.processes import Service, upswell_command
from upswell.local.supervision.supervisor import SERVERS
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.kafka import ensure_topics

USUAL_PORTS = {"api": 8000, "airflow": 8080}


def choose_ports(given: Settings, claimed: Ports, earlier: dict[str, int], airflow: bool) -> dict[str, int]:
    """A port for each server that isn't an outside one; where possible, the one that it had before."""
    if not can_listen(0, given.host):
        raise UpswellError(
            f"Can't listen on {given.host}: it is no address of this machine. Set UPSWELL_HOST."
        )
    if given.port and not claimed.claim(given.port, given.host):
        raise UpswellError(
            f"Port {given.port} on {given.host} is taken. Stop the program that uses it, or set UPSWELL_PORT "
            "to another port."
        )
    names = ["kafka", "kafka-controller"] * (not given.kafka_servers)
    names += ["cassandra", "cassandra-storage"] * (not given.cassandra_hosts) + ["airflow"] * airflow
    api = given.port or claimed.choose(USUAL_PORTS["api"], earlier.get("api"), host=given.host)
    return {"api": api} | {name: claimed.choose(USUAL_PORTS.get(name), earlier.get(name)) for name in names}


def addresses(ports: dict[str, int]) -> dict[str, str | int]:
    """As settings, with how to log in to each server. The passwords are the home's."""
    servers = {"kafka_servers": ports.get("kafka"), "cassandra_hosts": ports.get("cassandra")}
    logins = (KAFKA_LOGIN if "kafka" in ports else {}) | (CASSANDRA_LOGIN if "cassandra" in ports else {})
    own = {name: f"{LOOPBACK}:{port}" for name, port in servers.items() if port}
    return {"port": ports["api"], **own, **logins}


def api_url(settings: Settings) -> str:
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(settings.host, settings.host)
    return f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"


def plan(settings: Settings, ports: dict[str, int], reader: ProgressReader) -> list[Service]:
    """Topics and tables are made before any client starts, so that no two make them at once."""
    home, cache, services = settings.home, settings.cache, []
    if "cassandra" in ports:
        password = settings.cassandra_password.get_secret_value()
        cassandra = cassandra_service(
            home, cache, ports["cassandra"], ports["cassandra-storage"], password=password
        )
        services.append(
            replace(
                cassandra,
                ready=lambda: cassandra.ready() and reader.read() is not None,
                reconcile=lambda: drop_blank_commit_logs(home),
            )
        )
    else:
        Store(settings).close()
    if "kafka" in ports:
        password = settings.kafka_password.get_secret_value()
        kafka = kafka_service(home, cache, ports["kafka"], ports["kafka-controller"], password=password)
        services.append(replace(kafka, ready=lambda: kafka.ready() and _has_topics(settings)))
    else:
        ensure_topics(settings)
    services += [
        Service("stream", upswell_command("stream"), _caught_up(reader), needs=SERVERS),
        Service("api", upswell_command("serve"), lambda: _serves(settings), needs=SERVERS),
    ]
    if "airflow" in ports:
        from upswell.local.services.airflow import airflow_services

        services += airflow_services(settings, ports["airflow"])
    return services


def _has_topics(settings: Settings) -> bool:
    try:
        ensure_topics(settings)
    except Unavailable:
        return False
    return True


def _serves(settings: Settings) -> bool:
    try:
        fetch_page(f"{api_url(settings)}/readyz")
    except OSError:
        return False
    return True


def _caught_up(reader: ProgressReader) -> Callable[[], bool]:
    """Holds once the stream has read all that had come when this was first asked."""
    since = 0

    def ready() -> bool:
        nonlocal since
        since = since or now()
        progress = reader.read()
        if progress and progress.heartbeat and progress.heartbeat.read_until >= since:
            since = 0  # for the next start
            return True
        return False

    return ready
