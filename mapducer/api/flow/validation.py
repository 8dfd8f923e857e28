"""Recomputing a flow's result without the engine, row by row in one process, and comparing it with the sink."""

import heapq
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any

from mapducer.api.flow import plain_reading
from mapducer.api.flow.plan import Recipe
from mapducer.api.flow.plugins import Plugin, results_of
from mapducer.base.errors import UsageError, brief
from mapducer.io.databases import values
from mapducer.io.databases.mysql.publishing import Target
from mapducer.io.databases.mysql.source import Table
from mapducer.io.databases.redis.connection import NULL
from mapducer.io.databases.redis.sink import Keyspace
from mapducer.io.databases.redis.source import Hashes
from mapducer.storage.drain import pairs_from

_MEAN_ERROR = Fraction(1, 2 * 10**30)  # of a decimal one


def differences(source: Table | Hashes, recipe: Recipe, sink: Target | Keyspace) -> Iterator[str]:
    if isinstance(source, Table):
        rows = plain_reading.table_rows(source, recipe.name != "count")
    else:
        rows = plain_reading.hash_rows(source)
    results = _plugin_results(recipe, rows) if recipe.name == "plugin" else _builtin_results(recipe, rows)
    null = NULL if isinstance(sink, Keyspace) else None
    expected: dict[bytes | None, list[Any]] = {}
    for key, result in results:
        if expected.setdefault(null if key is None else _bytes(key), result) is not result:
            yield f"{key!r}: another of the result's keys is written alike"
    seen = set()
    for key, found in plain_reading.target_rows(sink) if isinstance(sink, Target) else plain_reading.hash_results(sink):
        key = None if key is None else _bytes(key)
        shown = repr(values.text_or_bytes(key))
        if key in expected and key not in seen:
            if not all(_same(*pair, recipe.name == "mean") for pair in zip(expected[key], found)):
                yield f"{shown}: expected {_show(expected[key])}, found {_show(found)}"
        elif sink.replace or key in seen:
            yield f"{shown}: found {_show(found)}, which is not in the result"
        seen.add(key)
    for key in expected.keys() - seen:
        yield f"{values.text_or_bytes(key)!r}: expected {_show(expected[key])}, found no row"


def _bytes(value: Any) -> bytes:
    return values.as_bytes(values.plain(value))


def _plugin_results(recipe: Recipe, rows: Iterator[tuple[Any, Any]]) -> list[tuple[Any, list[Any]]]:
    groups = defaultdict(list)
    with Plugin(recipe.plugin_path, dict(recipe.params)).opened() as module:
        for row in rows:
            for key, value in pairs_from(module.mapfunc(*row)):
                groups[key].append(value)
        return [(key, [value]) for key, found in groups.items() for _, value in results_of(module, key, found)]


def _number(value: Any) -> Any:
    """Text as an int or a Decimal. Raises ValueError if it is neither."""
    if not isinstance(value, str | bytes):
        return value
    try:
        number = Decimal(value.decode() if isinstance(value, bytes) else value)
    except InvalidOperation:
        raise ValueError from None
    if not number.is_finite() or abs(number.adjusted()) >= 400:
        raise ValueError
    return int(number) if number.as_tuple().exponent == 0 else number


def _double(exact: Fraction) -> float:
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


class _Summary:
    def __init__(self) -> None:
        self.rows = self.numbers = 0
        self.decimals = False
        self.total: Any = 0
        self.least: Any = math.inf
        self.largest: list[Any] = []  # a heap

    def add(self, number: Any, keep: int) -> None:
        self.numbers += 1
        self.decimals |= isinstance(number, Decimal)
        self.total += number if type(number) is int else Fraction(number)
        self.least = min(self.least, number)
        (heapq.heappush if len(self.largest) < keep else heapq.heappushpop)(self.largest, number)

    def result(self, name: str) -> list[Any]:
        if name == "count":
            return [self.rows]
        if not self.numbers:
            return [None, None] if name == "both" else [None]
        most = max(self.largest)
        inexact: Any = _double if isinstance(most, float) else Fraction
        return {
            "sum": [inexact(self.total)],
            "mean": [
                Fraction(self.total, self.numbers) if self.decimals else _double(Fraction(self.total, self.numbers))
            ],
            "min": [self.least],
            "max": [most],
            "range": [inexact(Fraction(most) - Fraction(self.least))],
            "both": [self.least, most],
            "topn": [self.largest[0]],
            "top": [sorted(self.largest, reverse=True)],
        }[name]


def _builtin_results(recipe: Recipe, rows: Iterator[tuple[Any, Any]]) -> list[tuple[Any, list[Any]]]:
    summaries: defaultdict[Any, _Summary] = defaultdict(_Summary)
    for key, value in rows:
        summary = summaries[key]
        summary.rows += 1
        if value is not None and recipe.name != "count":
            try:
                summary.add(_number(value), recipe.top_count or 1)
            except ValueError:
                raise UsageError(f"the value {brief(value)} is not a number") from None
    return [(key, summary.result(recipe.name)) for key, summary in summaries.items()]


def _same(expected: Any, found: Any, is_mean: bool = False) -> bool:
    if expected is None or found is None:
        return expected is found
    try:
        if isinstance(expected, list):
            listed = _document(found)
            return len(listed) == len(expected) and all(map(_same, expected, listed))
        if isinstance(expected, str | bytes) and isinstance(found, str | bytes):
            # A JSON column has its own spacing and order.
            return _bytes(expected) == _bytes(found) or (
                _bytes(expected)[:1] in b"[{" and _document(expected) == _document(found)
            )
        if isinstance(expected, float) and not math.isfinite(expected):
            return _bytes(expected) == _bytes(found)
        expected, found = _number(expected), _number(found)
    except (ValueError, TypeError):
        return False
    if isinstance(expected, float) or isinstance(found, float):
        # A mean of doubles is rounded twice: as a sum, and as a quotient.
        return math.isclose(expected, found, rel_tol=5e-16 * is_mean, abs_tol=5e-324 * is_mean)
    return abs(Fraction(expected) - Fraction(found)) <= _MEAN_ERROR * is_mean


def _document(text: str | bytes) -> Any:
    return json.loads(text, parse_float=Decimal)


def _show(row: Sequence[Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, Fraction):
            value = value.numerator if value.denominator == 1 else Decimal(value.numerator) / value.denominator
        return "NULL" if value is None else _bytes(value).decode(errors="backslashreplace")

    return ", ".join(map(text, row))
