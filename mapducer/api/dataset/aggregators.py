"""PySpark's ways of combining values, as the engine's aggregators."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import islice
from types import FunctionType
from typing import Any

import pyarrow as pa

from mapducer.shuffle.aggregate import Aggregator, Combiner
from mapducer.shuffle.builtin_reducers import BUILTIN_REDUCERS
from mapducer.shuffle.exact_sums import HUGE
from mapducer.storage import buffers, columns
from mapducer.storage.pairs import Pairs, rechunk
from mapducer.storage.workspace import Workspace

Binary = Callable[[Any, Any], Any]

_ADDITIONS = {(lambda a, b: a + b).__code__.co_code, (lambda a, b: b + a).__code__.co_code}


def _builtin_for(function: Binary) -> Aggregator | None:
    """The built-in reducer that does to plain numbers exactly what `function` does, if there is one."""
    adds = isinstance(function, FunctionType) and function.__code__.co_code in _ADDITIONS
    if (adds and function.__code__.co_argcount == 2) or function is operator.add:
        return BUILTIN_REDUCERS["sum"]()
    return BUILTIN_REDUCERS[function.__name__]() if function is min or function is max else None


class Reducing(Aggregator):
    """`reduceByKey`. Sums, minima and maxima of plain numbers run on whole columns."""

    def __init__(self, function: Binary) -> None:
        self._builtin = _builtin_for(function)
        self._general = Combiner(lambda _, values: reduce(function, values), needs_lists=False)

    def _for(self, partials: Pairs) -> Aggregator:
        kind = partials.values.type
        if self._builtin and not partials.values.null_count:
            # With NaN, or near overflow, the user's function gives results that depend on the order.
            if pa.types.is_integer(kind):
                return self._builtin
            if pa.types.is_floating(kind) and (abs(buffers.numbers(columns.widened(partials.values))) < HUGE).all():
                return self._builtin
        return self._general

    def merge(self, partials: Pairs) -> Pairs:
        return self._for(partials).merge(partials)

    def finish(self, partials: Pairs) -> Pairs:
        return self._for(partials).finish(partials)

    def merging(self, space: Workspace, partials: Pairs, final: bool) -> Iterable[Pairs]:
        return self._for(partials).merging(space, partials, final)


class Combining(Reducing):
    """`combineByKey`."""

    def __init__(self, create: Callable[[Any], Any], add: Binary, merge: Binary) -> None:
        super().__init__(merge)
        self._creating = Combiner(
            lambda _, values: reduce(add, islice(values, 1, None), create(values[0])), needs_lists=False
        )

    def combine(self, space: Workspace, batches: Iterable[Pairs]) -> Iterator[Pairs]:
        for chunk in rechunk(batches, space.budget.window):
            yield from self._creating.merging(space, chunk, final=False)
