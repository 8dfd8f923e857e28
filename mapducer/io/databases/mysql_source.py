"""Reading a table by ranges of its primary key.

A Python driver spends microseconds on each row. So the server packs a page of rows into one value,
each field ended by a byte that UTF-8 never uses, and the page is cut into columns all at once.
"""

import decimal
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapducer.base.errors import MapducerError
from mapducer.base.units import MIB
from mapducer.io.databases import values
from mapducer.io.databases.interfaces import RowSource
from mapducer.io.databases.mysql import Connection, MySqlServer, TableColumn, quote
from mapducer.io.databases.values import Wanted
from mapducer.runtime.schedule import Task
from mapducer.runtime.worker import Worker
from mapducer.storage import columns
from mapducer.storage.columns import FLOAT, STRING, Column
from mapducer.storage.pairs import Pairs

_END, _NULL = 0xFF, 0xFE
_EMPTY = "x''"
_PAGE_BYTES = 2 * MIB
_FIRST_PAGE_IDS = 20_000
_STREAMED_ROWS = 2000


class Table(NamedTuple):
    server: MySqlServer
    name: str
    split_column: str
    key_column: str
    value_column: str
    where: str
    shards: int
    parallel: int

    def selection(self, condition: str = "TRUE") -> str:
        # The newline ends any comment in the user's SQL.
        return f"FROM {quote(self.name)} WHERE {condition} AND ({self.where}\n)"


class MySqlSource(RowSource):
    def __init__(self, table: Table, wanted: Wanted) -> None:
        self._table, self._wanted = table, wanted
        with table.server.connect() as connection:
            split, self._key = connection.columns(table.name, pkcolumn=table.split_column, keycolumn=table.key_column)
            self._value = None
            if wanted is not Wanted.NOTHING:
                (self._value,) = connection.columns(table.name, valcolumn=table.value_column)
            connection.rows(f"SELECT 1 {table.selection()} LIMIT 0")
            self._shards = self._cut(connection, split)
        self.scale = self._value.scale if self._value and wanted is Wanted.SCALED else 0
        self.keys_may_be_null = self._key.nullable
        numbers = {"float": 0.0, "decimal": 0 if self.scale else decimal.Decimal("0.1")}
        self.example = (
            {"int": 0, "binary": b""}.get(self._key.kind, ""),
            numbers.get(self._value.kind, 0) if self._value else 0,
        )

    def _cut(self, connection: Connection, split: TableColumn) -> list[range | str]:
        """Ranges of the split column, and conditions for rows that no range holds."""
        table, name = self._table, quote(split.name)
        leading = {
            row[4].lower() for row in connection.rows(f"SHOW INDEX FROM {quote(table.name)}") if row[3] == 1 and row[4]
        }
        if split.kind != "int" or "int" not in split.declared or split.name.lower() not in leading:
            return ["TRUE"]  # each range would cost a scan of the whole table
        low, high = connection.rows(f"SELECT MIN({name}), MAX({name}) FROM {quote(table.name)}")[0]
        edges = [] if low is None else [low + (high + 1 - low) * at // table.shards for at in range(table.shards + 1)]
        return [*(range(*ends) for ends in pairwise(edges) if ends[0] < ends[1]), *[f"{name} IS NULL"] * split.nullable]

    def tasks(self, worker: Worker) -> list[Task]:
        limit = self._table.parallel
        return [
            Task(at, shard, rank=at % limit if worker.world.size > limit else None)
            for at, shard in enumerate(self._shards)
        ]

    def read(self, worker: Worker, task: Task) -> Iterator[Pairs]:
        with self._table.server.connect() as connection:
            connection.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            connection.run("START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT")
            pages = self._paged if isinstance(task.work, range) else self._streamed
            for page in pages(connection, task.work):
                yield self._parse(page)
                worker.tick()

    def _row(self) -> str:
        return f"{_field(self._key)}, x'FF', {_field(self._value) if self._value else _EMPTY}, x'FF'"

    def _paged(self, connection: Connection, ids: range) -> Iterator[bytes]:
        """The width of a page follows how densely the ids are used."""
        name = quote(self._table.split_column)
        target = min(_PAGE_BYTES, connection.one("SELECT @@max_allowed_packet") // 4)
        connection.run(f"SET SESSION group_concat_max_len = {3 * target}")
        start, width = ids.start, _FIRST_PAGE_IDS
        while start is not None and start < ids.stop:
            width = min(width, ids.stop - start)
            condition = f"{name} BETWEEN {start} AND {start + width - 1}"
            query = f"SELECT COUNT(*), GROUP_CONCAT({self._row()} SEPARATOR '') {self._table.selection(condition)}"
            count, page = connection.rows(query)[0]
            whole = page.count(_END) // 2 if page else 0
            if whole < count and width > 1:  # the server cut the page short
                width = max(1, width * whole // count // 3)
                continue
            yield from self._streamed(connection, condition) if whole < count else [page] * bool(count)
            start, width = start + width, max(1, min(8 * width, width * target // len(page or b".")))
            if not count:
                start = connection.one(f"SELECT MIN({name}) FROM {quote(self._table.name)} WHERE {name} >= {start}")

    def _streamed(self, connection: Connection, condition: str) -> Iterator[bytes]:
        for rows in connection.stream(
            f"SELECT CONCAT({self._row()}) {self._table.selection(condition)}", _STREAMED_ROWS
        ):
            packed = [row for (row,) in rows]
            if None in packed:
                raise MapducerError("a row is bigger than the server's max_allowed_packet; raise that")
            yield b"".join(packed)

    def _parse(self, page: bytes) -> Pairs:
        data = np.frombuffer(page, np.uint8)
        ends = np.flatnonzero(data == _END)
        starts = np.concatenate([[0], ends[:-1] + 1])

        def column(place: int, described: TableColumn) -> Column:
            raw = columns.excerpts(page, starts[place::2], ends[place::2])
            if described.nullable:
                raw = raw.take(pa.array(np.arange(len(raw)), mask=data[starts[place::2]] == _NULL))
            if described.kind == "binary":
                raw = pa.array([text and bytes.fromhex(text.decode()) for text in raw.to_pylist()], columns.BINARY)
            return raw

        keys = column(0, self._key)
        if self._key.kind != "binary":
            keys = values.as_numbers(keys) if self._key.kind == "int" else values.as_text(keys)
        return Pairs(keys, self._typed(column(1, self._value), self._value) if self._value else None)

    def _typed(self, raw: Column, value: TableColumn) -> Column:
        if value.kind == "float":
            return raw.cast(STRING).cast(FLOAT)
        if self.scale:
            return values.as_numbers(columns.without(raw, b"."))
        if value.kind in ("int", "decimal") or self._wanted is not Wanted.ANYTHING:
            return values.as_numbers(raw)
        return raw if value.kind == "binary" else values.as_text(raw)


def _field(column: TableColumn) -> str:
    """SQL for a column's value as UTF-8 text."""
    text = quote(column.name)
    if column.kind == "binary":
        text = f"LPAD(HEX({text}), 2 * LENGTH({text}), 0)"
    elif column.declared.startswith("bit"):
        text = f"{text} + 0"
    elif column.kind == "float":
        text = f"{text} + 0e0"  # a FLOAT would be written with six digits
    elif column.kind == "other" or (
        column.kind == "text" and not (column.collation or "").startswith(("utf8", "ascii"))
    ):
        text = f"CONVERT({text} USING utf8mb4)"
    text = f"CAST({text} AS BINARY)"
    return f"IFNULL({text}, x'FE')" if column.nullable else text
