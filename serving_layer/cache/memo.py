"""A thread-safe memo of each key's latest value, bounded in bytes."""

import math
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import msgspec
import numpy as np
from cachetools import TTLCache

T = TypeVar("T")
LOCKS = 251
SLOT_BYTES = 8_192  # what even an empty value takes


class Memo:
    """A value is made once per version, however many threads ask. Making one must not use the same memo."""

    def __init__(self, most_bytes: int, seconds: float = math.inf) -> None:
        self._slots: TTLCache[Hashable, tuple[object, Any, int]] = TTLCache(
            most_bytes, seconds, getsizeof=lambda slot: slot[2]
        )
        self._guard = threading.Lock()
        self._making = [threading.Lock() for _ in range(LOCKS)]

    def get(self, key: Hashable, version: object, make: Callable[[], T]) -> T:
        with self._making[hash(key) % LOCKS]:
            with self._guard:
                slot = self._slots.get(key)
            if slot and slot[0] == version:
                return slot[1]
            value = make()
            size = min(SLOT_BYTES + _size(value), int(self._slots.maxsize))
            with self._guard:
                self._slots[key] = version, value, size
            return value

    def last(self, key: Hashable, otherwise: Exception) -> Any:
        """Whatever its version."""
        with self._guard:
            if key not in self._slots:
                raise otherwise
            return self._slots[key][1]


def _size(value: object) -> int:
    """Roughly, and quickly: only arrays and long lists matter."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, list):
        return len(value) * (64 + _size(value[0])) if value else 0
    if isinstance(value, dict):
        return sum(map(_size, value.values())) + 64 * len(value)
    if isinstance(value, tuple):
        return sum(map(_size, value))
    if isinstance(value, msgspec.Struct):
        return _size(msgspec.structs.astuple(value))
    return getattr(value, "nbytes", 0)
