"""Between numpy, Python lists and Arrow by way of raw buffers.

pyarrow's own `array`, `scalar` and `to_numpy` import pandas if it is installed, which would double the start of
every job. So the paths that all jobs take use these functions.
"""

import struct
from collections.abc import Sequence, Sized
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

# `pyarrow.compute` has the same function, but writes hundreds of wrappers as it loads: a tenth of a job's start.
from pyarrow._compute import CastOptions
from pyarrow._compute import call_function as call_function

Numbers: TypeAlias = np.ndarray[Any, Any]

_LONG_TEXT = 128  # characters in two strings, from which asking each for its length is quicker


def numbers(array: Any) -> Numbers:
    """A read-only view of an array of numbers. Times are their ticks, and a null row holds anything."""
    kind, data = array.type, array.buffers()[1] or b""
    if pa.types.is_boolean(kind):
        bits = np.unpackbits(
            np.frombuffer(data, np.uint8)[array.offset // 8 :], count=len(array) + 7, bitorder="little"
        )
        return bits[array.offset % 8 :][: len(array)].view(bool)
    dtype = _dtype(kind)
    view = np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize if len(array) else 0)
    view.flags.writeable = False
    return view


@lru_cache
def _dtype(kind: Any) -> np.dtype[Any]:
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    return np.dtype(f"{letter}{kind.byte_width}")


def of_numbers(values: Numbers, kind: Any = None, present: Numbers | None = None) -> Any:
    """An array that shares the memory of `values`. Rows that are not `present` are null."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if present is None else _bits(present)
    return pa.Array.from_buffers(kind or pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def _bits(flags: Numbers) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def packed(code: str, values: Sequence[Any]) -> Numbers:
    """Python numbers as an array. `code` is a format of the struct module, which is the quickest at this."""
    return np.frombuffer(struct.Struct(f"{len(values)}{code}").pack(*values), code)


def of_bytes(values: Sequence[bytes], kind: Any) -> Any:
    """A string, binary or large binary array."""
    return _cut(b"".join(values), _bounds(values), kind)


def _bounds(values: Sequence[Sized]) -> Numbers:
    return np.cumsum(packed("q", [0, *map(len, values)]))


def of_strings(values: Sequence[str]) -> Any:
    """A string array."""
    if len(values) and len(values[0]) + len(values[-1]) < _LONG_TEXT:
        # Finding separators in the bytes is quicker than asking each string for its length.
        ends = np.flatnonzero(np.frombuffer("\0".join(values).encode(), np.uint8) == 0)
        if len(ends) == len(values) - 1:
            data, bounds = "".join(values).encode(), np.arange(-1, len(values), dtype=np.int32)
            np.subtract(ends, bounds[1:-1], out=bounds[1:-1], casting="unsafe")
            bounds[0], bounds[-1] = 0, min(len(data), 2**31 - 1)
            return _cut(data, bounds, pa.string())
    elif len(values) and values[0].isascii() and (text := "".join(values)).isascii():
        return _cut(text.encode(), _bounds(values), pa.string())
    return of_bytes(list(map(str.encode, values)), pa.string())


def of_equal_lengths(data: bytes, rows: int) -> Any:
    """A string array of UTF-8 text that is cut into equal pieces."""
    return _cut(data, np.arange(rows + 1, dtype=np.int32) * (len(data) // max(1, rows)), pa.string())


def _cut(data: bytes, bounds: Numbers, kind: Any) -> Any:
    if kind != pa.large_binary():
        if len(data) >= 2**31:
            raise OverflowError("an array holds under 2 GiB of text")
        bounds = bounds.astype(np.int32, copy=False)
    return pa.Array.from_buffers(kind, len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])


def take(array: Any, rows: Numbers | Sequence[int], present: Numbers | None = None) -> Any:
    """These rows of an array, and null for those that are not `present`."""
    indices = of_numbers(rows if isinstance(rows, np.ndarray) else packed("q", rows), present=present)
    return call_function("take", [array, indices])


def cast(array: Any, kind: Any) -> Any:
    """The same values in another type."""
    return call_function("cast", [array], CastOptions.safe(kind))
