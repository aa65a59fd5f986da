"""An ordered parallel map on a thread pool, with bounded read-ahead.

It suits work on columns, which Arrow, DuckDB, NumPy and Polars do outside Python's lock.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
WORKERS = min(os.cpu_count() or 1, 4)
_pool = ThreadPoolExecutor(WORKERS, "upswell-worker")


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, but a few items ahead. Unlike an executor's, it takes no more than that into memory."""
    running: deque[Future[Result]] = deque()
    for item in items:
        running.append(_pool.submit(work, item))
        if len(running) > WORKERS:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
