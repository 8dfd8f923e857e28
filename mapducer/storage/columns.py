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
| date32, timestamp, duration, time    | date, datetime, timedelta, time             |
| large_binary                         | anything, each object pickled               |

A column that came from Arrow also keeps narrow numbers, decimals, maps and lists of a fixed size, and a row of
any type may be null, which is None. Code that has no quick way for a type decodes it, and so is always right.
"""

import datetime
import math
import pickle
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, compress, pairwise
from operator import attrgetter, countOf, itemgetter
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError
from mapducer.base.pickling import pickled
from mapducer.base.units import GIB
from mapducer.storage import buffers, times
from mapducer.storage.snapshots import DEEPEST, WIDEST_ROW, Pickled, thawed
from mapducer.storage.snapshots import IMMUTABLE as IMMUTABLE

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
DATE, DATETIME = pa.date32(), pa.timestamp("us")
EPOCH_DAY = datetime.date(1970, 1, 1).toordinal()
_LISTS_OF_SCALARS = pa.list_(STRING), pa.list_(BINARY)
_WIDTHS = {NULL.id: 0, INT.id: 8, FLOAT.id: 8, DATE.id: 4, DATETIME.id: 8, pa.int32().id: 4}
_FORMATS = {int: "q", float: "d", bool: "?"}


def encode(values: Sequence[Any], kind: type | None = None, depth: int = 0) -> Column:
    """A column of `values`. Give `kind` only if every value is known to have exactly that type."""
    if not values:
        return pa.nulls(0)
    if kind is None:
        kind = type(values[0])
        if countOf(map(type, values), kind) < len(values):
            kinds = set(map(type, values)) - {type(None)}
            return with_nones(values, kinds.pop()) if len(kinds) == 1 and kinds <= IMMUTABLE else _each_pickled(values)
    try:
        column = _typed(values, kind, depth + 1) if depth < DEEPEST else None
    except (OverflowError, UnicodeError, struct.error):  # 2 GiB, a lone surrogate, a big int
        column = None
    return column if isinstance(column, pa.Array) else _each_pickled(values)


def with_nones(values: Sequence[Any], kind: type) -> Column:
    """A column of values that are each None or of exactly this immutable type."""
    flags = [value is not None for value in values]
    present, column = np.frombuffer(bytearray(flags), bool), encode(list(compress(values, flags)), kind)
    if column.type == PICKLED:
        return _each_pickled(values)
    return buffers.take(column, present.cumsum() - present, present)


def _each_pickled(values: Sequence[Any]) -> Column:
    return buffers.of_bytes([value if type(value) is Pickled else pickled(thawed(value)) for value in values], PICKLED)


def _scalars(values: Sequence[Any], kind: type) -> Column | None:
    # Jobs that count yield one value over and over.
    if len(values) > 1 and values[0] is values[-1] and kind in (str, int) and values.count(values[0]) == len(values):
        return repeated(values[0], len(values))
    if kind is str:
        return buffers.of_strings(values)
    if kind is bytes:
        return buffers.of_bytes(values, BINARY)
    if kind in _FORMATS:
        return buffers.of_numbers(buffers.packed(_FORMATS[kind], values))
    if kind is datetime.date:
        return buffers.of_numbers(buffers.packed("i", list(map(datetime.date.toordinal, values))) - EPOCH_DAY, DATE)
    if kind is datetime.datetime and all(value.tzinfo is None and not value.fold for value in values):
        return pa.array(values, DATETIME)
    return pa.nulls(len(values)) if kind is type(None) else None


def _typed(values: Sequence[Any], kind: type, depth: int) -> Column | None:
    first = values[0]
    if kind in IMMUTABLE:
        return _scalars(values, kind)
    if kind is tuple and 0 < len(first) <= WIDEST_ROW and _all_are(map(len, values), len(first), values):
        return tuples([encode(list(map(itemgetter(at), values)), None, depth) for at in range(len(first))])
    if kind is list:
        return lists(
            buffers.packed("i", list(map(len, values))), encode(list(chain.from_iterable(values)), None, depth)
        )
    if kind is dict and 0 < len(first) <= WIDEST_ROW and _all_are(map(tuple, values), tuple(first), values):
        if all(type(name) is str and name.isprintable() for name in first):
            fields = [encode(list(map(itemgetter(name), values)), None, depth) for name in first]
            return dicts(fields, first)
    elif kind is np.ndarray and first.dtype.kind in "biufc" and first.size and first.ndim:
        form = attrgetter("dtype", "shape")
        if _all_are(map(form, values), form(first), values):
            return arrays(np.array(values, first.dtype))
    return None


def _all_are(found: Any, wanted: object, values: Sequence[Any]) -> bool:
    return countOf(found, wanted) == len(values)


def repeated(value: Any, rows: int) -> Column:
    """A column of one value."""
    single = encode([value])
    if single.type in (INT, FLOAT):
        return buffers.of_numbers(np.full(rows, value))
    if single.type == STRING:
        data = value.encode()
        return (
            buffers.of_equal_lengths(data * rows, rows) if len(data) * rows < 2**31 else _each_pickled([value] * rows)
        )
    return pa.repeat(single[0], rows)


def tuples(fields: Sequence[Column]) -> Column:
    return pa.StructArray.from_arrays(fields, [str(at) for at in range(len(fields))])


def dicts(fields: Sequence[Column], names: Iterable[str]) -> Column:
    return pa.StructArray.from_arrays(fields, [f".{name}" for name in names])


def lists(lengths: Indices, items: Column) -> Column:
    """A column of lists, from their items end to end."""
    bounds = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=bounds[1:])
    return pa.ListArray.from_arrays(buffers.of_numbers(bounds), items)


def arrays(rows: np.ndarray[Any, Any]) -> Column:
    """A column whose objects are the rows of an array. It shares the array's memory."""
    data = pa.py_buffer(np.ascontiguousarray(rows).reshape(-1).view(np.uint8))
    field = pa.Array.from_buffers(pa.binary(rows.itemsize * math.prod(rows.shape[1:])), len(rows), [None, data])
    return pa.StructArray.from_arrays([field], [f"@{rows.dtype.str} {' '.join(map(str, rows.shape[1:]))}"])


def is_tuples(column: Column) -> bool:
    """Is every row a tuple?"""
    return pa.types.is_struct(column.type) and column.type[0].name == "0" and not column.null_count


def is_dense(column: Column, *types: Any) -> bool:
    """Does the column have one of these types, and no None?"""
    return column.type in types and not column.null_count


def is_constant(column: Column) -> bool:
    """Is it one immutable value over and over? Equal floats may differ in sign, so they never are."""
    return len(column) > 1 and column.type in (STRING, INT, NULL) and column[1:].equals(column[:-1])


def decode(column: Column) -> list[Any]:
    """The objects that a column holds."""
    kind = column.type
    if kind in (STRING, BINARY, BOOL):
        return column.to_pylist()  # type: ignore[no-any-return]
    if column.null_count == len(column):
        return [None] * len(column)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        numbers: list[Any] = buffers.numbers(column).tolist()
        for row in np.flatnonzero(nulls(column)).tolist() if column.null_count else ():
            numbers[row] = None
        return numbers
    if column.null_count:
        present = iter(decode(compute("drop_null", column)))
        return [None if missing else next(present) for missing in nulls(column).tolist()]
    if kind == PICKLED:
        return list(map(pickle.loads, column.to_pylist()))
    if pa.types.is_temporal(kind):
        return times.decode(column)
    if pa.types.is_struct(kind):
        names = tuple(field.name for field in kind)
        if names[0].startswith("@"):
            return list(rows_of(column).copy())
        fields = map(decode, column.flatten())
        return list(zip(*fields)) if names[0] == "0" else _dict_maker(names)(zip(*fields))
    if kind in _LISTS_OF_SCALARS:
        return column.to_pylist()  # type: ignore[no-any-return]
    if pa.types.is_nested(kind):
        items, bounds = items_of(column)
        return runs(decode(tuples(items.flatten()) if pa.types.is_map(kind) else items), bounds)
    return column.to_pylist()  # type: ignore[no-any-return]


def items_of(column: Column) -> tuple[Column, Indices]:
    """The items of a column of lists end to end, and the offset of each list in them, plus the end."""
    if pa.types.is_fixed_size_list(column.type):
        bounds = np.arange(column.offset, column.offset + len(column) + 1) * column.type.list_size
    else:
        bounds = buffers.numbers(column.offsets) if len(column) else np.zeros(1, np.int32)
    return column.values[bounds[0] : bounds[-1]], bounds - bounds[0]


def runs(objects: list[Any], bounds: Indices) -> list[Any]:
    """Cut a list at `bounds`, the first of which stands for its start."""
    return [objects[start:end] for start, end in pairwise((bounds - bounds[0]).tolist())]


@lru_cache
def _dict_maker(names: tuple[str, ...]) -> Callable[[Iterable[tuple[Any, ...]]], list[Any]]:
    """A dict that is written out in code is made several times quicker than one from `zip`."""
    keys = [name[1:] for name in names]
    if len(keys) > WIDEST_ROW:
        return lambda rows: [dict(zip(keys, row)) for row in rows]
    items = ", ".join(f"{key!r}: v{at}" for at, key in enumerate(keys))
    variables = "".join(f"v{at}, " for at in range(len(keys)))
    return eval(f"lambda rows: [{{{items}}} for {variables} in rows]", {})  # type: ignore[no-any-return]


def is_arrays(column: Column) -> bool:
    """Is every row a numpy array, of one dtype and shape?"""
    return pa.types.is_struct(column.type) and column.type[0].name.startswith("@") and not column.null_count


def rows_of(column: Column) -> np.ndarray[Any, Any]:
    """Undo `arrays`. The result shares the column's memory."""
    field, (dtype, *shape) = column.field(0), column.type[0].name[1:].split()
    width = field.type.byte_width
    data = field.buffers()[1].slice(field.offset * width, len(field) * width) if len(field) else b""
    return np.frombuffer(data, dtype).reshape(len(field), *map(int, shape))


def widened(column: Column) -> Column:
    """Narrow numbers as int64 or float64, which hold the same objects. Any other column as it is."""
    if pa.types.is_floating(column.type):
        return column if column.type == FLOAT else buffers.cast(column, FLOAT)
    if pa.types.is_integer(column.type) and column.type != INT:
        with suppress(pa.ArrowInvalid):  # a uint64 past int64
            return buffers.cast(column, INT)
    return column


def as_numbers(column: Column) -> Indices | None:
    """Numbers that compare as the column's rows do, if there are such and no row is None.

    Times give their ticks, and decimals their digits without the point.
    """
    kind = column.type
    if column.null_count or kind == NULL:
        return None
    if pa.types.is_decimal(kind):
        words = np.frombuffer(column.buffers()[1] or b"", f"i{min(8, kind.byte_width)}")
        width = max(1, kind.byte_width // 8)
        words = words[column.offset * width :][: len(column) * width].reshape(-1, width)
        return words[:, 0] if (words[:, 1:] == words[:, :1] >> 63).all() else None
    return buffers.numbers(column) if pa.types.is_primitive(kind) else None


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
    if len({column.type for column in columns} - {NULL}) > 1:
        columns = list(map(widened, columns))
    types = {column.type for column in columns} - {NULL}
    if len(types) <= 1 and PICKLED not in types:
        return [pa.nulls(len(column), *types) if column.type == NULL else column for column in columns]
    if all(pa.types.is_struct(column.type) for column in columns):
        names = {tuple(field.name for field in kind) for kind in types}
        if len(names) == 1:
            fields = [concat(field) for field in zip(*(column.flatten() for column in columns))]
            mask = pa.concat_arrays([column.is_null() for column in columns])
            return [pa.StructArray.from_arrays(fields, names.pop(), mask=mask if mask.true_count else None)]
    return [column if column.type == PICKLED else _each_pickled(decode(column)) for column in columns]


def text_of(column: Column) -> tuple[np.ndarray[Any, Any], Indices]:
    """A string or binary column's bytes end to end, and the offset of each value in them, plus the end."""
    _, offsets, data = column.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(column) + 1, column.offset * 4)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def nbytes(column: Column) -> int:
    """The bytes in a column. Arrow's own count takes several times as long."""
    kind = column.type
    if kind.id in _WIDTHS:
        return _WIDTHS[kind.id] * len(column)
    if kind in (STRING, BINARY) and len(column):
        return text_size(column) + 4 * len(column)
    if pa.types.is_struct(kind):
        return sum(nbytes(column.field(at)) for at in range(kind.num_fields))
    return int(column.nbytes)


def detached(column: Column, size: int) -> Column:
    """The column, copied if it is a small part of a buffer of over `size` bytes, which it would keep alive."""
    for buffer in column.buffers():
        while buffer is not None and buffer.size <= size:
            buffer = buffer.parent
        if buffer is not None:
            return pa.concat_arrays([column])
    return column


def text_size(column: Column) -> int:
    """The bytes in a string or binary column's values."""
    bounds = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, column.offset * 4)
    return int(bounds[-1] - bounds[0])


def compute(function: str, *arguments: Any) -> Any:
    """Call an Arrow kernel. An array's own methods for that would load all of `pyarrow.compute`."""
    return buffers.call_function(function, arguments)


def excerpts(data: Any, starts: Indices, ends: Indices, order: Indices | None = None) -> Column:
    """A binary column of ranges of `data`, which rise and do not overlap, taken in `order`."""
    bounds = np.empty(2 * len(starts), np.int32)
    bounds[::2], bounds[1::2] = starts, ends
    return buffers.take(cut_up(data, bounds), 2 * (np.arange(len(starts)) if order is None else order))


def cut_up(data: Any, bounds: Indices) -> Column:
    """A binary column that shares the memory of `data`. `bounds` are int32."""
    return pa.Array.from_buffers(BINARY, len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])


def without(column: Column, text: bytes) -> Column:
    import pyarrow.compute

    return pyarrow.compute.replace_substring(column, text, b"")


def nulls(column: Column) -> Indices:
    """Which rows Arrow marks as missing."""
    return buffers.numbers(compute("is_null", column))


def nones(column: Column) -> Indices:
    """Which rows are None."""
    if column.type != PICKLED:
        return nulls(column)
    marks = compute("equal", column, _each_pickled([None])[0])
    return buffers.numbers(marks) | nulls(marks)
