"""Records as the rows of a table.

| record                       | columns                                                      |
|------------------------------|--------------------------------------------------------------|
| dict, namedtuple, dataclass  | its fields                                                   |
| pair                         | `key`, or `key_0`, `key_1`, ... for a tuple; then `value`,   |
|                              | or the fields of a value that has them                       |
| other tuple                  | `column_0`, `column_1`, ...                                  |
| anything else                | `value`                                                      |
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, repeat
from typing import Any

import pyarrow as pa

from mapducer.base.errors import UsageError, brief
from mapducer.io import schemas
from mapducer.storage import columns, foreign
from mapducer.storage.columns import IMMUTABLE, PICKLED, Column

VALUE = "value"


class RowMaker:
    """Makes RecordBatches of columns of records. `types` are those that the user gave some columns."""

    def __init__(self, key_name: str | None, types: Mapping[str, Any]) -> None:
        self._key_name, self._types = key_name, types
        self.saw_pairs = False

    def batches(self, records: Column) -> Iterator[Any]:
        """A pair whose value is None has only its key here, as other pairs' values may have fields."""
        self.saw_pairs |= _are_pairs(records)
        fields = _typed_fields(records, self._key_name)
        if fields is None:
            objects = columns.decode(records)
            self.saw_pairs |= any(map(_is_pair, objects))
            yield from self._transposed([row if type(row) is dict else _row(row, self._key_name) for row in objects])
            return
        if _are_pairs(records) and not _has_fields(values := records.field(1)) and values.null_count == len(values):
            del fields[VALUE]
        yield self._batch(fields, len(records))

    def _transposed(self, rows: list[dict[Any, Any]]) -> Iterator[Any]:
        names = dict.fromkeys(chain.from_iterable(rows))
        if len(rows) > 1 and len(rows) * len(names) > schemas.MOST_CELLS:  # the rows' fields differ a lot
            yield from self._transposed(rows[: len(rows) // 2])
            yield from self._transposed(rows[len(rows) // 2 :])
            return
        for name in names:
            if not isinstance(name, str):
                raise UsageError(f"a dict with the key {brief(name)} is no row, as a column's name is text; use str()")
        yield self._batch({name: columns.encode([row.get(name) for row in rows]) for name in names}, len(rows))

    def _batch(self, fields: dict[str, Column], rows: int) -> Any:
        if not fields:
            return pa.record_batch([pa.nulls(rows)], [VALUE]).select([])
        return pa.record_batch({name: self._array(name, field) for name, field in fields.items()})

    def _array(self, name: str, field: Column) -> Any:
        kind = self._types.get(name)
        if kind is None:
            return foreign.to_arrow(field, name)
        try:
            return schemas.convert(foreign.to_arrow(field, name), kind, name)
        except UsageError:  # such as ints past 64 bits for a decimal, or dicts for a map
            return pa.concat_arrays([_one_value(value, kind, name) for value in columns.decode(field)])


def _one_value(value: Any, kind: Any, name: str) -> Any:
    if not (pa.types.is_map(kind) and isinstance(value, dict)):
        try:
            array = foreign.to_arrow(columns.encode([value]), name)
        except UsageError:
            pass
        else:
            return schemas.convert(array, kind, name)
    try:
        return pa.array([value], kind)
    except schemas.REFUSALS:
        raise UsageError(f"the column {name!r} holds {brief(value)}, which does not fit the schema's {kind}") from None


def pairs_as_rows(records: Column, key_name: str | None) -> list[Any]:
    """The records as Python objects, with each pair, namedtuple and dataclass as a dict."""
    if _are_pairs(records) and (fields := _typed_fields(records, key_name)):
        return list(map(dict, map(zip, repeat(list(fields)), zip(*map(columns.decode, fields.values())))))
    objects = columns.decode(records)
    if records.type != PICKLED and not _are_pairs(records):
        return objects
    return [record if type(record) is dict else _as_json(record, key_name) for record in objects]


def number_types(records: Column, key_name: str | None) -> set[tuple[str, type]]:
    """Each column that holds ints or floats, with `int`, `float` or both."""
    fields = _typed_fields(records, key_name)
    if fields is not None and not (_are_pairs(records) or _has_fields(records)):
        return set()  # they are written as they are, and not as rows
    if fields is None or any(field.type == PICKLED for field in fields.values()):
        rows = (row for row in pairs_as_rows(records, key_name) if type(row) is dict)
        found = {(name, type(value)) for row in rows for name, value in row.items()}
        return {(name, int if kind is int else float) for name, kind in found if kind is int or issubclass(kind, float)}
    tests = {int: pa.types.is_integer, float: pa.types.is_floating}
    return {(name, kind) for name, field in fields.items() for kind, test in tests.items() if test(field.type)}


def _as_json(record: Any, key_name: str | None) -> Any:
    if _is_pair(record):
        return _row(record, key_name) | ({VALUE: None} if record[1] is None else {})
    return record if (fields := _fields(record)) is None else fields


def completed(schema: Any, key_name: str | None, types: Mapping[str, Any], of_pairs: bool) -> Any:
    """A surveyed schema with the keys first, and with the columns that are due although no record showed them."""
    kinds = dict(zip(schema.names, schema.types)) | dict(types)
    keys = []
    if of_pairs and key_name:
        keys = [name for name in kinds if re.fullmatch(rf"{re.escape(key_name)}(_\d+)?", name)] or [key_name]
    others = [name for name in kinds if name not in keys] or [VALUE]
    return pa.schema([(name, kinds.get(name, pa.null())) for name in (*keys, *others)])


def _is_pair(record: Any) -> bool:
    return type(record) is tuple and len(record) == 2


def _are_pairs(records: Column) -> bool:
    return columns.is_tuples(records) and records.type.num_fields == 2


def _row(record: Any, key_name: str | None) -> dict[Any, Any]:
    """One record's row. `_typed_fields` gives the same for a whole column."""
    if _is_pair(record):
        key, value = record
        fields = _fields(value)
        values = fields if fields is not None else {} if value is None else {VALUE: value}
        if not key_name:
            return values
        return _beside(_numbered(key_name, key) if isinstance(key, tuple) else {key_name: key}, values)
    if (fields := _fields(record)) is not None:
        return fields
    return _numbered("column", record) if isinstance(record, tuple) else {} if record is None else {VALUE: record}


def _fields(value: Any) -> dict[Any, Any] | None:
    if type(value) in IMMUTABLE:
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _typed_fields(records: Column, key_name: str | None) -> dict[str, Column] | None:
    """The rows' columns with no Python object made, or None if the records differ in shape."""
    if not _is_regular(records):
        return None
    if not columns.is_tuples(records):
        return _named(records)
    if not _are_pairs(records):
        return _numbered("column", records.flatten())
    keys, values = records.flatten()
    if not (_is_regular(keys) and _is_regular(values)):
        return None
    if not key_name:
        return _named(values)
    return _beside(_numbered(key_name, keys.flatten()) if columns.is_tuples(keys) else {key_name: keys}, _named(values))


def _is_regular(column: Column) -> bool:
    return column.type != PICKLED and not (pa.types.is_struct(column.type) and column.null_count)


def _has_fields(values: Column) -> bool:
    return bool(pa.types.is_struct(values.type) and values.type[0].name.startswith("."))


def _named(values: Column) -> dict[str, Column]:
    if _has_fields(values):
        return {field.name[1:]: column for field, column in zip(values.type, values.flatten())}
    return {VALUE: values}


def _numbered(name: str, items: Iterable[Any]) -> dict[str, Any]:
    return {f"{name}_{at}": item for at, item in enumerate(items)}


def _beside(keys: dict[str, Any], values: dict[Any, Any]) -> dict[Any, Any]:
    for name in keys.keys() & values.keys():
        raise UsageError(
            f"the key and the result both give a column {name!r}. Rename the key's, as with "
            'Parquet(key="id"), or leave it out with key=None'
        )
    return keys | values
