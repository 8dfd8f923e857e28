"""sum, count, min, max and mean: on whole columns where the numbers allow it, and exact always.

A partial sum of floats is a few floats whose exact total is the exact total of the values. The result
is that total rounded once, as `math.fsum` gives it, so it does not depend on how work was shared out.
"""

import decimal
import math
import numbers
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError, brief
from mapducer.shuffle.aggregate import Aggregator, Combiner
from mapducer.shuffle.group import group_in_memory
from mapducer.shuffle.key_codes import code_keys
from mapducer.storage import columns
from mapducer.storage.columns import FLOAT, INT, Indices
from mapducer.storage.pairs import Pairs

EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
HUGE = 1e290  # a sum of smaller floats cannot overflow


def _numbers_only(name: str, pairs: Pairs) -> Pairs:
    if columns.is_dense(pairs.values, INT, FLOAT):
        return pairs
    values = [value.item() if isinstance(value, np.generic) else value for value in columns.decode(pairs.values)]
    for value in values:
        if not isinstance(value, numbers.Real | decimal.Decimal):
            raise UsageError(
                f'the built-in reducer "{name}" takes numbers, but a value is {brief(value)}. '
                'Yield a number, such as 1 or int(text), or use "count"'
            )
    return Pairs(pairs.keys, columns.encode(values))


def _int_sums(codes: Indices, count: int, ints: Indices) -> Any:
    def add(terms: Indices) -> Indices:
        sums = np.zeros(count, np.int64)
        np.add.at(sums, codes, terms)
        return sums

    if max(int(ints.max()), -int(ints.min())) * len(ints) < 2**63:
        return pa.array(add(ints))
    high, low = add(ints >> 32), add(ints & 0xFFFFFFFF)
    high += low >> 32
    low &= 0xFFFFFFFF
    if np.abs(high).max() < 2**31:
        return pa.array(high << 32 | low)
    return columns.encode([top << 32 | bottom for top, bottom in zip(high.tolist(), low.tolist())])


def _float_sums(codes: Indices, count: int, floats: Indices) -> list[Indices] | None:
    """Arrays that add up to each key's exact sum, or None for values that are huge or not finite."""
    levels = []
    while largest := float(np.abs(floats).max()):
        if not largest < HUGE:
            return None
        # Adding a big power of two and taking it away leaves a value's top bits, and those add without rounding.
        anchor = 2.0 ** (math.frexp(largest)[1] + (len(floats) + 1).bit_length())
        tops = (floats + anchor) - anchor
        floats = floats - tops
        levels.append(np.bincount(codes, tops, count))
    return levels or [np.zeros(count)]


def _exact_terms(values: Sequence[Any]) -> list[Any]:
    """A few numbers with the same exact sum, holding a float if `values` does."""
    floats = [value for value in values if isinstance(value, float)]
    others = [value for value in values if not isinstance(value, float)]
    if not all(map(math.isfinite, floats)):
        return [sum(value for value in floats if not math.isfinite(value))]
    others += [int(value) for value in floats if abs(value) >= HUGE]
    floats = [value if abs(value) < HUGE else 0.0 for value in floats]
    with decimal.localcontext(EXACT):
        terms = [sum(others)] if others else []
    while floats:
        terms.append(math.fsum(floats))
        floats = [*floats, -terms[-1]] if terms[-1] else []
    return terms


def _total(values: Sequence[Any]) -> Any:
    terms = _exact_terms(values)
    if not isinstance(terms[-1], float) or not math.isfinite(terms[-1]):
        return terms[-1]
    try:
        return float(sum(map(Fraction, terms))) if not isinstance(terms[0], float) else terms[0]
    except OverflowError:
        return math.inf if terms[0] > 0 else -math.inf


class Sum(Aggregator):
    name = "sum"

    def lift(self, pairs: Pairs) -> Pairs:
        return _numbers_only(self.name, pairs)

    def merge(self, partials: Pairs) -> Pairs:
        return self._sum(partials, final=False)

    def finish(self, partials: Pairs) -> Pairs:
        return self._sum(partials, final=True)

    def _sum(self, partials: Pairs, final: bool) -> Pairs:
        if columns.is_dense(partials.values, INT, FLOAT):
            codes, keys = code_keys(partials.keys)
            if partials.values.type == INT:
                return Pairs(keys, _int_sums(codes, len(keys), partials.values.to_numpy()))
            if levels := _float_sums(codes, len(keys), partials.values.to_numpy()):
                if final:
                    return Pairs(keys, pa.array(_round_once(levels)))
                merged = [Pairs(keys, pa.array(level)) for level in levels]
                return Pairs.concat(merged[:1] + [pairs.take(np.flatnonzero(pairs.values)) for pairs in merged[1:]])
        if final:
            return Combiner(lambda _, values: _total(values)).finish(partials)
        merged = []
        for keys, (lists,) in group_in_memory([partials]):
            terms = [_exact_terms(values) for values in lists]
            rows = np.repeat(np.arange(len(keys)), list(map(len, terms)))
            merged.append(Pairs(keys.take(rows), columns.encode([term for some in terms for term in some])))
        return Pairs.concat(merged)


def _round_once(levels: list[Indices]) -> Indices:
    sums = np.sum(levels[:2], axis=0)  # one addition rounds once
    if len(levels) > 2:
        rows = np.flatnonzero(np.any(levels[2:], axis=0))
        sums[rows] = list(map(math.fsum, np.array([level[rows] for level in levels]).T.tolist()))
    return sums  # type: ignore[no-any-return]


class Count(Sum):
    def lift(self, pairs: Pairs) -> Pairs:
        return Pairs(pairs.keys, pa.array(np.ones(len(pairs), np.int64)))


class Mean(Aggregator):
    """A partial result is (a term of the sum, a number of values)."""

    def lift(self, pairs: Pairs) -> Pairs:
        return Pairs(pairs.keys, columns.tuples([_numbers_only("mean", pairs).values, Count().lift(pairs).values]))

    def merge(self, partials: Pairs) -> Pairs:
        sums, counts = (Sum().merge(Pairs(partials.keys, field)) for field in partials.values.flatten())
        # A key's whole count goes with the first term of its sum.
        codes = code_keys(sums.keys).codes
        spread = np.zeros(len(sums), np.int64)
        spread[np.unique(codes, return_index=True)[1]] = counts.values.to_numpy()
        return Pairs(sums.keys, columns.tuples([sums.values, pa.array(spread)]))

    def finish(self, partials: Pairs) -> Pairs:
        sums, counts = (Sum().finish(Pairs(partials.keys, field)) for field in partials.values.flatten())
        if columns.is_dense(sums.values, INT, FLOAT):
            totals = sums.values.to_numpy()
            if sums.values.type == FLOAT or -(2**53) < totals.min() <= totals.max() < 2**53:
                return Pairs(sums.keys, pa.array(totals / counts.values.to_numpy()))
        means = [total / count for total, count in zip(columns.decode(sums.values), columns.decode(counts.values))]
        return Pairs(sums.keys, columns.encode(means))


class Extreme(Aggregator):
    def __init__(self, pick: Callable[..., Any], ufunc: np.ufunc) -> None:
        self._pick, self._ufunc = pick, ufunc

    def lift(self, pairs: Pairs) -> Pairs:
        return _numbers_only(self._pick.__name__, pairs)

    def merge(self, partials: Pairs) -> Pairs:
        if columns.is_dense(partials.values, INT, FLOAT):
            values = partials.values.to_numpy()
            if not np.signbit(values[values == 0]).any():  # of 0.0 and -0.0, Python keeps the first
                codes, keys = code_keys(partials.keys)
                extremes = np.empty(len(keys), values.dtype)
                extremes[codes] = values
                with np.errstate(invalid="ignore"):
                    self._ufunc.at(extremes, codes, values)
                return Pairs(keys, pa.array(extremes))
        return Combiner(self._of_objects).merge(partials)

    finish = merge

    def _of_objects(self, _: object, values: Sequence[Any]) -> Any:
        return self._pick([value for value in values if value != value][:1] or values)  # NaN wins, as in numpy


BUILTIN_REDUCERS: dict[str, Callable[[], Aggregator]] = {
    "sum": Sum,
    "count": Count,
    "min": lambda: Extreme(min, np.minimum),
    "max": lambda: Extreme(max, np.maximum),
    "mean": Mean,
}
