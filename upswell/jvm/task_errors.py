"""Errors as values: a Spark task returns its exception, and the driver raises it with its type intact.

Spark itself hands the driver only the text of a task's traceback. An `UpswellError` is therefore caught in
the task. Any other fault is left to Spark, which retries the task.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from upswell.core.errors import UpswellError
from upswell.jvm.restarts import cause_of

T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    kind: type[UpswellError]
    message: str

    def packed(self) -> bytes:
        return pickle.dumps(self)

    def error(self) -> UpswellError:
        error = self.kind.__new__(self.kind)  # a subclass's constructor may take other arguments
        error.args = (self.message,)
        return error


def or_failure(work: Callable[[], Iterable[T]]) -> Iterator[T | Failure]:
    """In a task: what `work` yields, and then a `Failure` if it raised an `UpswellError`."""
    try:
        yield from work()
    except UpswellError as error:
        yield Failure(type(error), str(error))


def raise_failures(results: Iterable[T | Failure]) -> list[T]:
    """On the driver: the results, unless one of them is a `Failure`."""
    kept = []
    for result in results:
        if isinstance(result, Failure):
            raise result.error()
        kept.append(result)
    return kept


@contextmanager
def spark_faults() -> Iterator[None]:
    """Turns a job that Spark gave up on into a message without a stack trace."""
    try:
        yield
    except (PySparkException, Py4JError, ConnectionError) as error:
        raise UpswellError(f"A Spark job failed: {cause_of(error)}. It is safe to run it again.") from error
