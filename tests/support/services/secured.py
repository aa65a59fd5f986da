"""Kafka and Cassandra as they are deployed: one node or several, with TLS and logins."""

import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from cassandra.cluster import NoHostAvailable
from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.support import wait_for
from upswell.local.services.cassandra import cassandra_service
from upswell.local.services.kafka import kafka_service
from upswell.local.services.ports import LOOPBACK
from upswell.settings import Settings
from upswell.storage.cassandra.client import cassandra_client

USER = "upswell"
# Both passwords hold this, so it is what to search for however they have been quoted.
SECRET = f"secret{uuid.uuid4().hex}"
KAFKA_PASSWORD, CASSANDRA_PASSWORD = f'{SECRET} "k\\;', f"{SECRET} c"
ADDRESSES = [f"127.0.0.{number}" for number in (1, 2, 3)]


def certify(folder):
    """Makes an authority, `ca.pem`, and the servers' key and certificate. They name only `ADDRESSES`."""
    folder.mkdir(parents=True)
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = ",".join(f"IP:{address}" for address in ADDRESSES)
    for command in (
        f"{new} -subj /CN=authority -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=server -CA ca.pem -CAkey ca.key -addext subjectAltName={names} "
        "-addext basicConstraints=CA:FALSE -keyout server.key -out server.pem",
        "pkcs12 -export -in server.pem -inkey server.key -passout pass:keystore -out server.p12",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"


def start_secured(processes, cache, ports, nodes):
    """Starts kafka-1, cassandra-1 and so on. Returns the settings that reach them."""
    authority = certify(processes.home / "tls")
    keystore = authority.with_name("server.p12")
    brokers = [[ports.choose() for _ in ("inner", "controller", "secure")] for _ in range(nodes)]
    port = ports.choose()
    processes.start(
        *_cassandra_nodes(processes.home, cache, ADDRESSES[:nodes], port, ports.choose(), keystore),
        *_brokers(processes.home, cache, brokers, keystore),
    )
    reaching = {
        "kafka_servers": ",".join(f"{LOOPBACK}:{secure}" for *_, secure in brokers),
        "kafka_protocol": "SASL_SSL",
        "kafka_user": USER,
        "kafka_password": KAFKA_PASSWORD,
        "kafka_ca_file": str(authority),
        "cassandra_hosts": ",".join(f"{address}:{port}" for address in ADDRESSES[:nodes]),
        "cassandra_tls": True,
        "cassandra_user": USER,
        "cassandra_password": CASSANDRA_PASSWORD,
        "cassandra_ca_file": str(authority),
    }
    _add_kafka_user(brokers[0][0], nodes)
    first_login = Settings(**reaching | {"cassandra_user": "cassandra", "cassandra_password": "cassandra"})
    wait_for(lambda: _add_cassandra_user(first_login, nodes), 300, every=1)
    return reaching


def _brokers(home, cache, ports, keystore):
    cluster = uuid.uuid4()
    voters = ",".join(f"{number}@{LOOPBACK}:{own[1]}" for number, own in enumerate(ports, 1))
    login = "org.apache.kafka.common.security.{}LoginModule required"

    def broker(number):
        inner, controller, secure = ports[number - 1]
        listeners = f"PLAINTEXT://{LOOPBACK}:{inner},SASL_SSL://{LOOPBACK}:{secure}"
        overrides = [
            f"node.id={number}",
            f"controller.quorum.voters={voters}",
            f"listeners={listeners},CONTROLLER://{LOOPBACK}:{controller}",
            f"advertised.listeners={listeners}",
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            f"offsets.topic.replication.factor={len(ports)}",
            "broker.session.timeout.ms=9000",  # Kafka's default
            "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            f"listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={login.format('scram.Scram')};",
            f"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={login.format('scram.Scram')};",
            f"listener.name.sasl_ssl.plain.sasl.jaas.config={login.format('plain.Plain')} "
            f'user_{USER}="{SECRET}";',
            "ssl.keystore.type=PKCS12",
            f"ssl.keystore.location={keystore}",
            "ssl.keystore.password=keystore",
        ]
        name = f"kafka-{number}"
        service = kafka_service(home / name, cache, inner, controller, ["-Xmx192m"], overrides, cluster)
        return replace(service, name=name)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(broker, range(1, len(ports) + 1)))


def _cassandra_nodes(home, cache, addresses, port, storage_port, keystore):
    seeds = [{"seeds": ",".join(f"{address}:{storage_port}" for address in addresses)}]
    options = ["-Xmx384m", "-Dcassandra.superuser_setup_delay_ms=500"]
    for number, address in enumerate(addresses, 1):
        overrides = {
            "listen_address": address,
            "rpc_address": address,
            "seed_provider": [
                {"class_name": "org.apache.cassandra.locator.SimpleSeedProvider", "parameters": seeds}
            ],
            "default_keyspace_rf": len(addresses),  # so that logins outlast a node
            "authenticator": "PasswordAuthenticator",
            "client_encryption_options": {
                "enabled": True,
                "optional": False,
                "keystore": str(keystore),
                "keystore_password": "keystore",
                "store_type": "PKCS12",
            },
            "column_value_size_fail_threshold": "1000000B",  # as Amazon Keyspaces refuses larger rows
        }
        name = f"cassandra-{number}"
        service = cassandra_service(home / name, cache, port, storage_port, options, overrides)
        yield replace(service, name=name)


def _add_kafka_user(inner_port, nodes):
    admin = AdminClient({"bootstrap.servers": f"{LOOPBACK}:{inner_port}", "log_level": 0})
    wait_for(lambda: len(admin.list_topics(timeout=30).brokers) == nodes)
    for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
        kind = ScramCredentialInfo(mechanism, 4096)
        change = UserScramCredentialUpsertion(USER, kind, KAFKA_PASSWORD.encode())
        admin.alter_user_scram_credentials([change])[USER].result()


def _add_cassandra_user(first_login, nodes):
    """Not a superuser, whom Cassandra would let past its limits."""
    with suppress(NoHostAvailable), cassandra_client(first_login, 60) as cluster:
        session = cluster.connect(wait_for_all_pools=True)
        if len(session.get_pool_state()) == nodes:
            role = f"CREATE ROLE IF NOT EXISTS {USER} WITH LOGIN = true AND PASSWORD = %s"
            session.execute(role, [CASSANDRA_PASSWORD])
            return True
    return False
