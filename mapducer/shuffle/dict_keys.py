"""Records as keys, for `distinct`. A dict cannot be a key, so a tuple of its values stands for it."""

from typing import Any

import pyarrow as pa

from mapducer.storage import columns
from mapducer.storage.columns import Column
from mapducer.storage.pairs import Pairs

_MARK = b"\xffdict"


def keyed(records: Column) -> Pairs:
    """A record is its own key, with the value None, unless it is a dict: that is the value."""
    if _are_dicts(records):
        return Pairs(_as_tuples(records), records)
    if records.type != columns.PICKLED and not (records.null_count and _are_dicts(records.drop_null())):
        return Pairs(records)
    objects = columns.decode(records)
    if not any(isinstance(record, dict) for record in objects):
        return Pairs(records)
    dicts = [record if isinstance(record, dict) else None for record in objects]
    return Pairs(columns.encode(list(map(_as_tuple, objects))), columns.encode(dicts))


def unkeyed(pairs: Pairs) -> Column:
    """Undo `keyed`."""
    is_own_key = columns.nones(pairs.values)
    if is_own_key.all() or not is_own_key.any():
        return pairs.keys if is_own_key.all() else pairs.values
    return columns.encode([key if value is None else value for key, value in columns.decode(pairs.as_records())])


def _are_dicts(column: Column) -> bool:
    return pa.types.is_struct(column.type) and column.type[0].name[0] == "." and not column.null_count


def _label(names: list[Any]) -> bytes:
    return _MARK + repr(names).encode()


def _as_tuples(column: Column) -> Column:
    if _are_dicts(column):
        names = sorted(field.name[1:] for field in column.type)
        label = columns.repeated(_label(names), len(column))
        return columns.tuples([label, *(_as_tuples(column.field(f".{name}")) for name in names)])
    if column.type == columns.PICKLED or pa.types.is_nested(column.type):
        return columns.encode(list(map(_nested, columns.decode(column))))
    return column


def _as_tuple(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    names = sorted(record, key=str)
    return _label(names), *(_nested(record[name]) for name in names)


def _nested(value: Any) -> Any:
    """A row's fields may be lists, too."""
    if isinstance(value, list):
        return b"\xfflist", *map(_nested, value)
    return tuple(map(_nested, value)) if type(value) is tuple else _as_tuple(value)
