"""sum, count, min, max and mean: of numbers, of each element of arrays, and of each field of tuples.

They run on whole columns where the types allow it, and give the same results on Python objects where they do not.
"""

import datetime
import decimal
import numbers
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError, brief
from mapducer.shuffle import exact_sums
from mapducer.shuffle.aggregate import Aggregator, First
from mapducer.shuffle.exact_sums import HUGE
from mapducer.shuffle.key_codes import code_keys
from mapducer.storage import buffers, columns
from mapducer.storage.columns import FLOAT, INT, Column, Indices
from mapducer.storage.pairs import Pairs, stable_order


class _Builtin(Aggregator):
    """Takes values apart until they are columns of scalars or of arrays, and puts the results together."""

    name: str
    _takes: Any = numbers.Real | decimal.Decimal

    @abstractmethod
    def _of_scalars(self, codes: Indices, count: int, values: Column, final: bool) -> list[Column] | None:
        """Columns with a row for each code, and only one if `final`. None asks for `_of_objects`."""

    @abstractmethod
    def _of_arrays(self, codes: Indices, count: int, rows: Indices, final: bool) -> list[Indices]: ...

    @abstractmethod
    def _of_objects(self, values: list[Any], final: bool) -> list[Any]:
        """The same for one key."""

    def merge(self, partials: Pairs) -> Pairs:
        if not len(partials):
            return partials
        codes, keys = code_keys(partials.keys)
        first, *rest = self._reduce(codes, len(keys), partials.values, final=False)
        # A zero of another type still counts: it makes a sum of ints a float.
        more = [
            Pairs(keys, level).take(np.flatnonzero(_is_nonzero(level) | (level.type != first.type))) for level in rest
        ]
        return Pairs.concat([Pairs(keys, first), *more])

    def finish(self, partials: Pairs) -> Pairs:
        if not len(partials):
            return partials
        codes, keys = code_keys(partials.keys)
        return Pairs(keys, self._reduce(codes, len(keys), partials.values, final=True)[0])

    def _reduce(self, codes: Indices, count: int, values: Column, final: bool) -> list[Column]:
        """Levels: columns with a row for each code. Only a sum that is not `final` has several, which add up."""
        if columns.is_tuples(values):
            fields = [self._reduce(codes, count, field, final) for field in values.flatten()]
            return list(map(columns.tuples, zip(*_padded(fields, _zeros_like))))
        if columns.is_arrays(values) and (rows := columns.rows_of(values)).dtype.kind in "biuf":
            cells = (codes.astype(np.int64)[:, None] * rows[0].size + np.arange(rows[0].size)).reshape(-1)
            levels = self._of_arrays(cells, count * rows[0].size, rows.reshape(-1), final)
            return [columns.arrays(level.reshape(count, *rows.shape[1:])) for level in levels]
        if found := self._of_scalars(codes, count, values, final):
            return found
        bounds = np.append(0, np.cumsum(np.bincount(codes)))
        lists = columns.runs(columns.decode(buffers.take(values, stable_order(codes, count))), bounds)
        return list(map(columns.encode, zip(*_padded([self._of_any(some, final) for some in lists], _zero))))

    def _of_any(self, values: list[Any], final: bool) -> list[Any]:
        first = values[0]
        if not isinstance(first, tuple) and not (isinstance(first, np.ndarray) and first.ndim):
            values = [_item(value) if isinstance(value, np.generic | np.ndarray) else value for value in values]
            for value in values:
                if not isinstance(value, self._takes):
                    raise self._refusal(first, value)
            return self._of_objects(values, final)
        for value in values:
            if _form(value) != _form(first) or _form(value) is None:
                raise self._refusal(first, value)
        if isinstance(first, tuple):
            return list(zip(*_padded([self._of_any(list(field), final) for field in zip(*values)], _zero))) or [()]
        rows = np.array(values)
        if not rows.size:
            return [rows[0]]
        levels = self._reduce(np.zeros(len(rows), np.int64), 1, columns.arrays(rows), final)
        return [columns.decode(level)[0] for level in levels]

    def _refusal(self, first: Any, value: Any) -> UsageError:
        if _form(value) is None and not isinstance(value, self._takes):
            return UsageError(
                f'the built-in reducer "{self.name}" takes numbers, but a value is {brief(value)}. '
                'Yield a number, such as 1 or int(text), or a numeric array or a tuple of these, or use "count"'
            )
        return UsageError(
            f'the built-in reducer "{self.name}" cannot combine {brief(first)} and {brief(value)}. '
            "Give all of a key's values one type and shape"
        )


def _item(value: Any) -> Any:
    return value.item() if not value.ndim and value.dtype.kind in "biuf" else value


def _form(value: Any) -> object:
    """What must be the same in tuples or arrays that are combined."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value.shape
    return len(value) if isinstance(value, tuple) else None


def _padded(levels: list[list[Any]], zero: Callable[[Any], Any]) -> list[list[Any]]:
    depth = max(map(len, levels), default=0)
    return [some if len(some) == depth else some + [zero(some[-1])] * (depth - len(some)) for some in levels]


def _zero(value: Any) -> Any:
    """What adds nothing to a value, and leaves its type."""
    if isinstance(value, tuple):
        return tuple(map(_zero, value))
    return np.zeros_like(value) if isinstance(value, np.ndarray) else 0.0 if isinstance(value, float) else 0


def _zeros_like(level: Column) -> Column:
    if columns.is_tuples(level):
        return columns.tuples(list(map(_zeros_like, level.flatten())))
    if level.type == columns.PICKLED or pa.types.is_nested(level.type):
        return columns.encode(list(map(_zero, columns.decode(level))))
    return pa.Array.from_buffers(level.type, len(level), [None, pa.py_buffer(bytes(level.nbytes))])


def _is_nonzero(level: Column) -> Indices:
    """False only for rows that a sum can do without."""
    if columns.is_tuples(level):
        return np.any(list(map(_is_nonzero, level.flatten())), axis=0)  # type: ignore[no-any-return]
    if columns.is_arrays(level):
        return columns.rows_of(level).reshape(len(level), -1).any(axis=1)  # type: ignore[return-value]
    values = columns.as_numbers(level)
    return np.ones(len(level), bool) if values is None else values != 0


def _decimals(digits: Indices, scale: int) -> Column:
    words = np.stack([digits.astype(np.int64), digits.astype(np.int64) >> 63], axis=1)
    return pa.Array.from_buffers(pa.decimal128(38, scale), len(digits), [None, pa.py_buffer(words)])


class Sum(_Builtin):
    name = "sum"

    def _of_scalars(self, codes: Indices, count: int, values: Column, final: bool) -> list[Column] | None:
        kind, terms = values.type, columns.as_numbers(values)
        if terms is None or pa.types.is_temporal(kind) or (pa.types.is_decimal(kind) and not 0 <= kind.scale <= 38):
            return None
        if pa.types.is_floating(kind):
            levels = exact_sums.of_floats(codes, count, terms.astype(float, copy=False))
            return levels and list(map(buffers.of_numbers, [exact_sums.round_once(levels)] if final else levels))
        if (sums := exact_sums.of_ints(codes, count, terms)) is None:
            return None
        return [_decimals(sums, kind.scale) if pa.types.is_decimal(kind) else buffers.of_numbers(sums)]

    def _of_arrays(self, codes: Indices, count: int, rows: Indices, final: bool) -> list[Indices]:
        if rows.dtype.kind != "f":
            if (sums := exact_sums.of_ints(codes, count, rows)) is None:
                raise UsageError(f'the "{self.name}" of some arrays of ints is past int64. Use arrays of floats')
            return [sums]
        floats = rows.astype(float, copy=False)
        is_tame = np.abs(floats) < HUGE
        levels = exact_sums.of_floats(codes, count, np.where(is_tame, floats, 0)) or []
        levels = [exact_sums.round_once(levels)] if final else levels
        with np.errstate(all="ignore"):
            levels[0] += np.bincount(codes[~is_tame], floats[~is_tame], count)
        return levels

    def _of_objects(self, values: list[Any], final: bool) -> list[Any]:
        return [exact_sums.total(values)] if final else exact_sums.terms(values)


class Count(Sum):
    def lift(self, pairs: Pairs) -> Pairs:
        return Pairs(pairs.keys, buffers.of_numbers(np.ones(len(pairs), np.int64)))


class Mean(Sum):
    """A partial result is (a term of the sum, a number of values)."""

    name = "mean"

    def lift(self, pairs: Pairs) -> Pairs:
        return Pairs(pairs.keys, columns.tuples([pairs.values, Count().lift(pairs).values]))

    def finish(self, partials: Pairs) -> Pairs:
        if not len(partials):
            return partials
        totals = super().finish(partials)
        sums, counts = totals.values.flatten()
        return Pairs(totals.keys, _divided(sums, buffers.numbers(counts)))


def _divided(sums: Column, counts: Indices) -> Column:
    if columns.is_tuples(sums):
        return columns.tuples([_divided(field, counts) for field in sums.flatten()])
    if columns.is_dense(sums, INT, FLOAT):
        totals = buffers.numbers(sums)
        if sums.type == FLOAT or -(2**53) < totals.min() <= totals.max() < 2**53:
            return buffers.of_numbers(totals / counts)
    return columns.encode(list(map(_quotient, columns.decode(sums), counts.tolist())))


def _quotient(total: Any, count: int) -> Any:
    return tuple(_quotient(field, count) for field in total) if isinstance(total, tuple) else total / count


class Extreme(_Builtin):
    """min or max, which also take dates and times."""

    _takes = _Builtin._takes | datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64

    def __init__(self, pick: Callable[..., Any], ufunc: np.ufunc) -> None:
        self.name, self._pick, self._ufunc = pick.__name__, pick, ufunc

    def _of_scalars(self, codes: Indices, count: int, values: Column, final: bool) -> list[Column] | None:
        found = columns.as_numbers(values)
        if found is None or (found.dtype.kind == "f" and np.signbit(found[found == 0]).any()):
            return None  # of 0.0 and -0.0, Python keeps the first
        (extremes,) = self._of_arrays(codes, count, found, final)
        if pa.types.is_decimal(values.type):
            return [_decimals(extremes, values.type.scale)]
        return [buffers.of_numbers(extremes, values.type)]

    def _of_arrays(self, codes: Indices, count: int, rows: Indices, final: bool) -> list[Indices]:
        extremes = np.empty(count, rows.dtype)
        extremes[codes] = rows
        with np.errstate(invalid="ignore"):
            self._ufunc.at(extremes, codes, rows)
        return [extremes]

    def _of_objects(self, values: list[Any], final: bool) -> list[Any]:
        try:
            return [self._pick([value for value in values if value != value][:1] or values)]  # NaN wins, as in numpy
        except TypeError:
            odd = next((value for value in values if type(value) is not type(values[0])), values[-1])
            raise self._refusal(values[0], odd) from None


BUILTIN_REDUCERS: dict[str, Callable[[], Aggregator]] = {
    "sum": Sum,
    "count": Count,
    "min": lambda: Extreme(min, np.minimum),
    "max": lambda: Extreme(max, np.maximum),
    "mean": Mean,
    "first": First,
}
