"""Reading sources and sinks for `validate`, in the plainest way.

Only the connections are shared with a run. Columns are selected as they are, and typed by what the server says of
the reply, so that a fault in a run's packing or parsing is not repeated here.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

from mapducer.base.errors import MapducerError
from mapducer.io.databases.mysql.connection import Connection, quote
from mapducer.io.databases.mysql.publishing import Target
from mapducer.io.databases.mysql.source import Table
from mapducer.io.databases.redis.connection import NULL, RedisServer, under
from mapducer.io.databases.redis.sink import Keyspace
from mapducer.io.databases.redis.source import Hashes
from mapducer.io.databases.values import text_or_bytes

# The protocol's numbers for types.
_INTS, _DECIMALS, _FLOATS, _TIMESTAMP, _BIT = (1, 2, 3, 8, 9, 13), (0, 246), (4, 5), 7, 16
_BINARY = 63  # a character set
_STRINGS = range(247, 256)
_HASHES_AT_A_TIME = 200


def _rows(connection: Connection, names: Sequence[str], selection: str) -> Iterator[list[Any]]:
    """The first column is a key, and so an int, text or bytes."""
    connection.run("SET character_set_results = utf8mb4")
    names = list(map(quote, names))
    fields = connection.reply_types(f"SELECT {', '.join(names)} {selection} LIMIT 0")
    # A FLOAT would be sent with six digits.
    selected = [f"{name} + 0e0" if kind in _FLOATS else name for name, (kind, _) in zip(names, fields)]
    instants = [
        f"TIMESTAMPDIFF(SECOND, '1970-01-01', {name}), UNIX_TIMESTAMP({name}), "
        f"UNIX_TIMESTAMP(CAST({name} AS DATETIME(6)))"
        for name, (kind, _) in zip(names, fields)
        if kind == _TIMESTAMP
    ]
    for row in connection.stream(f"SELECT {', '.join(selected + instants)} {selection}", raw=True):
        extras = iter(row[len(names) :])
        yield [_typed(raw, *field, extras, is_key=not at) for at, (raw, field) in enumerate(zip(row, fields))]


def _typed(raw: bytes | None, kind: int, charset: int, extras: Iterator[Any], is_key: bool) -> Any:
    if kind == _TIMESTAMP:
        local, instant, usual = next(extras), next(extras), next(extras)
        if raw and usual and Decimal(instant.decode()) != Decimal(usual.decode()):
            minutes = (int(local) - int(float(instant))) // 60
            raw += b"%c%02d:%02d" % (b"+-"[minutes < 0], *divmod(abs(minutes), 60))
    if raw is None or (kind in _STRINGS and charset == _BINARY):
        return raw
    if kind in (*_INTS, _BIT):
        return int.from_bytes(raw, "big") if kind == _BIT else int(raw)
    if is_key or kind not in _DECIMALS + _FLOATS:
        return text_or_bytes(raw)
    return float(raw) if kind in _FLOATS else Decimal(raw.decode())


def table_rows(table: Table, with_values: bool) -> Iterator[tuple[Any, Any]]:
    keys = set()
    with table.server.connect() as connection:
        connection.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        connection.run("START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT")
        distinct = connection.one(f"SELECT COUNT(DISTINCT {quote(table.key_column)}) {table.selection()}")
        for row in _rows(connection, [table.key_column] + [table.value_column] * with_values, table.selection()):
            keys.add(row[0])
            yield row[0], row[-1]
    # A collation can only merge keys, so the server never rightly counts more than we do.
    if distinct > len(keys - {None}):
        raise MapducerError(f"validate failed: the server counts {distinct:,} keys, but some of them read alike")


def target_rows(target: Target) -> Iterator[tuple[Any, Sequence[Any]]]:
    with target.server.connect() as connection:
        if connection.has_table(target.name):
            for key, *found in _rows(connection, target.column_names, f"FROM {quote(target.name)}"):
                yield key, found


def _hashes(server: RedisServer, pattern: bytes, fields: Sequence[str]) -> Iterator[tuple[bytes, list[Any]]]:
    with server.connect() as connection:
        names = list(set(chain.from_iterable(connection.scan(pattern))))
        for start in range(0, len(names), _HASHES_AT_A_TIME):
            some = names[start : start + _HASHES_AT_A_TIME]
            for name, reply in zip(some, connection.attempt(("HGETALL", name) for name in some)):
                if reply and not str(reply).startswith("WRONGTYPE"):
                    connection.check(reply)
                    found = dict(zip(reply[::2], reply[1::2]))
                    yield name, [found.get(field.encode()) for field in fields]


def hash_rows(hashes: Hashes) -> Iterator[tuple[Any, Any]]:
    for name, (key, value) in _hashes(hashes.server, hashes.pattern.encode(), [hashes.key_field, hashes.value_field]):
        yield text_or_bytes(name if key is None else key), None if value == NULL else text_or_bytes(value)


def hash_results(keyspace: Keyspace) -> Iterator[tuple[Any, Sequence[Any]]]:
    for name, found in _hashes(keyspace.server, under(keyspace.prefix), keyspace.fields):
        yield name.removeprefix(keyspace.prefix.encode()), [None if value == NULL else value for value in found]
