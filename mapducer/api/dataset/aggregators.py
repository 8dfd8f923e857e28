"""PySpark's ways of combining values, as the engine's aggregators."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import islice
from types import FunctionType
from typing import Any

from mapducer.shuffle.aggregate import Aggregator, Combiner
from mapducer.shuffle.builtin_reducers import BUILTIN_REDUCERS, HUGE
from mapducer.storage import columns
from mapducer.storage.columns import FLOAT, INT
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
        self._general = Combiner(lambda _, values: reduce(function, values))

    def _for(self, partials: Pairs) -> Aggregator:
        if self._builtin and columns.is_dense(partials.values, INT, FLOAT):
            # With NaN, or near overflow, the user's function gives results that depend on the order.
            is_tame = partials.values.type == INT or (abs(partials.values.to_numpy()) < HUGE).all()
            return self._builtin if is_tame else self._general
        return self._general

    def merge(self, partials: Pairs) -> Pairs:
        return self._for(partials).merge(partials)

    def finish(self, partials: Pairs) -> Pairs:
        return self._for(partials).finish(partials)


class Combining(Reducing):
    """`combineByKey`."""

    def __init__(self, create: Callable[[Any], Any], add: Binary, merge: Binary) -> None:
        super().__init__(merge)
        self._creating = Combiner(lambda _, values: reduce(add, islice(values, 1, None), create(values[0])))

    def combine(self, space: Workspace, batches: Iterable[Pairs]) -> Iterator[Pairs]:
        return (self._creating.merge(chunk) for chunk in rechunk(batches, space.budget.window))
