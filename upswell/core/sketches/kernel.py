"""Numba decorators and raw memory access for the sketches' inner loops. No kernel allocates."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a loop that allocates nothing, which spares it Numba's reference counting."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=True, _nrt=False)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel's helper that runs once per row. Passing it arrays would cost more than its work."""
    return numba.njit(error_model="numpy", fastmath=True, forceinline=True, _nrt=False)(function)


def _pointer_to(item: Any) -> Callable[[Any], Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda _, address: (numba.types.CPointer(item)(address), generate))


# Memory at an address, to index in a kernel. So one loop reads any number of mapped summaries in place.
words_at = _pointer_to(numba.uint32)
bytes_at = _pointer_to(numba.uint8)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Starts to load an address into the cache. Any number is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], shape)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), number(0), number(3), number(1)])
        return context.get_dummy_value()

    return numba.void(address), generate


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def gather_runs(source: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lays each `source[start : start + length]` end to end. Returns their offsets, and them."""
    offsets = offsets_of(lengths)
    joined = np.empty(offsets[-1], source.dtype)
    _copy_runs(source, starts.astype(np.int64), offsets, joined)
    return offsets, joined


@kernel
def _copy_runs(source: np.ndarray, starts: np.ndarray, offsets: np.ndarray, joined: np.ndarray) -> None:
    for run in range(len(starts)):
        copy(source[starts[run] :], joined[offsets[run] :], offsets[run + 1] - offsets[run])


@inlined
def copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


def read_only(values: np.ndarray) -> np.ndarray:
    """Numba would compile a kernel once more for each mix of writable and read-only arrays."""
    view = values.view()
    view.flags.writeable = False
    return view
