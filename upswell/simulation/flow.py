"""Real-time replay: yields each simulated message once, and none before its time."""

import time
from collections.abc import Iterator
from threading import Event

from upswell.simulation.traffic import Simulation, messages

TICK_SECONDS = 0.25


def flow(
    simulation: Simulation, start: int, end: int | None = None, stop: Event | None = None
) -> Iterator[list[bytes]]:
    """Past messages at once, and the rest as their time comes, until `end` or until `stop` is set."""
    stop = stop or Event()
    while True:
        now = time.time_ns() // 1_000_000
        until = now if end is None else min(now, end)
        for posts in simulation.posts(start, until):
            if stop.is_set():
                return
            yield messages(posts).to_list()
        start = max(start, until)
        if until == end or stop.wait(TICK_SECONDS):
            return
