"""Other libraries' arrays as our columns. Each row becomes what `tolist()` would give for it."""

from typing import Any

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError, brief
from mapducer.storage import columns
from mapducer.storage.columns import BINARY, BOOL, FLOAT, INT, NULL, STRING, Column

_types = pa.types
_LAYOUTS = [
    (STRING, (_types.is_string, _types.is_large_string, _types.is_string_view)),
    (BINARY, (_types.is_binary, _types.is_large_binary, _types.is_binary_view, _types.is_fixed_size_binary)),
    (INT, (_types.is_integer,)),
    (FLOAT, (_types.is_floating,)),
    (BOOL, (_types.is_boolean,)),
    (NULL, (_types.is_null,)),
]


def is_scalar(value: object) -> bool:
    return type(value) in columns.IMMUTABLE or isinstance(value, np.generic)


def to_column(source: Any, rows: int = 1) -> Column:
    """A column that shares no memory with `source`, which its maker may go on to change."""
    if is_scalar(source):
        single = columns.encode([source.item() if isinstance(source, np.generic) else source])
        return single.take(np.zeros(rows, np.int8))
    if isinstance(source, tuple):
        fields = [to_column(field) for field in source]
        if len(set(map(len, fields))) != 1:
            raise UsageError(f"a tuple of columns needs columns of one length, not {list(map(len, fields))}")
        return columns.tuples(fields)
    if isinstance(source, list | range):
        return _from_objects(source)
    if isinstance(source, np.ndarray):
        return _from_numpy(source)
    if hasattr(source, "__arrow_c_stream__"):
        return _from_arrow(pa.chunked_array(source))
    if hasattr(source, "__arrow_c_array__"):
        return _from_arrow(pa.chunked_array([pa.array(source)]))
    raise UsageError(f"{brief(source)} is not a column; use a numpy array, an Arrow array or a list")


def _from_objects(values: Any) -> Column:
    return columns.encode([value if type(value) in columns.IMMUTABLE else columns.snapshot(value) for value in values])


def _from_numpy(source: np.ndarray[Any, Any]) -> Column:
    if source.ndim > 1 and source.size and source.dtype.kind in "biufc":
        return _from_objects(list(source)) if hasattr(source, "mask") else columns.arrays(source.copy())
    if source.ndim == 1 and source.dtype.kind in "biuf" and source.dtype.isnative and source.itemsize <= 8:
        return _from_arrow(pa.chunked_array([pa.array(source)]))
    if source.ndim == 1 and source.dtype.kind in "SU":
        # Arrow would cut a string at its first NUL, where numpy only drops trailing ones.
        column = pa.chunked_array([pa.array(source)])
        lengths = pa.array(np.strings.str_len(source), pa.int32())
        measure = "binary_length" if source.dtype.kind == "S" else "utf8_length"
        if columns.compute(measure, column).equals(pa.chunked_array([lengths])):
            return _from_arrow(column)
    return _from_objects(source.tolist())


def _from_arrow(source: Any) -> Column:
    if _types.is_dictionary(source.type):
        source = source.cast(source.type.value_type)
    for layout, tests in _LAYOUTS:
        if any(test(source.type) for test in tests) and len(source):
            try:
                return pa.concat_arrays(source.cast(layout).chunks)
            except pa.ArrowInvalid:  # a uint64 past int64
                break
    return _from_objects(source.to_pylist())
