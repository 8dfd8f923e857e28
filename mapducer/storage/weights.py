"""How big records are, as bytes and as Python objects, and so how many of them make a run.

Records are objects only a run at a time, so they stay in the processor's cache and within the memory budget.
"""

import gc
import sys
from collections.abc import Iterator
from operator import length_hint
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError
from mapducer.base.units import GIB, KIB, MIB
from mapducer.storage import buffers, columns
from mapducer.storage.columns import Column

RUN_ROWS, RUN_BYTES = 16384, MIB
LARGEST_RECORD = 2 * GIB - 1  # Arrow counts an array's bytes in 32 bits

_RUN_WEIGHT = MIB
_POINTER, _NUMBER, _TEXT, _TUPLE = 8, 32, 56, 56
_WALKED, _STRIDE, _DEEPEST = 128, 7919, 1000
_MOST_GROWTH = 250  # bytes of objects for each byte stored. Sampling can overrate a densely linked value without end
_SHARED = type, FunctionType, ModuleType
_SAMPLED_ROWS, _SAMPLED_BYTES = 8, 16 * KIB


def size_of(value: Any) -> int:
    """About the bytes in a snapshot (see snapshots.py), or in an immutable value."""
    kind = type(value)
    if kind is tuple:
        return sum(map(size_of, value))
    if kind is list or kind is dict:
        return _POINTER * len(value) + sum(map(length_hint, value.values() if kind is dict else value))
    return value.nbytes if kind is np.ndarray else length_hint(value)


def refuse_huge(size: int) -> None:
    """Call with the size of a run before it is encoded, which would copy it."""
    if size > LARGEST_RECORD:
        raise UsageError(f"a record has {size:,} bytes, and the limit is 2 GiB. Cut it into smaller records")


def weight(column: Column) -> int:
    """About the memory that the column's objects would take, with a list of them."""
    kind, rows = column.type, len(column)
    if not rows or kind in (columns.NULL, columns.BOOL):
        return rows * _POINTER
    if columns.is_tuples(column):
        return rows * _TUPLE + sum(map(weight, column.flatten()))
    if kind == columns.PICKLED or pa.types.is_nested(kind):
        size = column.nbytes + rows
        count = max(1, min(_SAMPLED_ROWS, rows, _SAMPLED_BYTES * rows // size))
        sample = buffers.take(column, (2 * np.arange(count) + 1) * rows // (2 * count))
        return int(size * min(_deep_size(columns.decode(sample)) / (sample.nbytes + count), _MOST_GROWTH))
    if kind in (columns.STRING, columns.BINARY):
        size = columns.text_size(column)
        return rows * _POINTER + (size + rows * _TEXT if size > rows else 0)  # Python shares strings of one letter
    if pa.types.is_integer(kind) and 0 <= (some := buffers.numbers(column[:RUN_ROWS])).min() <= some.max() <= 256:
        return rows * _POINTER  # and small ints
    return rows * (_POINTER + _NUMBER * (4 if pa.types.is_decimal(kind) else 1))


def _deep_size(objects: list[Any]) -> float:
    """Walks the objects a level at a time. Of a crowded level it walks a sample, which stands for all."""
    seen: set[int] = set()
    size, scale = float(_POINTER * len(objects)), 1.0
    for _ in range(_DEEPEST):
        if not objects:
            break
        fresh = dict(zip(map(id, objects), objects))
        for identity in seen & fresh.keys():
            del fresh[identity]
        found = list(fresh.values())
        objects = found if len(found) <= _WALKED else [found[at * _STRIDE % len(found)] for at in range(_WALKED)]
        scale *= len(found) / max(1, len(objects))
        objects = [item for item in objects if not isinstance(item, _SHARED)]
        seen.update(fresh)
        size += scale * sum(map(_own_size, objects))
        objects = gc.get_referents(*objects)
    return size


def _own_size(item: Any) -> int:
    if isinstance(item, np.ndarray):
        return 128 + int(item.nbytes)
    # An object's attributes lie outside it, and allocations are rounded up.
    return sys.getsizeof(item, 64) + (64 if type(item).__dictoffset__ else 8)


def run_rows(rows: int, total_weight: int) -> int:
    """How many of some rows make a run."""
    return max(1, min(RUN_ROWS, _RUN_WEIGHT * rows // max(1, total_weight)))


def runs(column: Column) -> Iterator[Column]:
    """The same rows in runs light enough to turn into Python objects."""
    step = run_rows(len(column), weight(column)) if len(column) > 1 else 1
    return (column[start : start + step] for start in range(0, len(column), step))
