"""Writing a result to a table: ranks load a staging table, and the leader publishes it in one step."""

import operator
import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from mapducer.base import tally
from mapducer.base.errors import MapducerError, UsageError
from mapducer.io.databases import values
from mapducer.io.databases.interfaces import RowSink
from mapducer.io.databases.mysql import Connection, MySqlError, MySqlServer, TableColumn, quote
from mapducer.io.databases.mysql_source import Table
from mapducer.io.databases.mysql_types import LONGEST_INDEXED, Extent
from mapducer.runtime.schedule import Task
from mapducer.runtime.worker import Worker
from mapducer.storage.pairs import Pairs
from mapducer.storage.spool import Pile

_STAGING_PREFIX = "_mapducer_staging_"
_MOST_LOADERS = 8
_STRICT = "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO'"
_FOUND = "`_mapducer_found`"
_DUPLICATE = 1062
_MISFITS = {1048, 1264, 1265, 1292, 1366, 1406}
_NUMBERS = ("int", "decimal", "float")


class Target(NamedTuple):
    server: MySqlServer
    name: str
    key_column: str
    value_columns: Sequence[str]
    replace: bool
    batch_size: int


class MySqlSink(RowSink):
    def __init__(self, target: Target, source: object, keys_may_be_null: bool) -> None:
        self.name = f"the table {target.name!r}"
        self._target, self._source, self._keys_may_be_null = target, source, keys_may_be_null
        self._names = [target.key_column, *target.value_columns]
        self._staging = ""
        self._exists = False
        self._lease: Connection | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lease": None}

    def prepare(self) -> None:
        self._lease = connection = Connection(self._target.server)
        self._refuse_the_source(connection)
        self._exists = connection.has_table(self._target.name)
        if self._exists:
            self._refuse_if_not_transactional(connection)
            self._columns(connection, self._target.name)
        # A lock named after each staging table shows that its job is alive.
        self._staging = _STAGING_PREFIX + secrets.token_hex(8)
        connection.one("SELECT GET_LOCK(%s, 0)", [self._staging])
        for (table,) in connection.rows("SHOW TABLES LIKE %s", [_STAGING_PREFIX.replace("_", r"\_") + "_" * 16]):
            if connection.one("SELECT IS_FREE_LOCK(%s)", [table]):
                connection.run(f"DROP TABLE IF EXISTS {quote(table)}")

    def _refuse_the_source(self, connection: Connection) -> None:
        source, target = self._source, self._target
        if isinstance(source, Table):
            fold = str.lower if connection.one("SELECT @@lower_case_table_names") else str
            with source.server.connect() as other:
                read = {(fold(database), fold(name)) for database, name in other.tables_behind(source.name)}
                if (fold(target.server.database), fold(target.name)) in read and connection.shares_server_with(other):
                    raise UsageError(f"{self.name} is both the source and the target; choose another targettable")

    def _refuse_if_not_transactional(self, connection: Connection) -> None:
        engines = connection.rows(
            "SELECT t.ENGINE, e.TRANSACTIONS FROM information_schema.TABLES t LEFT JOIN information_schema.ENGINES e "
            "ON e.ENGINE = t.ENGINE WHERE t.TABLE_SCHEMA = DATABASE() AND t.TABLE_NAME = %s",
            [self._target.name],
        )
        for engine, transactions in engines:
            if transactions != "YES":
                raise UsageError(
                    f"{self.name} is not transactional ({engine or 'a view'}), so readers could see half a result. "
                    "Use an InnoDB table"
                )

    def _columns(self, connection: Connection, table: str) -> list[TableColumn]:
        described = connection.columns(table, keycolumn=self._target.key_column)
        return described + [connection.columns(table, valcolumn=name)[0] for name in self._target.value_columns]

    def load(self, worker: Worker, results: Pile, example: Pairs) -> None:
        world = worker.world
        with worker.phase("sink"), worker.busy():
            extents = world.gather(self._extents(results))
            if extents:
                found = [reduce(operator.or_, column) for column in zip(*extents)]
                self._create_staging(list(map(Extent.widened_by, found, self._extents([example]))))
        for first in range(0, world.size, _MOST_LOADERS):  # a server has few connections to give
            loaders = [Task(rank, rank=rank) for rank in range(first, min(world.size, first + _MOST_LOADERS))]
            worker.run_tasks("sink", loaders, lambda _: self._insert(worker, results))

    def _extents(self, results: Any) -> list[Extent]:
        extents = [Extent() for _ in self._names]
        for run in (run for pairs in results for run in pairs.runs()):
            found = map(Extent.of, values.plain_columns(run, len(self._names) - 1))
            extents = list(map(operator.or_, extents, found))
        return extents

    def _create_staging(self, extents: list[Extent]) -> None:
        """If there is no target yet, this table will become it."""
        key, names = extents[0], list(map(quote, self._names))
        with self._target.server.connect() as connection:
            collation = connection.exact_collation()
            types = ["BIGINT" if key.number_type() == "BIGINT" else key.text_type(collation, indexed=True)]
            types += [extent.number_type() or extent.text_type(collation, indexed=False) for extent in extents[1:]]
            lines = [f"{name} {kind}" for name, kind in zip(names, types)]
            if self._exists:
                lines.append(f"{_FOUND} BOOL NOT NULL DEFAULT FALSE")
            if key.length > LONGEST_INDEXED:
                lines.append(f"KEY ({names[0]}({LONGEST_INDEXED}))")
            else:
                nullable = type(None) in key.kinds or (self._keys_may_be_null and not self._exists)
                lines.append(f"{'UNIQUE' if nullable else 'PRIMARY'} KEY ({names[0]})")
            connection.run(_STRICT)
            connection.run(f"CREATE TABLE {quote(self._staging)} ({', '.join(lines)}) ENGINE=InnoDB ROW_FORMAT=DYNAMIC")

    def _insert(self, worker: Worker, results: Pile) -> None:
        step = self._target.batch_size
        with self._target.server.connect() as connection:
            connection.run(_STRICT)
            kinds = [column.kind for column in self._columns(connection, self._staging)]
            for pairs in results:
                connection.run("BEGIN")
                for start in range(0, len(pairs), step):
                    fields = values.plain_columns(pairs[start : start + step], len(kinds) - 1)
                    # Text goes as bytes, which no connection character set can spoil.
                    for at, kind in enumerate(kinds):
                        if kind not in _NUMBERS:
                            fields[at] = [None if value is None else values.as_bytes(value) for value in fields[at]]
                    connection.insert(self._staging, self._names, list(zip(*fields)))
                    worker.tick()
                connection.run("COMMIT")
        tally.current().stats["records_out"] += results.rows

    def publish(self) -> None:
        with self._target.server.connect() as connection:
            if not self._exists:
                connection.run(f"RENAME TABLE {quote(self._staging)} TO {quote(self._target.name)}")
                return
            connection.run(_STRICT)
            connection.run("BEGIN")  # closing the connection rolls back whatever is not committed
            try:
                self._apply(connection)
            except MySqlError as error:
                if error.code == _DUPLICATE or error.code in _MISFITS:
                    raise self._refusal(str(error).partition(": ")[2]) from None
                raise
            try:
                connection.run("COMMIT")
            except MySqlError as error:
                raise MapducerError(
                    f"{error}. {self.name} holds the old or the new rows, whole; run the flow again"
                ) from None

    def _apply(self, connection: Connection) -> None:
        target, staging = quote(self._target.name), quote(self._staging)
        names = list(map(quote, self._names))
        pairs = list(zip(self._columns(connection, self._target.name), self._columns(connection, self._staging)))
        collation = connection.exact_collation()
        joined = f"{target} t STRAIGHT_JOIN {staging} s ON {_same_key(*pairs[0], collation)}"
        written = 0
        if self._target.replace:
            connection.run(f"DELETE FROM {target}")
        else:
            changes = ", ".join(f"t.{name} = s.{name}" for name in names[1:])
            connection.run(f"UPDATE {joined} SET {changes}, s.{_FOUND} = TRUE")
            written = connection.one(f"SELECT COUNT(*) FROM {joined}")
            if written > connection.one(f"SELECT COUNT(*) FROM {staging} WHERE {_FOUND}"):
                raise UsageError(
                    f"{self.name} was left as it was, since it has several rows for one of the result's keys, "
                    "and all would be overwritten. Choose a table with one row for each key"
                )
        listed = ", ".join(names)
        written += connection.run(f"INSERT INTO {target} ({listed}) SELECT {listed} FROM {staging} WHERE NOT {_FOUND}")
        # Even strict mode rounds numbers and trims spaces in silence, so read the rows back.
        kept = " AND ".join(_same_value(*pair) for pair in pairs[1:])
        if changed := written - connection.one(f"SELECT COUNT(*) FROM {joined} WHERE {kept}"):
            raise self._refusal(f"{changed:,} rows would be rounded, trimmed or otherwise changed")

    def _refusal(self, reason: str) -> UsageError:
        return UsageError(
            f"{self.name} was left as it was, since the result's keys would collide in it or a value would not fit "
            f"({reason}). Give it an exact key collation and wider columns, or drop it so that it is made anew"
        )

    def discard(self) -> None:
        lease, self._lease = self._lease, None
        if lease:
            # If the server has gone, the next run drops the table.
            with suppress(MySqlError), self._target.server.connect() as connection:
                connection.run(f"DROP TABLE IF EXISTS {quote(self._staging)}")
            lease.close()


def _bytes_of(table: str, column: TableColumn) -> str:
    name = f"{table}.{quote(column.name)}"
    return name if column.kind == "binary" else f"CAST(CONVERT({name} USING utf8mb4) AS BINARY)"


def _same_key(target: TableColumn, staged: TableColumn, collation: str) -> str:
    """An exact match that can use the staging table's index."""
    theirs, ours = f"t.{quote(target.name)}", f"s.{quote(staged.name)}"
    if staged.kind == "text" and target.kind != "binary":
        return f"{ours} <=> CONVERT({theirs} USING utf8mb4) COLLATE {collation}"
    if staged.kind == "text":
        return f"{ours} <=> {theirs}"
    if staged.kind == "binary":
        return f"{ours} <=> {_bytes_of('t', target)}"
    if target.kind in _NUMBERS:
        return _same_value(target, staged)
    as_number = f"CAST(IF({theirs} REGEXP '^-?[0-9]{{1,19}}$', {theirs}, NULL) AS SIGNED)"
    return f"{ours} <=> {as_number} AND {_bytes_of('s', staged)} <=> {_bytes_of('t', target)}"


def _same_value(target: TableColumn, staged: TableColumn) -> str:
    theirs, ours = f"t.{quote(target.name)}", f"s.{quote(staged.name)}"
    if target.kind not in _NUMBERS and staged.kind != "float":
        return f"{_bytes_of('s', staged)} <=> {_bytes_of('t', target)}"
    if target.kind == "float" and staged.kind != "float" and not staged.scale:  # as doubles, 2**53 + 1 equals 2**53
        return f"{ours} <=> {theirs} AND {ours} <=> CAST({theirs} AS DECIMAL(65, 30))"
    return f"{ours} <=> {theirs}"
