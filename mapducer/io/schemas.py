"""The one schema that all parts share, and batches made to fit it with no value changed."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import pyarrow as pa

from mapducer.base.errors import UsageError
from mapducer.storage import columns, foreign

REFUSALS = (pa.ArrowException, OverflowError, ValueError, TypeError)
MOST_CELLS = 1 << 18  # in a batch that may be mostly nulls, which weigh nothing until they are made
_MOST_COLUMNS = 50_000

_types = pa.types
# Types that pass the same test can be widened to each other. Left to itself, Arrow would also turn text into bytes.
_FAMILIES = (_types.is_integer, _types.is_floating, _types.is_decimal, _types.is_time, _types.is_duration)


def common_schema(schemas: Iterable[Any]) -> Any:
    """The narrowest schema that holds the rows of all these, with columns in the order first seen."""
    fields: dict[str, Any] = {}
    last = None
    for schema in schemas:
        if last is None or not schema.equals(last):
            _absorb(fields, last := schema, "")
    return pa.schema(fields.values())


def _absorb(fields: dict[str, Any], others: Iterable[Any], prefix: str) -> None:
    for other in others:
        field = fields.setdefault(other.name, other)
        if field.type != other.type:
            fields[other.name] = field.with_type(_common(field.type, other.type, prefix + other.name))
    if len(fields) > _MOST_COLUMNS:
        raise UsageError(
            f"the dicts have over {_MOST_COLUMNS:,} different keys, such as {prefix + other.name!r}, and each would "
            'be a column. Give a list of (key, value) pairs instead, or write "jsonl"'
        )


def _common(one: Any, other: Any, name: str) -> Any:
    if one == other or _types.is_null(other):
        return one
    if _types.is_null(one):
        return other
    if _types.is_struct(one) and _types.is_struct(other):
        shapes = {kind.num_fields if _is_tuple(kind) else None for kind in (one, other)}
        if len(shapes) == 1:
            fields = {field.name: field for field in one}
            _absorb(fields, other, f"{name}.")
            return pa.struct(fields.values())
    if _types.is_map(one) and _types.is_map(other):
        return pa.map_(_common(one.key_type, other.key_type, name), _common(one.item_type, other.item_type, name))
    if _is_sequence(one) and _is_sequence(other):
        return pa.list_(_common(_item_type(one, name), _item_type(other, name), name))
    common = _common_scalar(one, other) or _common_scalar(other, one)
    if common is None:
        raise UsageError(
            f"the column {name!r} holds both {one} and {other}, which cannot share a column. "
            'Give its values one type, or set its type with schema=, or write "pickle"'
        )
    return common


def _common_scalar(one: Any, other: Any) -> Any:
    if _types.is_integer(one) and _types.is_floating(other):
        return pa.float64()
    if _types.is_integer(one) and _types.is_decimal(other):
        one = pa.decimal128(20, 0)
    elif _types.is_timestamp(one) and _types.is_timestamp(other):
        if one.tz and other.tz and one.tz != other.tz:
            one, other = pa.timestamp(one.unit, "UTC"), pa.timestamp(other.unit, "UTC")
    elif not any(test(one) and test(other) for test in _FAMILIES):
        return None
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in (one, other)], promote_options="permissive")[
            0
        ].type
    except REFUSALS:
        return None


def _is_tuple(kind: Any) -> bool:
    return bool(_types.is_struct(kind) and kind.num_fields and kind[0].metadata)


def _is_lists(kind: Any) -> bool:
    return any(test(kind) for test in (_types.is_list, _types.is_large_list, _types.is_fixed_size_list))


def _is_sequence(kind: Any) -> bool:
    """Tuples of different lengths, or arrays of different shapes, share a column as lists."""
    return _is_lists(kind) or _is_tuple(kind) or isinstance(kind, pa.FixedShapeTensorType)


def _item_type(kind: Any, name: str) -> Any:
    if _is_tuple(kind):
        return reduce(lambda one, other: _common(one, other, name), (field.type for field in kind))
    return reduce(lambda item, _: pa.list_(item), getattr(kind, "shape", ())[1:], kind.value_type)


def conform(batch: Any, schema: Any) -> Iterator[Any]:
    """The same rows in batches of exactly this schema. A column that they lack is null."""
    if batch.schema.equals(schema):
        yield batch
        return
    step = max(1, MOST_CELLS // max(1, len(schema) - batch.num_columns))
    for rows in (batch[start : start + step] for start in range(0, len(batch), step)):
        arrays = _arrays(dict(zip(rows.schema.names, rows.columns)), len(rows), schema, "")
        for array, field in zip(arrays, schema):
            if array.null_count and not field.nullable:
                raise UsageError(f"a record has no value for {field.name!r}, which the schema says is not nullable")
        yield pa.record_batch(arrays, schema=schema)


def _arrays(found: dict[str, Any], rows: int, fields: Any, prefix: str) -> list[Any]:
    for name in sorted(found.keys() - {field.name for field in fields}):
        raise UsageError(f"the schema has no column {prefix + name!r}; add it there, or drop it from the records")
    return [convert(found.get(field.name, pa.nulls(rows)), field.type, prefix + field.name) for field in fields]


def convert(array: Any, kind: Any, name: str) -> Any:
    """The same values in another type. Raises if one does not fit."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    try:
        return _converted(array, kind, name)
    except REFUSALS as error:
        raise UsageError(
            f"the column {name!r} has a value of {array.type} that its type, {kind}, cannot hold unchanged ({error}). "
            "Convert the value, or set the column's type with schema="
        ) from None


def _converted(array: Any, kind: Any, name: str) -> Any:
    mask = array.is_null() if array.null_count else None
    if _types.is_struct(array.type) and _types.is_struct(kind):
        by_place = _is_tuple(array.type) and array.type.num_fields == kind.num_fields
        found = dict(zip((field.name for field in (kind if by_place else array.type)), array.flatten()))
        return pa.StructArray.from_arrays(_arrays(found, len(array), kind, f"{name}."), fields=list(kind), mask=mask)
    if _is_lists(kind) and _is_sequence(array.type):
        if not _is_lists(array.type):
            rows = [None if row is None else list(row) for row in columns.decode(foreign.from_arrow(array))]
            array = foreign.to_arrow(columns.encode(rows), name)
        items, bounds = columns.items_of(array)
        array = pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), convert(items, kind.value_type, name), mask=mask)
    elif _types.is_integer(array.type) and _types.is_decimal(kind):
        array = array.cast(pa.decimal128(20, 0))  # else Arrow wants room for any int, and not only for these
    converted = array.cast(kind)
    # Arrow counts these casts as safe, though they can lose data.
    drops_time = _types.is_date(kind) and _types.is_timestamp(array.type)
    drops_size = _types.is_boolean(kind) and _types.is_primitive(array.type)
    if (drops_time or drops_size) and not converted.cast(array.type).equals(array):
        raise ValueError("it would lose data")
    return converted
