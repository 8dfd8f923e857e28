"""Chunks of records as RecordBatches, and back."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from mapducer.base.errors import UsageError
from mapducer.io.rows import RowMaker
from mapducer.io.schemas import REFUSALS
from mapducer.storage import columns, foreign

_PLAIN = {pa.string(), pa.large_string(), pa.binary(), pa.bool_(), pa.int32(), pa.int64(), pa.float64()}


def to_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """The same values as a dataset's functions see."""
    if all(kind in _PLAIN for kind in batch.schema.types) and len(set(batch.schema.names)) == batch.num_columns:
        return batch.to_pylist()  # type: ignore[no-any-return]
    return columns.decode(foreign.from_batch(batch))


def to_batches(records: list[Any], types: dict[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
    """The rows that writing these records would give."""
    return RowMaker("key", types).batches(columns.encode(records))


def cast(name: str, column: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return column if column.type == kind else column.cast(kind)
    except REFUSALS as error:
        raise UsageError(f"the column {name!r} does not fit the schema's {kind} ({error})") from None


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
