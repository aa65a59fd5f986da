"""Downloads Java, the jars and Airflow into the cache, before the first server starts."""

from upswell.jvm.jars import CASSANDRA, KAFKA, fetch, spark_bundles
from upswell.jvm.java import java_home
from upswell.settings import Settings


def download(given: Settings, airflow: bool) -> None:
    java_home(given.cache)
    servers = [KAFKA] * (not given.kafka_servers) + [CASSANDRA] * (not given.cassandra_hosts)
    fetch(given.cache, *servers, *spark_bundles(given))
    if airflow:
        from upswell.local.services.airflow import install_airflow

        install_airflow(given.cache)
