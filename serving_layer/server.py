"""Binds the port, then runs the workers on it."""

import gc
import ipaddress
import logging
import os
import signal
import socket
import sys
import tempfile
from functools import partial
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from serving_layer.http.protocol import BoundedProtocol
from upswell.core.errors import Unavailable, UpswellError
from upswell.settings import Settings

DEFAULT_PORT = 8000
SHORTEST_TOKEN = 16
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    # The driver logs each attempt to reconnect with a stack trace; the watcher says it once.
    "loggers": {"cassandra": {"level": "CRITICAL"}, "upswell": {"level": "INFO"}},
}
log = logging.getLogger("upswell.api")


def run(settings: Settings) -> None:
    if not (settings.kafka_servers and settings.cassandra_hosts):
        raise Unavailable(
            "No servers are set. Run `upswell up`, or set UPSWELL_KAFKA_SERVERS and UPSWELL_CASSANDRA_HOSTS."
        )
    port = settings.port or DEFAULT_PORT
    with _listen(settings, port) as listener, tempfile.TemporaryDirectory(prefix="upswell-") as metrics:
        config = uvicorn.Config(
            partial(_worker_app, settings),
            factory=True,
            workers=settings.api_workers,
            log_config=LOGGING,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            http=BoundedProtocol,
            ws="none",
            lifespan="on",
            timeout_keep_alive=75,  # longer than a load balancer's usual 60 s
            timeout_graceful_shutdown=10,
            timeout_worker_healthcheck=60,
        )
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info(f"Serving on http://{host}:{port}")
        for name in _tokens_under(settings, 1):
            log.warning(f"{name} is not set, so the calls that need it are refused.")
        if settings.api_workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics
            Multiprocess(config, sockets=[listener]).run()
        else:
            # The server raises the signal again once it has stopped, and that is no failure.
            for stop in (signal.SIGINT, signal.SIGTERM):
                signal.signal(stop, lambda *_: sys.exit())
            uvicorn.Server(config).run([listener])


def _worker_app(settings: Settings) -> Any:
    # Before Polars is loaded: workers scale by process, and handing small jobs to a pool only adds cost.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    from serving_layer.app import create_app

    app = create_app(settings)
    # A full collection over the libraries' objects would stall every request for a tenth of a second.
    gc.freeze()
    gc.set_threshold(20_000)
    # The event loop waits this long for a busy thread, and does so once for every socket that it reads.
    sys.setswitchinterval(0.0005)
    return app


def _listen(settings: Settings, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(settings.host, port, type=socket.SOCK_STREAM)[0]
        weak = _tokens_under(settings, SHORTEST_TOKEN)
        if weak and not ipaddress.ip_address(address[0]).is_loopback:
            raise UpswellError(
                f"To listen on {settings.host}, set {' and '.join(weak)} to at least {SHORTEST_TOKEN} "
                "characters, for example from `openssl rand -hex 32`."
            )
        return socket.create_server(address[:2], family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UpswellError(
            f"Can't listen on {settings.host}, port {port}: {cause}. Set UPSWELL_HOST or UPSWELL_PORT."
        ) from None


def _tokens_under(settings: Settings, length: int) -> list[str]:
    tokens = {"UPSWELL_INGEST_TOKEN": settings.ingest_token, "UPSWELL_ADMIN_TOKEN": settings.admin_token}
    return [name for name, token in tokens.items() if len(token.get_secret_value().strip()) < length]
