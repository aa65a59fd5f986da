"""Last writer wins, for edits that arrive out of order.

The platform lets the last edit received stand, so one that is older than an edit already passed on must be
dropped. The versions of the `CAPACITY` posts that were edited last are remembered.
"""

from collections import OrderedDict
from typing import Any

CAPACITY = 500_000


class LatestEdits:
    def __init__(self) -> None:
        self._latest: OrderedDict[str, tuple[Any, int | None]] = OrderedDict()

    def admit(self, post: str, version: Any, partition: int | None = None) -> bool:
        """Within one partition, the order of arrival is trusted over the versions."""
        if known := self._latest.get(post):
            if version < known[0] and (partition is None or partition != known[1]):
                return False
            self._latest.move_to_end(post)
        self._latest[post] = version, partition
        if len(self._latest) > CAPACITY:
            self._latest.popitem(last=False)
        return True
