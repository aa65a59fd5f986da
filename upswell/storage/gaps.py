"""Stretches that Kafka dropped unread. Each is listed for good, but is a problem only for a while."""

from collections.abc import Iterable

from upswell.clock import now
from upswell.core.windows import DAY

# Well past Kafka's usual retention, which is how old a gap is when it is found.
ALERT_AGE = 30 * DAY


def worth_alerting(gaps: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(start, end) for start, end in gaps if end > now() - ALERT_AGE]
