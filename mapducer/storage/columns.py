"""Python objects as Arrow columns, and back with the type and value they had.

A column's Arrow type says what it holds:

| type                                 | objects                                     |
|--------------------------------------|---------------------------------------------|
| string, binary, int64, float64, bool | exactly str, bytes, int, float, bool; None  |
| null                                 | None                                        |
| struct with fields "0", "1", ...     | tuples of one length                        |
| struct with fields ".name", ...      | dicts with the same string keys in order    |
| struct with one field "@dtype shape" | numpy arrays of one dtype and shape         |
| list                                 | lists                                       |
| large_binary                         | anything, each object pickled               |
"""

import pickle
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise, repeat
from operator import attrgetter, countOf, itemgetter
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError
from mapducer.base.pickling import pickled
from mapducer.base.units import GIB

Column: TypeAlias = Any  # a pyarrow.Array laid out as above
Indices: TypeAlias = np.ndarray[Any, Any]

PICKLED = pa.large_binary()
STRING, BINARY, INT, FLOAT, BOOL, NULL = (
    pa.string(),
    pa.binary(),
    pa.int64(),
    pa.float64(),
    pa.bool_(),
    pa.null(),
)
_SCALARS = {str: STRING, bytes: BINARY, int: INT, float: FLOAT, bool: BOOL, type(None): NULL}
IMMUTABLE = frozenset(_SCALARS)
_WIDEST_ROW = 32  # wider tuples and dicts are quicker pickled
_ARRAY = np.ndarray
_only_immutable = IMMUTABLE.issuperset


class Pickled(bytes):
    """An object as it was at one moment."""

    __slots__ = ()


def snapshot(value: Any) -> Any:
    """Something for `encode` that later changes to `value` cannot reach."""
    kind = type(value)
    if kind is tuple:
        if len(value) == 2:  # such as (total, count): common enough to spare it the loops
            first, second = value
            if type(first) in IMMUTABLE:
                return value if type(second) in IMMUTABLE else (first, snapshot(second))
            return snapshot(first), second if type(second) in IMMUTABLE else snapshot(second)
        for item in value:
            if type(item) not in IMMUTABLE:
                break
        else:
            return value
        if len(value) <= _WIDEST_ROW:
            copy = []
            for item in value:
                copy.append(item if type(item) in IMMUTABLE else snapshot(item))
            return tuple(copy)
    elif kind is _ARRAY:
        if value.dtype.kind in "biufc":
            return value.copy()
    elif (kind is dict or kind is list) and _only_immutable(map(type, value.values() if kind is dict else value)):
        return value.copy()
    return Pickled(pickled(value))


def _thaw(value: Any) -> Any:
    """Undo `snapshot` inside a tuple that is about to be pickled whole."""
    if type(value) is tuple and not _only_immutable(map(type, value)):
        return tuple([pickle.loads(item) if type(item) is Pickled else _thaw(item) for item in value])
    return value


def encode(values: Sequence[Any], kind: type | None = None) -> Column:
    """A column of `values`. Give `kind` only if every value is known to have exactly that type."""
    if not values:
        return pa.nulls(0)
    if kind is None:
        kind = type(values[0])
        if countOf(map(type, values), kind) < len(values):
            kinds = set(map(type, values)) - {type(None)}
            kind = kinds.pop() if len(kinds) == 1 and kinds <= IMMUTABLE else object
    try:
        column = _typed(values, kind)
    except (OverflowError, UnicodeError, pa.ArrowCapacityError):  # a big int, a lone surrogate, 2 GiB
        column = None
    return column if isinstance(column, pa.Array) else _each_pickled(values)


def _each_pickled(values: Sequence[Any]) -> Column:
    return pa.array([value if type(value) is Pickled else pickled(_thaw(value)) for value in values], PICKLED)


def _typed(values: Sequence[Any], kind: type) -> Column | None:
    first = values[0]
    if kind in _SCALARS:
        # Jobs that count yield one value over and over.
        if first is values[-1] and kind in (str, int) and values.count(first) == len(values):
            return pa.repeat(pa.scalar(first, _SCALARS[kind]), len(values))
        return pa.array(values, _SCALARS[kind])
    if kind is tuple and 0 < len(first) <= _WIDEST_ROW and _all_are(map(len, values), len(first), values):
        return tuples([encode(list(map(itemgetter(at), values))) for at in range(len(first))])
    if kind is list:
        ends = np.cumsum([0, *map(len, values)], dtype=np.int32)
        return pa.ListArray.from_arrays(ends, encode(list(chain.from_iterable(values))))
    if kind is dict and 0 < len(first) <= _WIDEST_ROW and _all_are(map(tuple, values), tuple(first), values):
        if all(type(name) is str and name.isprintable() for name in first):
            fields = [encode(list(map(itemgetter(name), values))) for name in first]
            return pa.StructArray.from_arrays(fields, [f".{name}" for name in first])
    elif kind is np.ndarray and first.dtype.kind in "biufc" and first.size and first.ndim:
        form = attrgetter("dtype", "shape")
        if _all_are(map(form, values), form(first), values):
            return arrays(np.array(values, first.dtype))
    return None


def _all_are(found: Any, wanted: object, values: Sequence[Any]) -> bool:
    return countOf(found, wanted) == len(values)


def tuples(fields: Sequence[Column]) -> Column:
    return pa.StructArray.from_arrays(fields, [str(at) for at in range(len(fields))])


def arrays(rows: np.ndarray[Any, Any]) -> Column:
    """A column whose objects are the rows of an array. It shares the array's memory."""
    data = pa.py_buffer(np.ascontiguousarray(rows).reshape(-1).view(np.uint8))
    field = pa.Array.from_buffers(pa.binary(rows[0].nbytes), len(rows), [None, data])
    return pa.StructArray.from_arrays([field], [f"@{rows.dtype.str} {' '.join(map(str, rows.shape[1:]))}"])


def is_tuples(column: Column) -> bool:
    return pa.types.is_struct(column.type) and bool(column.type[0].name == "0")


def is_dense(column: Column, *types: Any) -> bool:
    """Does the column have one of these types, and no None?"""
    return column.type in types and not column.null_count


def is_constant(column: Column) -> bool:
    """Is it one immutable value over and over? Equal floats may differ in sign, so they never are."""
    return len(column) > 1 and column.type in (STRING, INT, NULL) and column[1:].equals(column[:-1])


def decode(column: Column) -> list[Any]:
    if column.type == PICKLED:
        return list(map(pickle.loads, column.to_pylist()))
    if is_dense(column, INT, FLOAT):
        return column.to_numpy().tolist()  # type: ignore[no-any-return]
    if pa.types.is_list(column.type):
        return runs(decode(column.flatten()), column.offsets.to_numpy())
    if not pa.types.is_struct(column.type):
        return column.to_pylist()  # type: ignore[no-any-return]
    names = tuple(field.name for field in column.type)
    if names[0].startswith("@"):
        return _decode_arrays(column.field(0), *names[0][1:].split())
    fields = map(decode, column.flatten())
    return list(zip(*fields) if names[0] == "0" else map(dict, map(zip, repeat(_undotted(names)), zip(*fields))))


def runs(objects: list[Any], bounds: Indices) -> list[Any]:
    """Cut a list at `bounds`, the first of which stands for its start."""
    return [objects[start:end] for start, end in pairwise((bounds - bounds[0]).tolist())]


@lru_cache
def _undotted(names: tuple[str, ...]) -> list[str]:
    return [name[1:] for name in names]


def _decode_arrays(field: Column, dtype: str, *shape: str) -> list[Any]:
    width = field.type.byte_width
    data = field.buffers()[1].slice(field.offset * width, len(field) * width)
    return list(np.frombuffer(data, dtype).reshape(len(field), *map(int, shape)).copy())


def concat(columns: Sequence[Column]) -> Column:
    """One column of all these, in the narrowest layout that holds them all."""
    columns = [column for column in columns if len(column)] or columns[:1]
    if len(columns) == 1:
        return columns[0]
    if any(column.type != columns[0].type for column in columns):
        # A pickled column's share of one bucket is often uniform again.
        columns = _alike([encode(decode(column)) if column.type == PICKLED else column for column in columns])
    try:
        return pa.concat_arrays(columns)
    except pa.ArrowInvalid:
        raise UsageError(f"one batch holds over {2 * GIB:,} bytes of text; yield smaller values") from None


def _alike(columns: list[Column]) -> list[Column]:
    types = {column.type for column in columns}
    if len(types) == 1:
        return columns
    if len(types - {NULL}) == 1 and types <= set(_SCALARS.values()):
        scalar = (types - {NULL}).pop()
        return [column.cast(scalar) for column in columns]
    if all(map(pa.types.is_struct, types)):
        names = {tuple(field.name for field in kind) for kind in types}
        if len(names) == 1:
            fields = [concat(field) for field in zip(*(column.flatten() for column in columns))]
            return [pa.StructArray.from_arrays(fields, names.pop())]
    return [column if column.type == PICKLED else _each_pickled(decode(column)) for column in columns]


def text_of(column: Column) -> tuple[np.ndarray[Any, Any], Indices]:
    """A string or binary column's bytes end to end, and the offset of each value in them, plus the end."""
    _, offsets, data = column.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(column) + 1, column.offset * 4)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def compute(function: str, *arguments: Any) -> Any:
    """Call an Arrow kernel. Importing them takes 40 ms, so it waits until one is needed."""
    import pyarrow.compute

    return pyarrow.compute.call_function(function, arguments)


def excerpts(data: Any, starts: Indices, ends: Indices, order: Indices | None = None) -> Column:
    """A binary column of ranges of `data`, which rise and do not overlap, taken in `order`."""
    bounds = np.empty(2 * len(starts), np.int32)
    bounds[::2], bounds[1::2] = starts, ends
    return cut_up(data, bounds).take(2 * (np.arange(len(starts)) if order is None else order))


def cut_up(data: Any, bounds: Indices) -> Column:
    """A binary column that shares the memory of `data`. `bounds` are int32."""
    return pa.Array.from_buffers(BINARY, len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])


def without(column: Column, text: bytes) -> Column:
    import pyarrow.compute

    return pyarrow.compute.replace_substring(column, text, b"")


def nones(column: Column) -> Indices:
    """Which rows are None."""
    marks = compute("equal", column, pa.scalar(pickled(None), PICKLED)) if column.type == PICKLED else column.is_null()
    return marks.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
