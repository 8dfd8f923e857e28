"""A flow's built-ins as the engine's aggregators. Only ranks import this."""

import decimal
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from mapducer.base.errors import UsageError, brief
from mapducer.io.databases.mysql.extents import MOST_PLACES
from mapducer.shuffle import ordering
from mapducer.shuffle.aggregate import Aggregator, Combiner
from mapducer.shuffle.builtin_reducers import BUILTIN_REDUCERS, Mean, Sum
from mapducer.shuffle.exact_sums import EXACT
from mapducer.shuffle.key_codes import code_keys
from mapducer.storage import buffers, columns
from mapducer.storage.pairs import Pairs, stable_order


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


class AsInSql(Aggregator):
    """Passes over NULL values, and gives NULL to a key that has no others. It also puts the decimal point back."""

    def __init__(self, inner: Aggregator, scale: int | None) -> None:
        self._inner, self._scale = inner, scale

    def merge(self, partials: Pairs) -> Pairs:
        return self._apart(self._inner.merge, partials)

    def finish(self, partials: Pairs) -> Pairs:
        results = self._apart(self._inner.finish, partials)
        if self._scale is not None:
            results = Pairs(results.keys, columns.encode(list(map(self._scaled, columns.decode(results.values)))))
        return _finite(results)

    def _apart(self, combine: Callable[[Pairs], Pairs], pairs: Pairs) -> Pairs:
        missing = columns.nones(pairs.values)
        if not missing.any():
            return combine(pairs)
        present = pairs.take(np.flatnonzero(~missing))
        found = combine(present) if len(present) else present
        codes, keys = code_keys(columns.concat([found.keys, buffers.take(pairs.keys, np.flatnonzero(missing))]))
        valueless = np.setdiff1d(np.arange(len(keys)), codes[: len(found)])
        return Pairs.concat([found, Pairs(buffers.take(keys, valueless))])

    def _scaled(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self._scaled, value))
        return None if value is None else Decimal(value).scaleb(-(self._scale or 0), EXACT)


class Average(Mean):
    """A NULL adds nothing to the sum or to the count. The exact quotient is rounded once."""

    def __init__(self, scale: int | None) -> None:
        self._scale = scale

    def lift(self, pairs: Pairs) -> Pairs:
        missing, terms = columns.nones(pairs.values), pairs.values
        if missing.any() and terms.type in (columns.INT, columns.FLOAT):
            terms = buffers.of_numbers(np.where(missing, 0, buffers.numbers(terms)))
        elif missing.any():
            terms = columns.encode([0 if term is None else term for term in columns.decode(terms)])
        return Pairs(pairs.keys, columns.tuples([terms, buffers.of_numbers((~missing).astype(np.int64))]))

    def finish(self, partials: Pairs) -> Pairs:
        sums, counts = (Sum().finish(Pairs(partials.keys, field)) for field in partials.values.flatten())
        means = map(self._quotient, columns.decode(sums.values), columns.decode(counts.values))
        return _finite(Pairs(sums.keys, columns.encode(list(means))))

    def _quotient(self, total: Any, count: int) -> Any:
        if self._scale is not None:
            total = Decimal(total).scaleb(-self._scale, EXACT)
        if not count or not isinstance(total, Decimal):
            return total / count if count else None
        own = max(0, -int(total.as_tuple().exponent))
        places = max(own, MOST_PLACES)
        mean = Decimal(round(Fraction(total) * 10**places / count)).scaleb(-places, EXACT)
        short = mean.quantize(Decimal(f"1e-{own}"), context=EXACT)
        return short if short == mean else mean.normalize(EXACT)


def _finite(results: Pairs) -> Pairs:
    if results.values.type == columns.FLOAT:
        for row in np.flatnonzero(np.isinf(buffers.numbers(results.values)) & ~columns.nulls(results.values)):
            raise UsageError(
                f"the values of the key {brief(columns.decode(results.keys)[row])} add up to more than a double can "
                "hold. Filter them out, or use a plugin"
            )
    return results


def aggregator(name: str, top_count: int, scale: int | None) -> Aggregator:
    if name == "count":
        return BUILTIN_REDUCERS[name]()
    if name == "mean":
        return Average(scale)
    selections = {
        "range": Selection(1, 1, lambda values: values[-1] - values[0]),
        "both": Selection(1, 1, lambda values: (values[0], values[-1])),
        "topn": Selection(top_count, 0, lambda values: values[0]),
        "top": Selection(top_count, 0, lambda values: values[::-1]),
    }
    return AsInSql(selections.get(name) or BUILTIN_REDUCERS[name](), scale)
