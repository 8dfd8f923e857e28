"""Writing a result to a table: ranks load a staging table, and the leader publishes it in one step."""

import operator
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain
from typing import TYPE_CHECKING, Any

from mapducer.base import tally
from mapducer.base.errors import UsageError
from mapducer.io.databases import values
from mapducer.io.databases.interfaces import RowSink
from mapducer.io.databases.mysql import json_values, publishing, safety
from mapducer.io.databases.mysql.connection import Connection, MySqlError, quote
from mapducer.io.databases.mysql.extents import LONGEST_INDEXED, Extent
from mapducer.io.databases.mysql.publishing import DUPLICATE, FOUND, JSON, OUR_COMMENT, STRICT, Target
from mapducer.io.databases.mysql.schema import NUMBERS, TableColumn
from mapducer.io.databases.mysql.source import Table
from mapducer.plan.interfaces import Task

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs

_STAGING_PREFIX = "_mapducer_staging_"
# Some servers insist on a primary key. InnoDB would add a hidden one anyway.
_ROW_NUMBER = "`_mapducer_row` BIGINT AUTO_INCREMENT /*!80023 INVISIBLE */ /*M!100303 INVISIBLE */ PRIMARY KEY"


class MySqlSink(RowSink):
    concurrency = 8  # a server has few connections to give

    def __init__(self, target: Target, source: object, example: Sequence[Any], keys_may_be_null: bool) -> None:
        """`example` is a row with the result's types, in case the result is empty."""
        self.name = f"the table {target.name!r}"
        self._target, self._source, self._example, self._keys_may_be_null = target, source, example, keys_may_be_null
        self._staging = ""
        self._existing: list[TableColumn] = []  # the target's columns, if there is one yet
        self._staged: list[TableColumn] = []
        self._lease: Connection | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lease": None}

    def prepare(self) -> None:
        target = self._target
        self._lease = connection = Connection(target.server)
        if connection.has_table(target.name):
            if isinstance(self._source, Table):
                with self._source.server.connect() as source:
                    names = target.column_names
                    safety.protect_source(source, self._source.name, connection, target.name, names, target.replace)
            self._refuse_if_not_transactional(connection)
            self._existing = target.columns(connection, target.name)
        # A lock named after each staging table shows that its job is alive.
        self._staging = _STAGING_PREFIX + secrets.token_hex(8)
        connection.one("SELECT GET_LOCK(%s, 0)", [self._staging])
        for (table,) in connection.rows("SHOW TABLES LIKE %s", [_STAGING_PREFIX.replace("_", r"\_") + "_" * 16]):
            if connection.one("SELECT IS_FREE_LOCK(%s)", [table]):
                connection.run(f"DROP TABLE IF EXISTS {quote(table)}")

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

    def _fields(self, items: Iterator["Pairs"], task: Task) -> Iterator[list[list[Any]]]:
        from mapducer.io.databases.fields import plain_columns

        for run in (run for pairs in items if len(pairs) for run in pairs.runs()):
            yield plain_columns(run, len(self._target.value_columns))
            task.space.tick()

    def survey(self, items: Iterator["Pairs"], task: Task) -> list[Extent]:
        return self._merged([list(map(Extent.of, fields)) for fields in self._fields(items, task)])

    def _merged(self, surveys: list[list[Extent]]) -> list[Extent]:
        return [reduce(operator.or_, column) for column in zip([Extent() for _ in self._example], *surveys)]

    def settle(self, surveys: list[list[Extent]]) -> None:
        """Makes the staging table. If there is no target yet, this will become it."""
        key, *rest = (
            found.widened_by(Extent.of([value])) for found, value in zip(self._merged(surveys), self._example)
        )
        names = list(map(quote, self._target.column_names))
        key_kind = self._existing[0].kind if self._existing else "int"
        with self._target.server.connect() as connection:
            collation = connection.exact_collation()
            # Keys are staged in the form in which the target's can be matched through an index.
            key.kinds |= {bytes} if key_kind == "binary" else set()
            number = key.number_type() if key.kinds <= {int, type(None)} and key_kind in ("int", "decimal") else None
            numbered = number and (number == "BIGINT" or self._existing)
            types = [number if numbered else key.text_type(collation, indexed=True)]
            types += [extent.number_type() or extent.text_type(collation, indexed=False) for extent in rest]
            lines = [f"{name} {kind}" for name, kind in zip(names, types)]
            if self._existing:
                lines.append(f"{FOUND} BOOL NOT NULL DEFAULT FALSE")
                lines += [f"{JSON}{at} JSON" for at in publishing.json_places(self._existing)]
            if key.length > LONGEST_INDEXED:
                lines += [_ROW_NUMBER, f"KEY ({names[0]}({LONGEST_INDEXED}))"]
            elif type(None) in key.kinds or (self._keys_may_be_null and not self._existing):
                lines += [_ROW_NUMBER, f"UNIQUE KEY ({names[0]})"]
            else:
                lines.append(f"PRIMARY KEY ({names[0]})")
            connection.run(STRICT)
            connection.run(
                f"CREATE TABLE {quote(self._staging)} ({', '.join(lines)}) "
                f"ENGINE=InnoDB ROW_FORMAT=DYNAMIC COMMENT '{OUR_COMMENT}'"
            )
            self._staged = self._target.columns(connection, self._staging)

    def write(self, items: Iterator["Pairs"], task: Task) -> None:
        places, step = publishing.json_places(self._existing), self._target.batch_size
        names = self._target.column_names + [f"{JSON}{at}" for at in places]
        batches = self._fields(items, task)
        if not (first := next(batches, None)):
            return
        with self._target.server.connect() as connection:
            connection.run(STRICT)
            connection.run("BEGIN")
            for fields in chain([first], batches):
                # Text goes as bytes, which no connection character set can spoil.
                for at, column in enumerate(self._staged):
                    if column.kind not in NUMBERS:
                        fields[at] = [None if value is None else values.as_bytes(value) for value in fields[at]]
                rows = list(zip(*fields, *(map(json_values.expression, fields[at]) for at in places)))
                try:
                    for start in range(0, len(rows), step):
                        connection.insert(self._staging, names, rows[start : start + step])
                except MySqlError as error:
                    raise publishing.keys_collide(error) if error.code == DUPLICATE else error from None
                tally.current().stats["records_out"] += len(rows)
            connection.run("COMMIT")

    def commit(self, receipts: list[None]) -> None:
        with self._target.server.connect() as connection:
            publishing.publish(connection, self._target, self._staging, self._staged, bool(self._existing))

    def close(self) -> None:
        lease, self._lease = self._lease, None
        if lease:
            # If the server has gone, the next run drops the table.
            with suppress(MySqlError), self._target.server.connect() as connection:
                connection.run(f"DROP TABLE IF EXISTS {quote(self._staging)}")
            lease.close()
