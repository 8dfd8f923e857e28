"""Recomputing a flow's result without the engine, row by row in one process, and comparing it with the sink."""

import heapq
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from typing import Any

from mapducer.api.flow import transforms
from mapducer.api.flow.plan import Recipe
from mapducer.base.errors import UsageError
from mapducer.io.databases import redis, values
from mapducer.io.databases.mysql import TableColumn, quote
from mapducer.io.databases.mysql_sink import Target
from mapducer.io.databases.mysql_source import Table
from mapducer.io.databases.mysql_types import MOST_PLACES
from mapducer.io.databases.redis_sink import Keyspace
from mapducer.io.databases.redis_source import Hashes
from mapducer.storage.drain import pairs_from

_ROWS_AT_A_TIME = 5000


def differences(source: Table | Hashes, recipe: Recipe, sink: Target | Keyspace) -> Iterator[str]:
    rows = _table_rows(source, recipe) if isinstance(source, Table) else _hash_rows(source)
    results = _plugin_results(recipe, rows) if recipe.name == "plugin" else _builtin_results(recipe, rows)
    null = redis.NULL if isinstance(sink, Keyspace) else None
    expected = {null if key is None else values.as_bytes(values.plain(key)): result for key, result in results}
    seen = set()
    for key, found in _target_rows(sink) if isinstance(sink, Target) else _keyspace_rows(sink):
        shown = repr(values.text_or_bytes(key))
        if key in expected and key not in seen:
            if not all(map(_same, expected[key], found)):
                yield f"{shown}: expected {_show(expected[key])}, found {_show(found)}"
        elif sink.replace or key in seen:
            yield f"{shown}: found {_show(found)}, which is not in the result"
        seen.add(key)
    for key in expected.keys() - seen:
        yield f"{values.text_or_bytes(key)!r}: expected {_show(expected[key])}, found no row"


def _selected(column: TableColumn) -> str:
    name = quote(column.name)
    return {"float": f"{name} + 0e0", "int": f"{name} + 0", "decimal": name, "binary": name}.get(
        column.kind, f"CAST(CONVERT({name} USING utf8mb4) AS BINARY)"
    )


def _table_rows(table: Table, recipe: Recipe) -> Iterator[tuple[Any, Any]]:
    with table.server.connect() as connection:
        value_column = table.key_column if recipe.name == "count" else table.value_column
        key, value = connection.columns(table.name, keycolumn=table.key_column, valcolumn=value_column)
        as_key = _selected(key) if key.kind not in ("float", "decimal") else f"CAST({_selected(key)} AS BINARY)"
        query = f"SELECT {as_key}, {_selected(value)} {table.selection()}"
        for row in chain.from_iterable(connection.stream(query, _ROWS_AT_A_TIME)):
            yield (
                row[0] if key.kind in ("int", "binary") else values.text_or_bytes(row[0]),
                values.text_or_bytes(row[1]) if value.kind in ("text", "other") else row[1],
            )


def _hashes(server: redis.RedisServer, pattern: bytes, fields: Sequence[str]) -> Iterator[tuple[bytes, list[Any]]]:
    with server.connect() as connection:
        names = list(set(chain.from_iterable(connection.scan(pattern))))
        for start in range(0, len(names), redis.BATCH):
            yield from zip(*connection.hashes(names[start : start + redis.BATCH], fields)[:2])


def _hash_rows(hashes: Hashes) -> Iterator[tuple[Any, Any]]:
    for name, (key, value) in _hashes(hashes.server, hashes.pattern.encode(), [hashes.key_field, hashes.value_field]):
        yield (
            values.text_or_bytes(name if key is None else key),
            None if value == redis.NULL else values.text_or_bytes(value),
        )


def _target_rows(target: Target) -> Iterator[tuple[bytes | None, Sequence[Any]]]:
    with target.server.connect() as connection:
        if connection.has_table(target.name):
            columns = [
                connection.columns(target.name, valcolumn=name)[0]
                for name in (target.key_column, *target.value_columns)
            ]
            query = f"SELECT {', '.join(map(_selected, columns))} FROM {quote(target.name)}"
            for key, *found in chain.from_iterable(connection.stream(query, _ROWS_AT_A_TIME)):
                yield None if key is None else values.as_bytes(key), found


def _keyspace_rows(keyspace: Keyspace) -> Iterator[tuple[bytes | None, Sequence[Any]]]:
    for name, found in _hashes(keyspace.server, redis.under(keyspace.prefix), keyspace.fields):
        yield name.removeprefix(keyspace.prefix.encode()), [None if value == redis.NULL else value for value in found]


def _plugin_results(recipe: Recipe, rows: Iterator[tuple[Any, Any]]) -> list[tuple[Any, list[Any]]]:
    groups = defaultdict(list)
    with transforms.plugin(recipe) as module:
        for row in rows:
            for key, value in pairs_from(module.mapfunc(*row)):
                groups[key].append(value)
        return [(key, [values.plain(module.reducefunc(key, found))]) for key, found in groups.items()]


class _Summary:
    def __init__(self) -> None:
        self.rows = self.numbers = 0
        self.total: Any = 0
        self.least: Any = math.inf
        self.largest: list[Any] = []  # a heap

    def add(self, number: Any, keep: int) -> None:
        self.numbers += 1
        self.total += number if type(number) is int else Fraction(number)
        self.least = min(self.least, number)
        (heapq.heappush if len(self.largest) < keep else heapq.heappushpop)(self.largest, number)

    def result(self, name: str) -> list[Any]:
        if name == "count":
            return [self.rows]
        if not self.numbers:
            return [None, None] if name == "both" else [None]
        most = max(self.largest)
        mean = self.total / self.numbers
        inexact: Any = float if isinstance(most, float) else Fraction
        return {
            "sum": [inexact(self.total)],
            "mean": [float(round(mean, MOST_PLACES) if isinstance(most, Decimal) else mean)],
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
            summary.add(values.number(value) if isinstance(value, str | bytes) else value, recipe.top_count or 1)
    return [(key, summary.result(recipe.name)) for key, summary in summaries.items()]


def _same(expected: Any, found: Any) -> bool:
    if expected is None or found is None:
        return expected is found
    if isinstance(expected, str | bytes) and isinstance(found, bytes):
        return values.as_bytes(expected) == found
    try:
        if isinstance(expected, list):
            listed = json.loads(found, parse_float=Decimal)
            return len(listed) == len(expected) and all(map(_same, expected, listed))
        expected, found = (values.number(side) if isinstance(side, str | bytes) else side for side in (expected, found))
    except (UsageError, ValueError, TypeError):
        return False
    if isinstance(expected, float) or isinstance(found, float):
        return math.isclose(expected, found, rel_tol=1e-14)
    return Fraction(expected) == Fraction(found)


def _show(row: Sequence[Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, Fraction):
            value = value.numerator if value.denominator == 1 else Decimal(value.numerator) / value.denominator
        return "NULL" if value is None else values.as_bytes(values.plain(value)).decode(errors="backslashreplace")

    return ", ".join(map(text, row))
