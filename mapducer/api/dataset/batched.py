"""Operations on many records at once."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self

from mapducer.api.dataset.narrow import Narrow
from mapducer.base.units import KIB, parse_count
from mapducer.plan.interfaces import Form, Task
from mapducer.plan.steps import Step
from mapducer.runtime.settings import check_function

_BATCH_BYTES = 512 * KIB  # at least


class Batched(Narrow):
    def mapBatches(self, f: Callable[[Any], Any], rows: int | None = None, preservesPartitioning: bool = False) -> Self:
        """Not in PySpark: the records that `f` makes of each batch, with no Python object for a record.

        Args:
            f: is given a `pyarrow.RecordBatch` if the records are dicts, a `Batch` of Arrow arrays if they are
                pairs, and otherwise an Arrow array or a tuple of them. It returns or yields any of these, a numpy
                array, or a pandas or Polars DataFrame.
            rows: how many records each batch has, but for the last of a partition. By default, about a megabyte.
            preservesPartitioning: promises that `f` leaves the keys as they are.
        """
        check_function("the function of mapBatches", f, "batch")
        rows = None if rows is None else parse_count("rows", rows, 1)
        step = Step("mapBatches", partial(_map_batches, f, rows), Form.COLUMNS, Form.COLUMNS, spans_partitions=True)
        return self._with(step, preservesPartitioning)


def _map_batches(function: Callable[[Any], Any], rows: int | None, records: Iterable[Any], task: Task) -> Iterator[Any]:
    from mapducer.storage import frames

    for batch in frames.batches_of(records, rows, min(task.space.budget.chunk, _BATCH_BYTES)):
        for column in frames.columns_from(function(batch)):
            if len(column):
                yield column
            task.space.tick()
