"""Chunks of records as RecordBatches, and back."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from mapducer.base.errors import UsageError
from mapducer.storage import columns, foreign

_PLAIN = {pa.string(), pa.large_string(), pa.binary(), pa.bool_(), pa.int32(), pa.int64(), pa.float64()}
REFUSALS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, UnicodeError)


def to_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """The same values as a dataset's functions see."""
    if all(kind in _PLAIN for kind in batch.schema.types) and len(set(batch.schema.names)) == batch.num_columns:
        return batch.to_pylist()  # type: ignore[no-any-return]
    return columns.decode(foreign.from_batch(batch))


def to_batch(records: list[Any], types: dict[str, pa.DataType]) -> pa.RecordBatch:
    """Dicts are rows. Any other records make the one column `value`."""
    if all(type(record) is dict for record in records):
        names = dict.fromkeys([*types, *(name for row in records for name in row)])
        fields = {name: [row.get(name) for row in records] for name in names}
    else:
        fields = {"value": records}
    if not fields:
        return pa.RecordBatch.from_struct_array(pa.array(records, pa.struct([])))
    return pa.record_batch({name: _column(name, values, types.get(name)) for name, values in fields.items()})


def _column(name: str, values: list[Any], kind: pa.DataType | None) -> pa.Array:
    try:
        column = pa.array(values)
    except REFUSALS as error:
        if kind is None:
            raise UsageError(
                f"the values of {name!r} cannot share an Arrow column ({error}); iterate over the records instead"
            ) from None
        try:
            return pa.array(values, kind)
        except REFUSALS:
            raise _misfit(name, kind, error) from None
    return column if kind is None else cast(name, column, kind)


def cast(name: str, column: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return column if column.type == kind else column.cast(kind)
    except REFUSALS as error:
        raise _misfit(name, kind, error) from None


def _misfit(name: str, kind: pa.DataType, error: Exception) -> UsageError:
    return UsageError(f"the column {name!r} does not fit the schema's {kind} ({error})")


def leaf_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The types inside lists, structs and dictionaries."""
    if pa.types.is_dictionary(kind):
        yield from leaf_types(kind.value_type)
    elif kind.num_fields:
        for at in range(kind.num_fields):
            yield from leaf_types(kind.field(at).type)
    else:
        yield kind


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())
