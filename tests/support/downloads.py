"""Fetches `jars` or `airflow` into the cache ahead of the tests, which otherwise do so when they need it."""

import sys

from upswell.local.downloads import download
from upswell.local.services.airflow import install_airflow
from upswell.settings import Settings

if __name__ == "__main__":
    settings = Settings(kafka_servers="", cassandra_hosts="")
    steps = {
        "jars": lambda: download(settings, airflow=False),
        "airflow": lambda: install_airflow(settings.cache),
    }
    steps[sys.argv[1]]()
