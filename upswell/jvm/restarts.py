"""A fixed-delay restart strategy for streaming queries. It gives up only when Spark itself has stopped."""

import logging
import threading

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from upswell.core.errors import UpswellError

log = logging.getLogger(__name__)
RETRY_SECONDS = 3


def wait_before_restart(spark: SparkSession, query: str, error: Exception, stop: threading.Event) -> None:
    if stop.is_set():
        return
    if not _is_alive(spark):
        raise UpswellError(f"Spark has stopped: {cause_of(error)}")
    log.warning("The %s failed, and starts again in %d s: %s", query, RETRY_SECONDS, cause_of(error))
    stop.wait(RETRY_SECONDS)


def cause_of(error: Exception) -> str:
    """For a message. Spark's errors carry stack traces and the query's plan, which its own log has too."""
    text = str(error).partition("=== Streaming Query ===")[0]
    lines = [line for line in text.splitlines() if line.strip() and not line[0].isspace()]
    return (lines[-1] if lines else repr(error))[:500]


def _is_alive(spark: SparkSession) -> bool:
    try:
        return spark.sparkContext.defaultParallelism > 0  # a stopped context refuses to say
    except (Py4JError, ConnectionError):
        return False
