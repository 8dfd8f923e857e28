"""Filling a flow's source with demo rows."""

from itertools import chain

from mapducer.base.errors import UsageError
from mapducer.io.databases.mysql.connection import quote
from mapducer.io.databases.mysql.source import Table
from mapducer.io.databases.redis import connection as redis
from mapducer.io.databases.redis.source import Hashes

_DIGITS = 5  # a statement makes 10**5 rows
_SCRAMBLE = 2654435761


def fill(source: Table | Hashes, rows: int, keys: int, overwrite: bool) -> None:
    if isinstance(source, Table):
        _fill_table(source, rows, keys, overwrite)
    else:
        _fill_hashes(source, rows, keys, overwrite)


def _refusal(what: str) -> UsageError:
    return UsageError(f"{what} already; pass --overwrite to replace that data with demo rows")


def _fill_table(table: Table, rows: int, keys: int, overwrite: bool) -> None:
    name = quote(table.name)
    number, key, value = map(quote, (table.split_column, table.key_column, table.value_column))
    digit = " UNION ALL ".join(f"SELECT {value} AS d" for value in range(10))
    counting = " + ".join(f"{10**place} * t{place}.d" for place in range(_DIGITS))
    digits = ", ".join(f"({digit}) t{place}" for place in range(_DIGITS))
    with table.server.connect() as connection:
        if connection.has_table(table.name) and connection.rows(f"SELECT 1 FROM {name} LIMIT 1"):
            if not overwrite:
                raise _refusal(f"the table {table.name!r} holds rows")
            connection.run(f"DROP TABLE {name}")
        connection.run(
            f"CREATE TABLE IF NOT EXISTS {name} ({number} BIGINT PRIMARY KEY, {key} VARCHAR(64) NOT NULL, "
            f"{value} INT NOT NULL) ENGINE=InnoDB CHARACTER SET utf8mb4"
        )
        for first in range(1, rows + 1, 10**_DIGITS):
            connection.run(
                f"INSERT INTO {name} ({number}, {key}, {value}) "
                f"SELECT n, CONCAT('key_', LPAD(n % {keys}, GREATEST(5, LENGTH(n % {keys})), '0')), "
                f"(n * {_SCRAMBLE} >> 7) % 1000 "
                f"FROM (SELECT {first} + {counting} AS n FROM {digits}) numbers WHERE n <= {rows} ORDER BY n"
            )


def _fill_hashes(hashes: Hashes, rows: int, keys: int, overwrite: bool) -> None:
    prefix = redis.fixed_start(hashes.pattern)
    if redis.under(prefix).decode() != hashes.pattern:
        raise UsageError(f"demo rows need a key_pattern that is a prefix and a *, not {hashes.pattern!r}")
    with hashes.server.connect() as connection:
        for names in filter(None, connection.scan(hashes.pattern.encode())):
            if not overwrite:
                raise _refusal(f"keys match {hashes.pattern!r}")
            connection.run("UNLINK", *names)
        for first in range(1, rows + 1, redis.BATCH):
            connection.run_all(
                ("HSET", f"{prefix}{n}", *chain(*_fields(hashes, n, keys).items()))
                for n in range(first, min(rows + 1, first + redis.BATCH))
            )


def _fields(hashes: Hashes, number: int, keys: int) -> dict[str, object]:
    return {
        "id": number,
        hashes.key_field: f"key_{number % keys:05}",
        hashes.value_field: (number * _SCRAMBLE >> 7) % 1000,
    }
