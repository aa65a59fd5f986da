"""A one-node Cassandra, started from its jars."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from upswell.jvm.jars import CASSANDRA
from upswell.jvm.java import SERVER_OPTIONS, java
from upswell.local.services.ports import LOOPBACK, is_listening
from upswell.local.supervision.processes import Service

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


def cassandra_service(
    home: Path,
    cache: Path,
    port: int,
    storage_port: int,
    java_options: Sequence[str] = (),
    overrides: Mapping[str, object] | None = None,
) -> Service:
    folder = home / "cassandra"
    folder.mkdir(parents=True, exist_ok=True)
    config = _config(port, storage_port) | dict(overrides or {})
    (folder / "cassandra.yaml").write_text(json.dumps(config, indent=2))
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
        *java_options,
        *("-cp", os.pathsep.join(jars), "org.apache.cassandra.service.CassandraDaemon"),
    ]
    return Service(
        "cassandra", command, lambda: is_listening(port, str(config["rpc_address"])), folder=folder
    )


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
