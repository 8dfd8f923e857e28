"""Other libraries' arrays as our columns, and ours as plain Arrow. A row is what `tolist()` would give for it."""

import dataclasses
import datetime
from collections.abc import Callable, Mapping
from decimal import Decimal
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError, brief
from mapducer.storage import buffers, columns
from mapducer.storage.columns import BINARY, NULL, PICKLED, STRING, Column
from mapducer.storage.snapshots import snapshot

_types = pa.types
_TEXT = {pa.large_string(): STRING, pa.string_view(): STRING, pa.large_binary(): BINARY, pa.binary_view(): BINARY}
_PROTOCOLS = "__arrow_c_stream__", "__arrow_c_array__"
_TIMES = [np.dtype(name) for name in ("M8[D]", "M8[s]", "M8[ms]", "M8[us]", "m8[s]", "m8[ms]", "m8[us]")]
_IN_TUPLE = {b"mapducer": b"tuple"}  # marks the fields of a struct that stands for a tuple


def is_scalar(value: object) -> bool:
    return type(value) in columns.IMMUTABLE or isinstance(value, np.generic)


def is_column(source: Any) -> bool:
    """Can `to_column` make a row of each of its items?"""
    if isinstance(source, tuple):
        return bool(source) and all(map(is_column, source))
    if isinstance(source, np.ndarray):
        return source.ndim > 0
    return isinstance(source, list | range) or any(hasattr(source, name) for name in _PROTOCOLS) or is_pandas(source)


def is_pandas(source: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == "pandas" for kind in type(source).__mro__) and hasattr(
        source, "ndim"
    )


def stands_for_tuples(kind: Any) -> bool:
    """Is this the Arrow type that `to_arrow` gives to tuples?"""
    fields = list(kind) if _types.is_struct(kind) else []
    return bool(fields) and all(
        field.metadata == _IN_TUPLE and field.name == str(at) for at, field in enumerate(fields)
    )


def to_column(source: Any, rows: int = 1) -> Column:
    """A column that shares no memory with `source`, which its maker may go on to change."""
    if is_scalar(source):
        return columns.repeated(source.item() if isinstance(source, np.generic) else source, rows)
    if isinstance(source, tuple):
        made = {at: to_column(field, rows) for at, field in enumerate(source) if not is_scalar(field)}
        rows = next(map(len, made.values()), rows)
        fields = [made[at] if at in made else to_column(field, rows) for at, field in enumerate(source)]
        if len(set(map(len, fields))) != 1:
            raise UsageError(f"a tuple of columns needs columns of one length, not {list(map(len, fields))}")
        return columns.tuples(fields)
    if isinstance(source, Mapping) and source:
        return columns.dicts(to_column(tuple(source.values()), rows).flatten(), source)
    if isinstance(source, list | range):
        return _from_objects(source)
    if isinstance(source, np.ndarray):
        return _from_numpy(source)
    if is_pandas(source) and hasattr(source, "tolist"):
        # Arrow would turn NaN into None, and Periods into their numbers.
        is_plain = isinstance(source.dtype, np.dtype) and source.dtype.kind in "biuf"
        return _from_numpy(source.to_numpy()) if is_plain else _from_objects(source.tolist())
    if hasattr(source, "__arrow_c_stream__"):
        return copied(from_arrow(pa.chunked_array(source)))
    if hasattr(source, "__arrow_c_array__"):
        return copied(from_arrow(source if isinstance(source, pa.Array) else pa.array(source)))
    raise UsageError(f"{brief(source)} is not a column; use a numpy array, an Arrow array or a list")


def _from_objects(values: Any) -> Column:
    return columns.encode([value if type(value) in columns.IMMUTABLE else snapshot(value) for value in values])


def _from_numpy(source: np.ndarray[Any, Any]) -> Column:
    if source.ndim > 1 and source.size and source.dtype.kind in "biufc":
        return _from_objects(list(source)) if hasattr(source, "mask") else columns.arrays(source.copy())
    if source.ndim == 1 and (source.dtype.kind == "b" or _is_arrow_number(source.dtype)):
        return pa.array(source.copy()) if hasattr(source, "mask") else buffers.of_numbers(source.copy())
    if source.ndim == 1 and source.dtype in _TIMES and not hasattr(source, "mask"):
        ticks = buffers.of_numbers(source.astype(np.int64), present=~np.isnat(source))
        return (ticks.cast(pa.int32()) if source.dtype == "M8[D]" else ticks).view(pa.from_numpy_dtype(source.dtype))
    if source.ndim == 1 and source.dtype.kind in "SU":
        # Arrow would cut a string at its first NUL, where numpy only drops trailing ones.
        column = pa.chunked_array([pa.array(source)])
        lengths = pa.array(np.strings.str_len(source), pa.int32())
        measure = "binary_length" if source.dtype.kind == "S" else "utf8_length"
        if columns.compute(measure, column).equals(pa.chunked_array([lengths])):
            return from_arrow(column)
    return _from_objects(source.tolist())


def _is_arrow_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iuf" and dtype.isnative and dtype.itemsize <= 8


def copied(column: Column) -> Column:
    """The same rows in memory of their own."""
    return pa.concat_arrays([column])


def from_batch(batch: Any) -> Column:
    """A RecordBatch or a Table as a column of dicts. It shares their memory where the types allow."""
    names = batch.schema.names
    if len(set(names)) < len(names):
        raise UsageError(f"two columns are named {brief(max(names, key=names.count))}; rename one of them")
    if not names:
        return columns.encode([{}] * batch.num_rows)
    return columns.dicts(list(map(from_arrow, batch.columns)), names)


def from_arrow(array: Any) -> Column:
    """An Arrow array, chunked or not, as a column. It shares the array's memory where the type allows."""
    if isinstance(array, pa.ChunkedArray):
        return columns.concat(list(map(from_arrow, array.chunks or [pa.nulls(0, array.type)])))
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        if isinstance(kind, pa.FixedShapeTensorType) and len(array) and not array.null_count:
            return columns.arrays(array.to_numpy_ndarray())
        return columns.encode(array.to_pandas().tolist() if "pandas" in kind.extension_name else array.to_pylist())
    if _types.is_dictionary(kind):
        return from_arrow(array.dictionary).take(array.indices)
    if _types.is_struct(kind) and kind.num_fields:
        names = [field.name if stands_for_tuples(kind) else f".{field.name}" for field in kind]
        return pa.StructArray.from_arrays(list(map(from_arrow, array.flatten())), names, mask=_mask(array))
    if _is_lists(kind):
        return _with_items(array, from_arrow)
    if _types.is_nested(kind) or _types.is_run_end_encoded(kind) or _types.is_interval(kind):
        return columns.encode(array.to_pylist())
    if _types.is_date64(kind):
        return array.cast(columns.DATE, safe=False)
    if _types.is_fixed_size_binary(kind) and not _types.is_decimal(kind):
        return array.cast(BINARY)
    return array.cast(_TEXT[kind]) if kind in _TEXT else array


def _mask(array: Any) -> Any:
    return array.is_null() if array.null_count else None


def _is_lists(kind: Any) -> bool:
    return any(test(kind) for test in (_types.is_list, _types.is_large_list, _types.is_fixed_size_list, _types.is_map))


def _with_items(lists: Any, convert: Callable[[Any], Any]) -> Any:
    """The same lists, with their items converted."""
    items, bounds = columns.items_of(lists)
    if _types.is_fixed_size_list(lists.type) and lists.type.list_size:
        return pa.FixedSizeListArray.from_arrays(convert(items), lists.type.list_size, mask=_mask(lists))
    offsets = buffers.of_numbers(bounds).cast(pa.int32())
    if _types.is_map(lists.type):
        return pa.MapArray.from_arrays(offsets, *map(convert, items.flatten()), mask=_mask(lists))
    return pa.ListArray.from_arrays(offsets, convert(items), mask=_mask(lists))


def to_arrow(column: Column, name: str = "") -> Any:
    """A column as a plain Arrow array. Errors call it `name`."""
    kind = column.type
    if kind == PICKLED:
        return _objects_to_arrow(columns.decode(column), name)
    if _types.is_struct(kind) and kind[0].name.startswith("@"):
        if columns.is_arrays(column) and len(column) and _is_arrow_number((rows := columns.rows_of(column)).dtype):
            return pa.FixedShapeTensorArray.from_numpy_ndarray(rows)
        return _objects_to_arrow(columns.decode(column), name)
    if _types.is_struct(kind):
        names = [field.name.removeprefix(".") for field in kind]
        arrays = [to_arrow(field, f"{name}.{own}" if name else own) for field, own in zip(column.flatten(), names)]
        return _struct(arrays, names, _mask(column), is_tuple=kind[0].name == "0")
    return _with_items(column, lambda items: to_arrow(items, name)) if _is_lists(kind) else column


def _struct(arrays: list[Any], names: list[str], mask: Any, is_tuple: bool) -> Any:
    fields = [
        pa.field(name, array.type, metadata=_IN_TUPLE if is_tuple else None) for name, array in zip(names, arrays)
    ]
    return pa.StructArray.from_arrays(arrays, fields=fields, mask=mask)


def _objects_to_arrow(objects: list[Any], name: str) -> Any:
    """Left to itself, Arrow would make one type of values that differ: dates of datetimes, or bytes of text."""
    objects = [value if type(value) in columns.IMMUTABLE else _plain(value) for value in objects]
    present = [value for value in objects if value is not None]
    if not present:
        return pa.nulls(len(objects), NULL)
    if Decimal in map(type, present):  # an empty sum is the int 0
        objects = [Decimal(value) if type(value) is int else value for value in objects]
        present = [value for value in objects if value is not None]
    family = _family(present[0])
    for value in present if len(set(map(type, present))) > 1 or isinstance(present[0], datetime.datetime) else ():
        if _family(value) != family:
            raise _no_arrow_form(name, f"both {brief(present[0])} and {brief(value)}", "Give its values one type")
    if isinstance(present[0], set | frozenset):
        raise _no_arrow_form(name, f"the set {brief(present[0])}", "Make it a list, as with sorted()")
    mask = pa.array([value is None for value in objects]) if len(present) < len(objects) else None
    if is_tuple := all(type(value) is tuple and 0 < len(value) == len(present[0]) for value in present):
        objects = [value and {str(at): item for at, item in enumerate(value)} for value in objects]
    if (family is dict or is_tuple) and (names := list(dict.fromkeys(chain.from_iterable(filter(None, objects))))):
        if odd := [own for own in names if not isinstance(own, str)]:
            raise _no_arrow_form(name, f"a dict with the key {brief(odd[0])}", "Use text for keys")
        fields = ([value.get(own) if value else None for value in objects] for own in names)
        arrays = [_objects_to_arrow(field, f"{name}.{own}" if name else own) for field, own in zip(fields, names)]
        return _struct(arrays, names, mask, is_tuple)
    if family is list:
        ends = np.cumsum([0, *(len(value or ()) for value in objects)], dtype=np.int32)
        return pa.ListArray.from_arrays(ends, _objects_to_arrow(list(chain.from_iterable(present)), name), mask=mask)
    return _scalars_to_arrow(objects, name)


def _scalars_to_arrow(objects: list[Any], name: str) -> Any:
    try:
        return pa.array(objects) if not any(map(_has_nanoseconds, objects)) else _to_nanoseconds(objects)
    except (pa.ArrowException, OverflowError, ValueError, TypeError):
        if len(objects) > 1:  # halve the list to find the value at fault
            _scalars_to_arrow(objects[: len(objects) // 2], name)
            _scalars_to_arrow(objects[len(objects) // 2 :], name)
    raise _no_arrow_form(name, brief(objects if len(objects) > 1 else objects[0]), "Convert it, as with str()")


def _has_nanoseconds(value: Any) -> bool:
    if type(value) in columns.IMMUTABLE:
        return False
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.datetime_data(value.dtype)[0] == "ns")
    return bool(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0))


def _to_nanoseconds(times: list[Any]) -> Any:
    """Arrow would choose microseconds for pandas' types, and does not mix numpy's with Python's."""
    first = next(filter(_has_nanoseconds, times))
    is_span = isinstance(first, datetime.timedelta | np.timedelta64)
    kind = pa.duration("ns") if is_span else pa.timestamp("ns", getattr(first, "tzinfo", None))
    return pa.concat_arrays([pa.array(list(some), kind) for _, some in groupby(times, type)])


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind not in "mM":
        return value.tolist()
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, np.generic) and isinstance(exact := value.item(), datetime.date | datetime.timedelta):
        return exact
    return dict(value) if isinstance(value, Mapping) and type(value) is not dict else value


def _family(value: Any) -> object:
    """Values of one family can share an Arrow type."""
    if isinstance(value, datetime.datetime | np.datetime64):
        return datetime.datetime, getattr(value, "tzinfo", None) is None
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return datetime.timedelta
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float
    if isinstance(value, list | tuple):
        return list
    return str if isinstance(value, str) else type(value)


def _no_arrow_form(name: str, held: str, fix: str) -> UsageError:
    return UsageError(f"{f'column {name!r}' if name else 'a column'} has no Arrow type: it holds {held}. {fix}")
