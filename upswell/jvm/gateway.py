"""The Py4J gateway to Spark's JVM. These are the only calls outside PySpark's public API.

That API can't send the JVM's output to a log, nor read spark-submit's options before a session exists.
"""

import os
from typing import BinaryIO

from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway


def has_jvm() -> bool:
    """Whether this process has started one, or spark-submit has."""
    return SparkContext._gateway is not None or "PYSPARK_GATEWAY_PORT" in os.environ


def launch(options: SparkConf, log: BinaryIO) -> None:
    SparkContext._ensure_initialized(gateway=launch_gateway(options, {"stdout": log, "stderr": log}))


def connect() -> None:
    """From here on, a new `SparkConf` holds the options that the JVM was started with."""
    SparkContext._ensure_initialized()
