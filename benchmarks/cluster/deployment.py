"""The whole cluster, with the same `Platform` interface as a one-machine installation."""

import os
from pathlib import Path

from benchmarks.cluster.bucket import CREDENTIALS, start_bucket
from benchmarks.cluster.spark import SUBMIT, Spark, install
from tests.support.services.platform import Platform
from tests.support.services.secured import start_secured
from tests.support.services.servers import Processes
from upswell.jvm.jars import CASSANDRA, CONNECTORS, KAFKA, S3, fetch, spark_home
from upswell.local.home import write_local_settings
from upswell.local.services.ports import Ports, is_listening
from upswell.local.supervision.processes import Service

NODES = 3


class Deployment(Platform):
    def __init__(self, processes: Processes, cache: Path) -> None:
        for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_CA_BUNDLE"]:
            del os.environ[name]
        os.environ.update(CREDENTIALS)
        fetch(cache, KAFKA, CASSANDRA, CONNECTORS, S3)
        self.processes = processes
        self._ports, self._root = Ports(cache), processes.home / "install"
        install(self._root)
        bucket = start_bucket(processes, cache, self._ports)
        servers = start_secured(processes, cache, self._ports, NODES)
        self.spark = Spark(processes, cache, self._ports)
        write_local_settings(processes.home, port=self._ports.choose())
        super().__init__(processes.home, **bucket, **servers, kafka_partitions=NODES)
        self.env["PATH"] = f"{spark_home() / 'bin'}:{self.env['PATH']}"
        self.env["INSTALL_ROOT"] = str(self._root)
        self.env |= self.spark.job_environment("batch")

    def start(self) -> None:
        api = Service("api", self.command("serve"), lambda: is_listening(self.settings.port), env=self.env)
        env = self.env | self.spark.job_environment("stream")
        self.processes.start(api, Service("stream", self.command("stream"), env=env))

    def command(self, *args: object) -> list[str]:
        program = SUBMIT if args[0] in ("stream", "batch") else self._root / "venv" / "bin" / "upswell"
        return [str(program), *map(str, args)]
