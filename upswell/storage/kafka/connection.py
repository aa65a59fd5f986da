"""How each client connects to Kafka, and its errors in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from upswell.core.errors import Unavailable, UpswellError
from upswell.settings import Settings

TIMEOUT = 10.0


def client_config(settings: Settings) -> dict[str, Any]:
    """For any confluent-kafka client. It holds the password, so it is never logged."""
    if not settings.kafka_servers:
        raise Unavailable("No Kafka is set. Run `upswell up`, or set UPSWELL_KAFKA_SERVERS.")
    config: dict[str, Any] = {
        "bootstrap.servers": settings.kafka_servers,
        "security.protocol": settings.kafka_protocol,
        "client.id": "upswell",
        "log_level": 0,
        "enable.metrics.push": False,
        "reconnect.backoff.max.ms": 1000,
        "allow.auto.create.topics": False,
    }
    if settings.kafka_protocol.startswith("SASL"):
        config["sasl.mechanism"] = settings.kafka_mechanism
        config["sasl.username"] = settings.kafka_user
        config["sasl.password"] = settings.kafka_password.get_secret_value()
    if settings.kafka_protocol.endswith("SSL") and settings.kafka_ca_file:
        config["ssl.ca.location"] = settings.kafka_ca_file
    return config


def spark_options(settings: Settings) -> dict[str, str]:
    """The same connection, in the words of Spark's Kafka source."""
    config = client_config(settings)
    options = {name: config[name] for name in ("bootstrap.servers", "security.protocol")}
    # Asked for offsets as their broker dies, Java's client waits out its timeout, by default a minute.
    options |= dict.fromkeys(("default.api.timeout.ms", "request.timeout.ms"), f"{TIMEOUT * 1000:.0f}")
    if "sasl.mechanism" in config:
        module = "plain.Plain" if settings.kafka_mechanism == "PLAIN" else "scram.Scram"
        user, password = (
            config[name].replace("\\", "\\\\").replace('"', '\\"')
            for name in ("sasl.username", "sasl.password")
        )
        options["sasl.mechanism"] = settings.kafka_mechanism
        options["sasl.jaas.config"] = (
            f'org.apache.kafka.common.security.{module}LoginModule required username="{user}" '
            f'password="{password}";'
        )
    if "ssl.ca.location" in config:
        options |= {"ssl.truststore.type": "PEM", "ssl.truststore.location": settings.kafka_ca_file}
    return {f"kafka.{name}": value for name, value in options.items()}


class Faults:
    """A call that can't reach a broker only times out; the cause comes earlier, through a callback."""

    def __init__(self, settings: Settings) -> None:
        self._servers = settings.kafka_servers
        self._plain = settings.kafka_protocol == "PLAINTEXT"
        self._cause = ""

    def note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._cause = error.str().rpartition(" (after ")[0] or error.str()

    @contextmanager
    def explained(self, client: Any = None) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() in (KafkaError._INVALID_ARG, KafkaError.MSG_SIZE_TOO_LARGE):
                raise UpswellError(f"Kafka refused: {error.str()}") from None
            if client is not None:
                with suppress(KafkaException):
                    client.poll(0)
            # Negative codes are the client's own; the others are a broker's answer, and need no cause.
            cause, self._cause = (error.code() < 0 and self._cause) or error.str(), ""
            if self._plain and error.code() == KafkaError._TRANSPORT and "refused" not in cause:
                cause += ". If it takes only TLS or a login, set kafka_protocol."
            raise Unavailable(f"Kafka at {self._servers} failed: {cause}") from None
        self._cause = ""
