"""A download cache for jars, resolved by the Ivy that PySpark carries.

A bundle's folder is whole or absent.
"""

import shutil
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

from upswell.core.errors import UpswellError
from upswell.jvm.java import java
from upswell.settings import Settings


@dataclass(frozen=True)
class Bundle:
    """Jars that share a class path."""

    name: str
    megabytes: int
    artifacts: tuple[str, ...]
    with_dependencies: bool = True

    def folder(self, cache: Path) -> Path:
        """Exists only when complete. Other versions get another folder."""
        versions = zlib.crc32(" ".join(self.artifacts).encode())
        return cache.expanduser().absolute() / "jars" / f"{self.name.lower()}-{versions:08x}"

    def jars(self, cache: Path) -> list[str]:
        fetch(cache, self)
        return sorted(map(str, self.folder(cache).glob("*.jar")))


KAFKA = Bundle(
    "Kafka", 44, ("org.apache.kafka:kafka_2.13:4.4.0", "org.apache.logging.log4j:log4j-slf4j-impl:2.25.5")
)
CASSANDRA = Bundle("Cassandra", 64, ("org.apache.cassandra:cassandra-all:5.0.9",))
# Listed one by one: their dependencies include older copies of Spark's own libraries.
CONNECTORS = Bundle(
    "Connectors",
    23,
    (
        "io.delta:delta-spark_4.2_2.13:4.4.1",
        "io.delta:delta-storage:4.4.1",
        "io.delta:delta-kernel-api:4.4.1",
        "io.delta:delta-kernel-defaults:4.4.1",
        "io.delta:delta-kernel-unitycatalog:4.4.1",
        "io.unitycatalog:unitycatalog-client:0.6.0",
        "io.unitycatalog:unitycatalog-hadoop:0.6.0",
        "org.apache.spark:spark-sql-kafka-0-10_2.13:4.2.0",
        "org.apache.spark:spark-token-provider-kafka-0-10_2.13:4.2.0",
        "org.apache.kafka:kafka-clients:3.9.2",
        "org.apache.commons:commons-pool2:2.13.1",
    ),
    with_dependencies=False,
)
S3 = Bundle("S3", 690, ("org.apache.hadoop:hadoop-aws:3.5.0",))


def spark_bundles(settings: Settings) -> list[Bundle]:
    return [CONNECTORS, S3] if settings.data.startswith(("s3://", "s3a://")) else [CONNECTORS]


def fetch(cache: Path, *bundles: Bundle) -> None:
    """Downloads those that the cache lacks, side by side."""
    missing = [bundle for bundle in bundles if not bundle.folder(cache).exists()]
    if not missing:
        return
    runtime = java(cache)
    console = Console(stderr=True, highlight=False)
    sizes = ", ".join(f"{bundle.name} ({bundle.megabytes} MB)" for bundle in missing)
    console.print(f"Downloading, this once: {sizes}", soft_wrap=True)
    columns = SpinnerColumn(), "{task.description}", "{task.completed} jars", TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as progress, ThreadPoolExecutor() as pool:
        list(pool.map(lambda bundle: _download(bundle, cache, runtime, progress), missing))


def spark_home() -> Path:
    spec = find_spec("pyspark")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(name="pyspark")
    return Path(spec.origin).parent


def _download(bundle: Bundle, cache: Path, runtime: str, progress: Progress) -> None:
    folder = bundle.folder(cache)
    work = folder.with_suffix(".partial")  # kept after a failure, so the next try goes on from there
    task = progress.add_task(bundle.name, total=None)
    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return
        shutil.rmtree(work / "jars", ignore_errors=True)
        work.mkdir(exist_ok=True)
        (work / "ivy.xml").write_text(_ivy_module(bundle))
        command = [
            *(runtime, "-XX:TieredStopAtLevel=1", "-jar", str(next(spark_home().glob("jars/ivy-*.jar")))),
            *("-ivy", "ivy.xml", "-cache", str(work / "ivy"), "-types", "jar", "bundle"),
            *("-retrieve", "jars/[organisation]-[artifact]-[revision](-[classifier]).jar"),
        ]
        with (
            (work / "ivy.log").open("w") as log,
            subprocess.Popen(command, cwd=work, stdout=subprocess.PIPE, stderr=log, text=True) as ivy,
        ):
            for line in ivy.stdout or ():
                log.write(line)
                progress.advance(task, "[SUCCESSFUL ]" in line)
        if ivy.returncode:
            raise UpswellError(
                f"Could not download {bundle.name}. Check the network and the free disk space, and run the "
                f"command again. Details: {work / 'ivy.log'}"
            )
        (work / "jars").rename(folder)
        shutil.rmtree(work)
    progress.remove_task(task)
    progress.console.print(f"Downloaded {bundle.name}")


def _ivy_module(bundle: Bundle) -> str:
    line = '<dependency org="{}" name="{}" rev="{}" conf="default->default" transitive="{}"/>'
    transitive = str(bundle.with_dependencies).lower()
    dependencies = "".join(line.format(*artifact.split(":"), transitive) for artifact in bundle.artifacts)
    return (
        '<ivy-module version="2.0"><info organisation="upswell" module="jars"/>'
        f"<dependencies>{dependencies}</dependencies></ivy-module>"
    )
