"""A one-node Cassandra, started from its jars."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import SecretStr

from upswell.core.errors import Unavailable, UpswellError
from upswell.jvm.jars import CASSANDRA
from upswell.jvm.java import SERVER_OPTIONS, java
from upswell.local.home import write_private
from upswell.local.services.ports import LOOPBACK, is_listening
from upswell.local.supervision.processes import Service
from upswell.settings import Settings
from upswell.storage.cassandra.client import cassandra_client, reaching

EXPORTS = {
    "java.base": "jdk.internal.misc jdk.internal.ref jdk.internal.util sun.nio.ch java.lang.ref",
    "java.management.rmi": "com.sun.jmx.remote.internal.rmi",
    "java.management": "com.sun.jmx.remote.security",
    "java.rmi": "sun.rmi.registry sun.rmi.server",
    "java.sql": "java.sql",
    "jdk.unsupported": "sun.misc",
}
OPENS = {
    "java.base": "java.lang java.lang.module java.lang.reflect java.io java.nio java.net java.math java.util "
    "java.util.concurrent java.util.concurrent.atomic sun.nio.ch jdk.internal.loader jdk.internal.ref "
    "jdk.internal.reflect jdk.internal.math jdk.internal.module jdk.internal.util.jar",
    "jdk.management": "com.sun.management.internal",
}
LOGGING = """\
<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d{ISO8601, UTC}Z %level %logger{0}: %msg%n%ex{20}</pattern></encoder>
  </appender>
  <root level="WARN"><appender-ref ref="out"/></root>
</configuration>
"""
CASSANDRA_LOGIN = {"cassandra_user": "cassandra"}
# A generated password needs no slow hash, and every new connection pays for one.
LOGIN_OPTIONS = ("-Dcassandra.superuser_setup_delay_ms=0", "-Dcassandra.auth_bcrypt_gensalt_log2_rounds=4")
KEYSTORE = "node.p12"
_STORE_WORD = "upswell"  # no secret: the file's mode protects the key
_DEFAULT_PASSWORD = "cassandra"


def cassandra_service(
    home: Path,
    cache: Path,
    port: int,
    storage_port: int,
    java_options: Sequence[str] = (),
    overrides: Mapping[str, object] | None = None,
    password: str = "",
) -> Service:
    """With a `password`, it is ready once `CASSANDRA_LOGIN` with that password is the only way in."""
    folder = home / "cassandra"
    folder.mkdir(parents=True, exist_ok=True)
    config = (
        _config(port, storage_port) | (_logins(folder, cache) if password else {}) | dict(overrides or {})
    )
    write_private(folder / "cassandra.yaml", json.dumps(config, indent=2).encode())
    (folder / "logback.xml").write_text(LOGGING)
    jars = CASSANDRA.jars(cache)
    command = [
        *(java(cache), *SERVER_OPTIONS, "-Xmx768m"),
        f"-javaagent:{next(jar for jar in jars if '-jamm-' in jar)}",
        *_module_options("exports", EXPORTS),
        *_module_options("opens", OPENS),
        f"-Dcassandra.config={(folder / 'cassandra.yaml').as_uri()}",
        "-Dcassandra.storagedir=data",
        "-Dlogback.configurationFile=logback.xml",
        "-Dcassandra-foreground=yes",
        "-Dcassandra.skip_wait_for_gossip_to_settle=0",
        "-Dcassandra.ring_delay_ms=0",
        "-Dcassandra.shutdown_announce_in_ms=0",
        "-Djdk.attach.allowAttachSelf=true",
        "-Dio.netty.tryReflectionSetAccessible=true",
        *(LOGIN_OPTIONS if password else ()),
        *java_options,
        *("-cp", os.pathsep.join(jars), "org.apache.cassandra.service.CassandraDaemon"),
    ]

    def ready() -> bool:
        listening = is_listening(port, str(config["rpc_address"]))
        return listening and (not password or _set_password(folder, port, password))

    return Service("cassandra", command, ready, folder=folder)


def _logins(folder: Path, cache: Path) -> dict:
    """The port between nodes has no passwords, so it asks for a certificate that only this node has."""
    if not (folder / KEYSTORE).exists():
        draft = folder / f"{KEYSTORE}.draft"
        draft.unlink(missing_ok=True)
        keytool = [str(Path(java(cache)).resolve().with_name("keytool")), "-genkeypair", "-keyalg", "EC"]
        keytool += [
            "-dname",
            "CN=upswell",
            "-validity",
            "36500",
            "-storepass",
            _STORE_WORD,
            "-keystore",
            draft.name,
        ]
        done = subprocess.run(keytool, cwd=folder, capture_output=True, text=True, umask=0o077)
        if done.returncode:
            raise UpswellError(f"Can't make Cassandra's key in {folder}: {done.stdout}{done.stderr}".strip())
        draft.rename(folder / KEYSTORE)
    stores = {"keystore": KEYSTORE, "truststore": KEYSTORE, "store_type": "PKCS12"}
    stores |= {"keystore_password": _STORE_WORD, "truststore_password": _STORE_WORD}
    between_nodes = {"internode_encryption": "all", "optional": False, "require_client_auth": True}
    return {
        "authenticator": "PasswordAuthenticator",
        "credentials_validity": "0ms",  # or the password before would go on working for a while
        "server_encryption_options": stores | between_nodes,
    }


def _set_password(folder: Path, port: int, password: str) -> bool:
    """Replaces Cassandra's default password, or the one that this home had before.

    The one in force is kept beside the data, so that the loss of `local.toml` locks nobody out.
    """
    file, user = folder / "password", CASSANDRA_LOGIN["cassandra_user"]
    before = file.read_text() if file.exists() else _DEFAULT_PASSWORD
    for known in dict.fromkeys([before, password, _DEFAULT_PASSWORD]):
        login = Settings.model_construct(
            cassandra_hosts=f"{LOOPBACK}:{port}", cassandra_user=user, cassandra_password=SecretStr(known)
        )
        with suppress(Unavailable), reaching(login), cassandra_client(login, 10) as cluster:
            session = cluster.connect()
            if known != password:
                session.execute(f"ALTER ROLE {user} WITH PASSWORD = %s", [password])
            write_private(file, password.encode())
            return True
    return False


def _config(port: int, storage_port: int) -> dict:
    seeds = [{"seeds": f"{LOOPBACK}:{storage_port}"}]
    return {
        "cluster_name": "upswell",
        "num_tokens": 1,
        "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
        "endpoint_snitch": "SimpleSnitch",
        "listen_address": LOOPBACK,
        "rpc_address": LOOPBACK,
        "storage_port": storage_port,
        "native_transport_port": port,
        "seed_provider": [
            {"class_name": "org.apache.cassandra.locator.SimpleSeedProvider", "parameters": seeds}
        ],
        "commitlog_sync": "batch",  # on disk before it is acknowledged
        "commitlog_total_space": "512MiB",
        # A node that only stopped serving would look alive, and never be restarted.
        "disk_failure_policy": "die",
        "commit_failure_policy": "die",
        "auto_snapshot": False,
    }


def _module_options(verb: str, modules: dict[str, str]) -> list[str]:
    return [
        f"--add-{verb}={module}/{package}=ALL-UNNAMED"
        for module, packages in modules.items()
        for package in packages.split()
    ]
