"""Reading a table by ranges of its primary key.

A Python driver spends microseconds on each row. So the server packs a page of rows into one value,
each field ended by a byte that UTF-8 never uses, and the page is cut into columns all at once.
"""

from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from mapducer.base import tally
from mapducer.base.errors import MapducerError
from mapducer.base.units import MIB
from mapducer.io.databases.interfaces import RowSource, Shard, Wanted
from mapducer.io.databases.mysql.connection import Connection, MySqlServer, quote
from mapducer.io.databases.mysql.schema import END, NULL, TableColumn, bytes_of, columns_of
from mapducer.plan.interfaces import Form, Reader, Task
from mapducer.plan.nodes import Node, Read

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs

_PAGE_BYTES = 2 * MIB
_FIRST_PAGE_IDS = 20_000
_MOST_STREAMED_ROWS = 10_000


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
        self._table = table
        settings = [("pkcolumn", table.split_column), ("keycolumn", table.key_column)]
        settings += [("valcolumn", table.value_column)] * (wanted is not Wanted.NOTHING)
        with table.server.connect() as connection:
            split, key, *rest = columns_of(connection, table.name, *settings)
            connection.rows(f"SELECT 1 {table.selection()} LIMIT 0")
            self._shards = self._cut(connection, split)
        value = rest[0] if rest else None
        self._reader = TableReader(table, key, value, wanted)
        self.scale = value.scale if value and value.kind == "decimal" and wanted is Wanted.NUMBER else None
        self.keys_may_be_null = key.nullable
        numbers = {"float": 0.0, "decimal": Decimal(f"0e-{self.scale or 0}")}
        self.example = {"int": 0, "binary": b""}.get(key.kind, ""), numbers.get(value.kind, 0) if value else 0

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

    def rows(self, ranks: int) -> Node:
        return Read("table", list(map(Shard, self._shards)), self._reader)


class TableReader(Reader):
    form = Form.PAIRS

    def __init__(self, table: Table, key: TableColumn, value: TableColumn | None, wanted: Wanted) -> None:
        self._table, self._key, self._value, self._wanted = table, key, value, wanted
        self.concurrency = table.parallel

    def read(self, split: Shard, task: Task) -> Iterator["Pairs"]:
        from mapducer.io.databases.mysql.pages import parse

        with self._table.server.connect() as connection:
            connection.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            connection.run("START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT")
            for page in (self._paged if isinstance(split.work, range) else self._streamed)(connection, split.work):
                pairs = parse(page, self._key, self._value, self._wanted)
                tally.current().stats["records_in"] += len(pairs)
                yield pairs
                task.space.tick()

    def _row(self) -> str:
        return f"{_field(self._key)}, x'{END:X}', {_field(self._value)}, x'{END:X}'"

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
            whole = page.count(END) // 2 if page else 0
            if whole < count and width > 1:  # the server cut the page short
                width = max(1, width * whole // count // 3)
                continue
            yield from self._streamed(connection, condition) if whole < count else [page] * bool(count)
            start, width = start + width, max(1, min(8 * width, width * target // len(page or b".")))
            if not count:
                start = connection.one(f"SELECT MIN({name}) FROM {quote(self._table.name)} WHERE {name} >= {start}")

    def _streamed(self, connection: Connection, condition: str) -> Iterator[bytes]:
        page: list[bytes] = []
        size = 0
        for (row,) in connection.stream(f"SELECT CONCAT({self._row()}) {self._table.selection(condition)}"):
            if row is None:
                raise MapducerError("a row is bigger than the server's max_allowed_packet; raise that")
            page.append(row)
            size += len(row)
            if size >= _PAGE_BYTES or len(page) >= _MOST_STREAMED_ROWS:
                yield b"".join(page)
                page, size = [], 0
        if page:
            yield b"".join(page)


def _field(column: TableColumn | None) -> str:
    """SQL for a column's value as UTF-8 text. If the server cannot make it, the whole row is NULL, which we notice."""
    if not column:
        return "x''"
    text = bytes_of(column)
    if column.kind == "binary":
        text = f"CAST(LPAD(HEX({text}), 2 * LENGTH({text}), 0) AS BINARY)"
    return f"IF({quote(column.name)} IS NULL, x'{NULL:X}', {text})" if column.nullable else text
