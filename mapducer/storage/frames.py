"""Columns as the batches that a user's function is given, and what it returns as columns."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from mapducer.base.errors import UsageError, brief
from mapducer.storage import columns, foreign
from mapducer.storage.batches import Batch
from mapducer.storage.columns import Column
from mapducer.storage.pairs import Pairs, rechunk


def batches_of(records: Iterable[Column], rows: int | None, size: int) -> Iterator[Any]:
    """Batches of exactly `rows` records but for the last or, with None, of about `size` bytes."""
    if rows is None:
        return (_batch_of(chunk.keys) for chunk in rechunk(map(Pairs, records), size))
    return map(_batch_of, _exactly(records, rows))


def _exactly(records: Iterable[Column], rows: int) -> Iterator[Column]:
    held: list[Column] = []
    room = rows
    for column in records:
        while len(column) >= room:
            yield columns.concat([*held, column[:room]])
            column, held, room = column[room:], [], rows
        held.append(column)
        room -= len(column)
    if room < rows:
        yield columns.concat(held)


def _batch_of(records: Column) -> Any:
    if records.type == columns.PICKLED:
        objects = columns.decode(records)
        if all(isinstance(record, tuple) and len(record) == 2 for record in objects):
            records = Pairs.of_records(records).as_records()
    if columns.is_tuples(records) and records.type.num_fields == 2:
        return Batch(*map(_taken_apart, map(foreign.to_arrow, records.flatten(), ["keys", "values"])))
    found = _taken_apart(foreign.to_arrow(records))
    return (
        pa.RecordBatch.from_struct_array(found) if isinstance(found, pa.StructArray) and not found.null_count else found
    )


def _taken_apart(array: Any) -> Any:
    return tuple(map(_taken_apart, array.flatten())) if foreign.stands_for_tuples(array.type) else array


def columns_from(returned: Any) -> Iterator[Column]:
    """The records in a batch, or in each of some batches. They share no memory with it."""
    if isinstance(returned, Iterator) or (isinstance(returned, list) and returned and all(map(_is_batch, returned))):
        return map(_column_from, returned)
    return iter([_column_from(returned)])


def _is_batch(item: Any) -> bool:
    return isinstance(item, Batch) or _is_table(item)


def _is_table(item: Any) -> bool:
    return hasattr(item, "__arrow_c_stream__") and hasattr(type(item), "columns")


def _column_from(batch: Any) -> Column:
    if isinstance(batch, Batch):
        return batch.to_pairs().as_records()
    if _is_table(batch):
        return foreign.copied(foreign.from_batch(_arrow_table(batch)))
    if foreign.is_column(tuple(batch.values()) if isinstance(batch, Mapping) else batch):
        return foreign.to_column(batch)
    raise UsageError(
        f"the function of mapBatches gave {brief(batch)}. "
        "It must return or yield a Batch, an Arrow table, a pandas or Polars DataFrame, or an array"
    )


def _arrow_table(table: Any) -> Any:
    if isinstance(table, pa.RecordBatch | pa.Table):
        return table
    if not foreign.is_pandas(table):
        return pa.table(table)
    try:
        # A named index, such as groupby leaves, holds data. Row numbers do not.
        return pa.Table.from_pandas(table.reset_index() if any(table.index.names) else table, None, False, nthreads=1)
    except (pa.ArrowException, ValueError) as error:
        raise UsageError(f"the DataFrame has no Arrow form: {error}. Give each column one name and type") from None
