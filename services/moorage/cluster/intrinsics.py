"""Tells Numba how to compile `array_at` and `read_clock`. Only `load_kernels` imports it."""

from collections.abc import Callable
from typing import Any

from numba import carray, types
from numba.extending import intrinsic, overload

from moorage.cluster.kernel import array_at, read_clock

_clock_gettime = types.ExternalFunction("clock_gettime", types.int32(types.int32, types.uintp))


def _cast_to_pointer(typing_context: Any, address: Any) -> tuple[Any, Callable[..., Any]]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


def _array_at(address, length, kind):  # type: ignore[no-untyped-def]
    return lambda address, length, kind: carray(_pointer(address), length, kind)


def _read_clock(clock_id, timespec):  # type: ignore[no-untyped-def]
    def read(clock_id, timespec):  # type: ignore[no-untyped-def]
        _clock_gettime(clock_id, timespec.ctypes.data)
        return timespec[0] * 1_000_000_000 + timespec[1]

    return read


_pointer = intrinsic(_cast_to_pointer)
overload(array_at)(_array_at)
overload(read_clock)(_read_clock)
