"""Making a staging table's rows the target's, all at once and unchanged, or not at all."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from mapducer.base.errors import MapducerError, UsageError
from mapducer.io.databases import values
from mapducer.io.databases.mysql.connection import Connection, MySqlError, MySqlServer, quote
from mapducer.io.databases.mysql.schema import NUMBERS, TableColumn, bytes_of, columns_of

STRICT = "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO'"
OUR_COMMENT = "Made by a mapducer flow"
FOUND, JSON = "_mapducer_found", "_mapducer_json_"  # columns of a staging table
DUPLICATE = 1062
_MISFITS = {DUPLICATE, 1048, 1264, 1265, 1292, 1366, 1406, 1416}


class Target(NamedTuple):
    server: MySqlServer
    name: str
    key_column: str
    value_columns: Sequence[str]
    replace: bool
    batch_size: int
    rounded: bool = False  # the values are quotients, so a double will do for a decimal

    @property
    def column_names(self) -> list[str]:
        return [self.key_column, *self.value_columns]

    def columns(self, connection: Connection, table: str) -> list[TableColumn]:
        settings = [("keycolumn", self.key_column), *(("valcolumn", name) for name in self.value_columns)]
        return columns_of(connection, table, *settings)


def json_places(columns: Sequence[TableColumn]) -> list[int]:
    """Which columns are of MySQL's JSON type. MariaDB's is text."""
    return [at for at, column in enumerate(columns) if column.declared == "json"]


def keys_collide(example: object) -> UsageError:
    return UsageError(
        f'two of the result\'s keys would be written alike, as 1 and "1" are ({example}); keep them apart'
    )


def publish(connection: Connection, target: Target, staging: str, staged: list[TableColumn], exists: bool) -> None:
    if staged[0].declared in ("longtext", "longblob"):  # too long for a unique index
        digests = f"SELECT SHA2({quote(target.key_column)}, 256) FROM {quote(staging)}"
        if connection.rows(f"{digests} GROUP BY 1 HAVING COUNT(*) > 1 LIMIT 1"):
            raise keys_collide("among long keys")
    if not exists:
        connection.run(f"RENAME TABLE {quote(staging)} TO {quote(target.name)}")
        return
    connection.run(STRICT)
    try:
        _widen(connection, target, staged)
        connection.run("BEGIN")  # closing the connection rolls back whatever is not committed
        _apply(connection, target, quote(staging), staged)
    except MySqlError as error:
        raise _refusal(target, str(error).partition(": ")[2]) if error.code in _MISFITS else error from None
    try:
        connection.run("COMMIT")
    except MySqlError as error:
        raise MapducerError(
            f"{error}. The table {target.name!r} holds the old or the new rows, whole; run the flow again"
        ) from None


def _widen(connection: Connection, target: Target, staged: list[TableColumn]) -> None:
    """A table that a flow made for whole numbers grows to hold a later run's fractions, or its bigger sums."""
    query = "SELECT TABLE_COMMENT FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = %s"
    if connection.one(query, [target.name]) == OUR_COMMENT:
        for old, new in list(zip(target.columns(connection, target.name), staged))[1:]:
            narrow = old.declared.startswith("bigint") or (old.kind == "decimal" and old.scale < new.scale)
            if narrow and new.kind == "decimal":
                connection.run(f"ALTER TABLE {quote(target.name)} MODIFY {quote(old.name)} {new.declared}")


def _apply(connection: Connection, target: Target, staging: str, staged: list[TableColumn]) -> None:
    table, names = quote(target.name), list(map(quote, target.column_names))
    existing = target.columns(connection, target.name)
    places = json_places(existing)
    sources = [f"s.{JSON}{at}" if at in places else f"s.{name}" for at, name in enumerate(names)]
    joined = f"{table} t STRAIGHT_JOIN {staging} s ON {_same_key(existing[0], staged[0], connection)}"
    written = 0
    if target.replace:
        connection.run(f"DELETE FROM {table}")
    else:
        changes = ", ".join(f"t.{name} = {source}" for name, source in zip(names[1:], sources[1:]))
        connection.run(f"UPDATE {joined} SET {changes}, s.{FOUND} = TRUE")
        written = connection.one(f"SELECT COUNT(*) FROM {joined}")
        if written > connection.one(f"SELECT COUNT(*) FROM {staging} WHERE {FOUND}"):
            raise UsageError(
                f"the table {target.name!r} was left as it was, since it has several rows for one of the result's "
                "keys, and all would be overwritten. Choose a table with one row for each key"
            )
    written += connection.run(
        f"INSERT INTO {table} ({', '.join(names)}) SELECT {', '.join(sources)} FROM {staging} s WHERE NOT {FOUND}"
    )
    # Even strict mode rounds numbers and trims spaces in silence, so read the rows back.
    for theirs, ours, source in list(zip(existing, staged, sources))[1:]:
        kept = connection.one(f"SELECT COUNT(*) FROM {joined} WHERE {_same_value(theirs, ours, source, target)}")
        if kept < written and theirs.kind in NUMBERS:  # a number may be spelled in several ways
            query = f"SELECT {bytes_of(theirs, 't.')}, {bytes_of(ours, 's.')} FROM {joined}"
            kept = sum(_number(one) == _number(other) for one, other in connection.stream(query))
        if kept != written:
            raise _refusal(target, f"{abs(written - kept):,} rows would be rounded, trimmed or otherwise changed")


def _number(text: bytes | None) -> int | Decimal | bytes | None:
    try:
        return text and values.number(text)
    except UsageError:
        return text


def _refusal(target: Target, reason: str) -> UsageError:
    return UsageError(
        f"the table {target.name!r} was left as it was, since the result's keys would collide in it or a value would "
        f"not fit ({reason}). Give it an exact key collation and wider columns, or drop it so that it is made anew"
    )


def _same_key(theirs: TableColumn, ours: TableColumn, connection: Connection) -> str:
    """An exact match that can use the staging table's index."""
    key = f"t.{quote(theirs.name)}" if ours.kind in NUMBERS else bytes_of(theirs, "t.")
    if ours.kind == "text":
        key = f"CONVERT({key} USING utf8mb4) COLLATE {connection.exact_collation()}"
    return f"s.{quote(ours.name)} <=> {key}"


def _same_value(theirs: TableColumn, ours: TableColumn, source: str, target: Target) -> str:
    """SQL compares numbers of unlike kinds as doubles, in which 2**53 + 1 equals 2**53. Those are compared as text."""
    kinds = {theirs.kind, ours.kind}
    if (
        kinds <= {"int", "decimal"}
        or kinds == {"float"}
        or theirs.declared == "json"
        or (target.rounded and theirs.kind == "float")
    ):
        return f"t.{quote(theirs.name)} <=> {source}"
    return f"{bytes_of(theirs, 't.')} <=> {bytes_of(ours, 's.')}"
