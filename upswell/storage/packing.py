"""Serialisation of views: a format version, then compressed MessagePack. An array is (dtype, shape, data)."""

from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np
import zstandard

from upswell.core.errors import UpswellError

FORMAT = 1
T = TypeVar("T")


def pack(value: object) -> bytes:
    return bytes([FORMAT]) + zstandard.compress(msgspec.msgpack.encode(value, enc_hook=_from_array), 1)


def unpack(packed: bytes, kind: type[T]) -> T:
    require_format("A stored view", packed[0], FORMAT)
    return _decoder(kind).decode(zstandard.decompress(memoryview(packed)[1:]))  # type: ignore[arg-type]


def require_format(what: str, found: int, known: int) -> None:
    if found > known:
        raise UpswellError(
            f"{what} has format {found}, and this release reads up to {known}. Upgrade Upswell."
        )


@cache
def _decoder(kind: type) -> msgspec.msgpack.Decoder:
    return msgspec.msgpack.Decoder(kind, dec_hook=_to_array)


def _from_array(array: np.ndarray | np.generic) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    return array.dtype.str, array.shape, array.tobytes()


def _to_array(_: type, parts: Any) -> np.ndarray:
    dtype, shape, data = parts
    return np.frombuffer(data, dtype).reshape(shape)
