"""Fetches `jars`, `airflow` or `s3` into the cache ahead of the tests, which otherwise do so on need."""

import sys

from benchmarks.cluster.bucket import seaweedfs
from upswell.local.downloads import download
from upswell.local.services.airflow import install_airflow
from upswell.settings import Settings

if __name__ == "__main__":
    settings = Settings(kafka_servers="", cassandra_hosts="")
    steps = {
        "jars": lambda: download(settings, airflow=False),
        "s3": lambda: seaweedfs(settings.cache),
        "airflow": lambda: install_airflow(settings.cache),
    }
    steps[sys.argv[1]]()
