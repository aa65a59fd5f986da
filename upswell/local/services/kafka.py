"""A one-node Kafka, started from its jars."""

import os
import subprocess
import uuid
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from upswell.core.errors import UpswellError
from upswell.jvm.jars import KAFKA
from upswell.jvm.java import LOG_OPTION, SERVER_OPTIONS, java
from upswell.jvm.logs import log_path, open_log
from upswell.local.home import write_private
from upswell.local.services.ports import LOOPBACK, is_listening
from upswell.local.supervision.processes import Service

PROPERTIES = """\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{host}:{controller_port}
listeners=PLAINTEXT://{host}:{port},CONTROLLER://{host}:{controller_port}
advertised.listeners=PLAINTEXT://{host}:{port}
controller.listener.names=CONTROLLER
# Relative, because this file's syntax would garble commas and non-Latin letters in a path.
log.dirs=data
# With no replica to fall back on, a write is on disk before it is acknowledged.
log.flush.interval.messages=1
# After a crash the open segments are read again, and the broker's old session must run out.
log.segment.bytes=134217728
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=5000
log.cleaner.dedupe.buffer.size=8388608
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
group.initial.rebalance.delay.ms=0
auto.create.topics.enable=false
"""
_LOGIN = (
    "org.apache.kafka.common.security.plain.PlainLoginModule required "
    'username="{user}" password="{password}" user_{user}="{password}";'
)
# The controller's port needs the login too, as it can change topics.
LOGINS = f"""\
listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
inter.broker.listener.name=PLAINTEXT
sasl.enabled.mechanisms=PLAIN
sasl.mechanism.inter.broker.protocol=PLAIN
sasl.mechanism.controller.protocol=PLAIN
listener.name.plaintext.plain.sasl.jaas.config={_LOGIN}
listener.name.controller.plain.sasl.jaas.config={_LOGIN}
"""
KAFKA_LOGIN = {"kafka_protocol": "SASL_PLAINTEXT", "kafka_mechanism": "PLAIN", "kafka_user": "upswell"}


def kafka_service(
    home: Path,
    cache: Path,
    port: int,
    controller_port: int,
    java_options: Sequence[str] = (),
    overrides: Sequence[str] = (),
    cluster: uuid.UUID | None = None,
    password: str = "",
) -> Service:
    """Writes the configuration, with `overrides` as its last lines, and formats the storage if it is new.

    With a `password`, every client has to log in as `KAFKA_LOGIN` says.
    """
    folder = home / "kafka"
    folder.mkdir(parents=True, exist_ok=True)
    config = folder / "server.properties"
    properties = PROPERTIES.format(host=LOOPBACK, port=port, controller_port=controller_port)
    user, login = KAFKA_LOGIN["kafka_user"], {}
    if password:
        properties += LOGINS.format(user=user, password=password)
        login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
        login |= {"sasl.username": user, "sasl.password": password}
    write_private(config, (properties + "\n".join(overrides)).encode())
    jvm = [java(cache), *SERVER_OPTIONS, LOG_OPTION, "-Xmx512m", *java_options]
    jvm += ["-cp", os.pathsep.join(KAFKA.jars(cache))]
    if not (folder / "data" / "meta.properties").exists():
        name = b64encode((cluster or uuid.uuid4()).bytes, b"AB").decode().rstrip("=")
        command = [*jvm, "kafka.tools.StorageTool", "format", "-t", name, "-c", config.name]
        with open_log(home, "kafka") as log:
            if subprocess.run(command, cwd=folder, stdout=log, stderr=log).returncode:
                raise UpswellError(f"Kafka could not set up {folder}. See {log_path(home, 'kafka')}")
    return Service("kafka", [*jvm, "kafka.Kafka", config.name], lambda: _answers(port, login), folder=folder)


def _answers(port: int, login: dict[str, str]) -> bool:
    if not is_listening(port):
        return False
    try:
        admin = AdminClient({"bootstrap.servers": f"{LOOPBACK}:{port}", "log_level": 0, **login})
        return bool(admin.list_topics(timeout=2).brokers)
    except KafkaException:
        return False
