"""Arrow's dates, times and durations as Python objects."""

from importlib import import_module
from operator import countOf
from typing import Any

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError
from mapducer.storage import buffers


def decode(column: Any) -> list[Any]:
    """The column must hold no null."""
    kind = column.type
    if getattr(kind, "unit", None) == "ns":
        micro = pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else pa.duration("us")
        ticks = buffers.numbers(column)
        exact = decode(buffers.of_numbers(ticks // 1000, pa.time64("us") if pa.types.is_time(kind) else micro))
        for row in np.flatnonzero(ticks % 1000).tolist():
            exact[row] = _with_nanoseconds(int(ticks[row]), kind)
        return exact
    if pa.types.is_date32(kind) or (pa.types.is_timestamp(kind) and not kind.tz):
        objects: list[Any] = buffers.numbers(column).astype(f"M8[{getattr(kind, 'unit', 'D')}]").tolist()
        if not countOf(map(type, objects), int):  # numpy gives an int for a year that Python lacks
            return objects
    return column.to_pylist()  # type: ignore[no-any-return]


def _with_nanoseconds(ticks: int, kind: Any) -> Any:
    """Python's own types cannot hold them. pandas has subclasses that can, and only those keep a time zone."""
    if not pa.types.is_timestamp(kind):
        return np.timedelta64(ticks, "ns")
    try:
        return import_module("pandas").Timestamp(ticks, tz=kind.tz)
    except ImportError:
        if kind.tz:
            raise UsageError(
                "a timestamp has nanoseconds and a time zone, which a datetime cannot hold. Install pandas, "
                "or cast the column to microseconds in mapBatches"
            ) from None
    return np.datetime64(ticks, "ns")
