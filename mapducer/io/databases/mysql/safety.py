"""Refusing a target whose rows cannot be changed without changing the source's."""

import re
import secrets
from collections.abc import Callable, Iterable

from mapducer.base.errors import UsageError
from mapducer.io.databases.mysql.connection import Connection, MySqlError, quote

Place = tuple[str, str]  # a database and a table

_NAME = r"`(?:[^`]|``)+`|[\w$]+"
_WRITE = re.compile(
    rf"\b(?:INSERT|REPLACE|UPDATE|DELETE)\s+(?:(?:LOW_PRIORITY|IGNORE|INTO|FROM)\s+)*(?:({_NAME})\.)?({_NAME})",
    re.IGNORECASE,
)


def protect_source(
    source: Connection, table: str, sink: Connection, target: str, names: list[str], deletes: bool
) -> None:
    """`target` exists. The flow is to write its columns `names`, and perhaps delete its rows."""
    fold = str.lower if sink.one("SELECT @@lower_case_table_names") else str
    hidden: list[str] = []
    read = _closure((source.server.database, table), lambda place: _behind(source, place, hidden))
    changed = _closure((sink.server.database, target), lambda place: _changed_with(sink, place, deletes))
    shared = _same_server(source, sink)
    for theirs, ours in ((theirs, ours) for theirs in read for ours in changed if fold(theirs[1]) == fold(ours[1])):
        if shared and fold(theirs[0]) == fold(ours[0]):
            cause = f"the table {ours[1]!r} is both the source and the target"
        elif not shared and _alike(source, theirs, sink, ours) and (doubt := _replication(source)):
            cause = f"the source's server {doubt}, and its table {theirs[1]!r} looks like a copy of the target"
        else:
            continue
        if ours != (sink.server.database, target):
            cause += f", which a foreign key or a trigger changes along with {target!r}"
        raise UsageError(f"{cause}; choose another targettable")
    # A table with nothing but the result's columns is taken to be an earlier run's.
    others = hidden and _column_names(sink, (sink.server.database, target)) - {name.lower() for name in names}
    if others and (shared or _replication(source)):
        raise UsageError(
            f"the view {hidden[0]!r} may read the target {target!r}. "
            "Grant the source's user SHOW VIEW, so that this can be ruled out"
        )


def _closure(start: Place, neighbours: Callable[[Place], Iterable[Place]]) -> set[Place]:
    waiting, found = {start}, set()
    while waiting:
        found.add(place := waiting.pop())
        waiting |= set(neighbours(place)) - found
    return found


def _unquoted(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name


def _behind(connection: Connection, place: Place, hidden: list[str]) -> Iterable[Place]:
    """Every pair of names in a view. One that we may not look into is added to `hidden`."""
    query = "SELECT VIEW_DEFINITION FROM information_schema.VIEWS WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
    for (definition,) in connection.rows(query, place):
        hidden += [place[1]] * (not definition)
        for database, name in re.findall(r"(`(?:[^`]|``)+`)\.(`(?:[^`]|``)+`)", definition or ""):
            yield _unquoted(database), _unquoted(name)


def _changed_with(connection: Connection, place: Place, deletes: bool) -> Iterable[Place]:
    """The tables that this one's foreign keys and triggers write to."""
    if deletes:
        yield from connection.rows(
            "SELECT CONSTRAINT_SCHEMA, TABLE_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE "
            "UNIQUE_CONSTRAINT_SCHEMA = %s AND REFERENCED_TABLE_NAME = %s AND DELETE_RULE IN ('CASCADE', 'SET NULL')",
            place,
        )
    for (statement,) in connection.rows(
        "SELECT ACTION_STATEMENT FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = %s "
        f"AND EVENT_OBJECT_TABLE = %s AND EVENT_MANIPULATION <> '{'UPDATE' if deletes else 'DELETE'}'",
        place,
    ):
        for database, name in _WRITE.findall(statement or ""):
            yield _unquoted(database) or place[0], _unquoted(name)


def _same_server(one: Connection, other: Connection) -> bool:
    """Named locks are the server's own, whatever names or proxies lead to it."""
    token = secrets.token_hex(16)
    one.one("SELECT GET_LOCK(%s, 0)", [token])
    return not other.one("SELECT IS_FREE_LOCK(%s)", [token])


def _column_names(connection: Connection, place: Place) -> set[str]:
    """None if the user may not see them. An invisible row number does not count."""
    try:
        rows = connection.rows(f"SHOW COLUMNS FROM {'.'.join(map(quote, place))}")
    except MySqlError:
        return set()
    return {row[0].lower() for row in rows if "INVISIBLE" not in row[-1]}


def _alike(source: Connection, theirs: Place, sink: Connection, ours: Place) -> bool:
    """A replica may rename a database, and have more or fewer columns."""
    one, other = _column_names(source, theirs), _column_names(sink, ours)
    return one <= other or other <= one


def _replication(connection: Connection) -> str:
    """Why this server may get its rows from another, or nothing. Its own primary may be a replica too."""
    groups = "SHOW VARIABLES WHERE Variable_name IN ('wsrep_on', 'group_replication_group_name')"
    if any(value not in ("", "OFF", None) for _, value in connection.rows(groups)):
        return "is one of a replication group"
    try:
        status = connection.rows("SHOW ALL SLAVES STATUS" if connection.is_mariadb else "SHOW REPLICA STATUS")
    except MySqlError:
        privilege = "REPLICA MONITOR" if connection.is_mariadb else "REPLICATION CLIENT"
        return f"may be a replica (ruling that out takes the {privilege} privilege)"
    return "is a replica" if status else ""
