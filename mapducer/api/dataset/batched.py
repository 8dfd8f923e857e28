"""Operations on many records at once."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from mapducer.base.units import KIB, parse_count
from mapducer.plan.interfaces import Form, Task
from mapducer.plan.steps import Step
from mapducer.runtime.settings import check_function

_BATCH_BYTES = 512 * KIB  # at least


def batch_step(f: Callable[[Any], Any], rows: int | None) -> Step:
    """The step of `mapBatches`."""
    check_function("the function of mapBatches", f, "batch")
    rows = None if rows is None else parse_count("rows", rows, 1)
    return Step("mapBatches", partial(_map_batches, f, rows), Form.COLUMNS, Form.COLUMNS, spans_partitions=True)


def _map_batches(function: Callable[[Any], Any], rows: int | None, records: Iterable[Any], task: Task) -> Iterator[Any]:
    from mapducer.storage import frames

    for batch in frames.batches_of(records, rows, min(task.space.budget.chunk, _BATCH_BYTES)):
        for column in frames.columns_from(function(batch)):
            if len(column):
                yield column
            task.space.tick()
