"""A flow's built-ins as the engine's aggregators, and its plugins."""

import decimal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from mapducer.api.flow.plan import Recipe
from mapducer.base import environment
from mapducer.cluster.shipping import load_script
from mapducer.io.databases.mysql_types import MOST_PLACES
from mapducer.runtime.settings import check_function
from mapducer.shuffle import ordering
from mapducer.shuffle.aggregate import Aggregator, Combiner
from mapducer.shuffle.builtin_reducers import BUILTIN_REDUCERS, EXACT
from mapducer.shuffle.key_codes import code_keys
from mapducer.storage import columns
from mapducer.storage.pairs import Pairs, stable_order

SMALLEST_DECIMAL = decimal.Decimal(1).scaleb(-MOST_PLACES)


class Selection(Aggregator):
    """Keeps each key's largest values, and perhaps its smallest. `choose` gets them in ascending order."""

    def __init__(self, largest: int, smallest: int, choose: Callable[[Sequence[Any]], Any]) -> None:
        self._largest, self._smallest, self._choose = largest, smallest, choose

    def merge(self, partials: Pairs) -> Pairs:
        codes, keys = code_keys(partials.keys)
        by_value = ordering.order(partials.values)
        rows = by_value[stable_order(codes[by_value], len(keys))]
        sizes = np.bincount(codes)
        from_top = np.repeat(np.cumsum(sizes), sizes) - np.arange(len(rows))
        from_bottom = np.repeat(sizes, sizes) - from_top
        return partials.take(rows[(from_top <= self._largest) | (from_bottom < self._smallest)])

    def finish(self, partials: Pairs) -> Pairs:
        with decimal.localcontext(EXACT):
            return Combiner(lambda _, values: self._choose(values)).finish(self.merge(partials))


def aggregator_for(recipe: Recipe) -> Aggregator:
    selections = {
        "range": Selection(1, 1, lambda values: values[-1] - values[0]),
        "both": Selection(1, 1, lambda values: (values[0], values[-1])),
        "topn": Selection(recipe.top_count, 0, lambda values: values[0]),
        "top": Selection(recipe.top_count, 0, lambda values: values[::-1]),
    }
    return selections.get(recipe.name) or BUILTIN_REDUCERS[recipe.name]()


def as_written(recipe: Recipe, scale: int, results: Pairs) -> Pairs:
    """Put the decimal point back, and cut a decimal mean to what a DECIMAL column can hold."""

    def convert(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(convert, value))
        if scale:
            return decimal.Decimal(value).scaleb(-scale, EXACT)
        if isinstance(value, decimal.Decimal) and int(value.as_tuple().exponent) < -MOST_PLACES:
            return value.quantize(SMALLEST_DECIMAL, context=EXACT)
        return value

    if scale or (recipe.name == "mean" and results.values.type == columns.PICKLED):
        return Pairs(results.keys, columns.encode(list(map(convert, columns.decode(results.values)))))
    return results


@contextmanager
def plugin(recipe: Recipe) -> Iterator[ModuleType]:
    """The plugin, with `params` in the environment from its import until it is done."""
    with environment.extended(dict(recipe.params)):
        module = load_script(recipe.plugin_path)
        for name, parameters in (("mapfunc", "key, value"), ("reducefunc", "key, values")):
            check_function(f"{name} in {recipe.plugin_path}", getattr(module, name, None), parameters)
        yield module
