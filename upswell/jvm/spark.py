"""A Spark session with Delta and Kafka, in a plain Python process or under spark-submit."""

import os
import sys
import tempfile
from pathlib import Path

from pyspark import SparkConf
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from upswell.core.errors import UpswellError
from upswell.jvm import gateway
from upswell.jvm.jars import spark_bundles, spark_home
from upswell.jvm.java import LOG_OPTION, QUICK_COMPILER, java_home
from upswell.jvm.logs import log_path, open_log
from upswell.jvm.scratch import scratch_folder
from upswell.settings import Settings

DEFAULTS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    # Kafka's SASL password travels in an option whose name Spark doesn't take for a secret.
    "spark.redaction.regex": "(?i)secret|password|token|access[.]?key|jaas",
    "spark.sql.redaction.options.regex": "(?i)url|jaas",
    # Spark runs one Python worker per core already.
    "spark.executorEnv.POLARS_MAX_THREADS": "1",
    "spark.executorEnv.NUMBA_NUM_THREADS": "1",
    "spark.executorEnv.OMP_NUM_THREADS": "1",
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
}
# The parallel collector has no threads that compete with the tasks for a few cores.
JAVA_OPTIONS = "-XX:+UseParallelGC -XX:MetaspaceSize=256m -XX:+ExitOnOutOfMemoryError"


def spark_session(settings: Settings, name: str, *, light: bool = False, **conf: object) -> SparkSession:
    """`conf` wins over spark-submit's options, which win over the defaults here.

    A `light` JVM goes without Java's optimising compiler, which saves CPU where Python does the work.
    """
    if not gateway.has_jvm():
        _launch(settings, name, light)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    gateway.connect()
    options = SparkConf().setAppName(f"upswell-{name}").set("spark.sql.session.timeZone", "UTC")
    if settings.spark_master:
        options.setMaster(settings.spark_master)
    sized = _cluster(settings)
    if is_local(options.get("spark.master") or "local"):
        sized = _one_machine(settings, scratch_folder(settings, name))
    for key, value in (DEFAULTS | _s3(settings) | sized).items():
        options.setIfMissing(key, value)
    builder = SparkSession.builder.config(conf=options).config(map=conf)  # type: ignore[arg-type]
    return builder.getOrCreate()


def is_local(master: str) -> bool:
    """Whether all tasks run in the driver's own JVM."""
    return master == "local" or master.startswith("local[")


def spark_path(url: str) -> str:
    return "s3a://" + url.removeprefix("s3://") if url.startswith("s3://") else url


def spark_jars(settings: Settings) -> list[str]:
    return [jar for bundle in spark_bundles(settings) for jar in bundle.jars(settings.cache)]


def _launch(settings: Settings, name: str, light: bool) -> None:
    """Starts the driver's JVM with its output in a log. These options go on its command line."""
    jars = spark_jars(settings)
    master = settings.spark_master or f"local[{_cores()}]"
    options = SparkConf(loadDefaults=False).setMaster(master)
    options.set("spark.driver.memory", settings.spark_memory)
    options.set("spark.ui.showConsoleProgress", "false")
    options.set("spark.driver.extraClassPath", os.pathsep.join(jars))
    options.set("spark.driver.extraJavaOptions", f"{JAVA_OPTIONS} {LOG_OPTION} {QUICK_COMPILER * light}")
    if is_local(master):
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
    else:
        options.set("spark.jars", ",".join(jars))
    os.environ.update(
        JAVA_HOME=str(java_home(settings.cache)), SPARK_HOME=str(spark_home()), PYSPARK_PYTHON=sys.executable
    )
    with open_log(settings.home, f"spark-{name}") as log:
        try:
            gateway.launch(options, log)
        except PySparkRuntimeError:
            raise UpswellError(
                f"Spark did not start. See {log_path(settings.home, f'spark-{name}')}"
            ) from None


def _one_machine(settings: Settings, scratch: Path) -> dict[str, str]:
    return {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.authenticate": "true",  # other users of the machine can reach its ports
        "spark.ui.enabled": "false",
        # Spark would take a path with a comma for two.
        "spark.local.dir": tempfile.gettempdir() if "," in str(scratch) else str(scratch),
        "spark.sql.warehouse.dir": str(settings.home / "scratch" / "warehouse"),
        "spark.sql.shuffle.partitions": str(_cores()),
        "spark.databricks.delta.snapshotPartitions": "1",
        # Histories that only the UI reads, and that would fill a small heap.
        "spark.ui.retainedJobs": "20",
        "spark.ui.retainedStages": "20",
        "spark.ui.retainedTasks": "200",
        "spark.sql.ui.retainedExecutions": "10",
    }


def _cluster(settings: Settings) -> dict[str, str]:
    # Delta's default is 50 tasks for each commit of the archive, on the cores that the live query needs.
    return {"spark.databricks.delta.snapshotPartitions": str(settings.shards)}


def _s3(settings: Settings) -> dict[str, str]:
    if not settings.s3_endpoint:
        return {}
    return {
        "spark.hadoop.fs.s3a.endpoint": settings.s3_endpoint,
        "spark.hadoop.fs.s3a.endpoint.region": os.environ.get("AWS_REGION", "us-east-1"),
        "spark.hadoop.fs.s3a.path.style.access": "true",
    }


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
