"""A connection to MySQL or MariaDB, whose failures are one clear line."""

import re
import secrets
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from mapducer.base.errors import MapducerError, UsageError
from mapducer.io.databases.drivers import driver

Kind = Literal["int", "decimal", "float", "text", "binary", "other"]

_KINDS: dict[Kind, str] = {
    "int": r"(tiny|small|medium|big)?int|year|bit",
    "decimal": r"decimal",
    "float": r"float|double",
    "text": r"(var)?char|\w*text|enum|set",
    "binary": r"(var)?binary|\w*blob",
}
_HINTS = {
    1045: "check user and password",
    1049: "create it, or check database",
    2003: "check host and port, and that the server is running",
}


class MySqlError(MapducerError):
    code = 0


class TableColumn(NamedTuple):
    name: str
    declared: str  # such as "int(11) unsigned"
    kind: Kind
    scale: int
    nullable: bool
    collation: str | None


def quote(identifier: str) -> str:
    return f"`{identifier.replace('`', '``')}`"


@dataclass(frozen=True)
class MySqlServer:
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str
    charset: str = "utf8mb4"
    tls: str = "preferred"
    timeout: float = 10
    read_timeout: float | None = None
    write_timeout: float | None = None

    def __str__(self) -> str:
        return f"MySQL at {self.host}:{self.port}"

    @contextmanager
    def connect(self) -> Iterator["Connection"]:
        connection = Connection(self)
        try:
            yield connection
        finally:
            connection.close()


class Connection:
    def __init__(self, server: MySqlServer) -> None:
        self.server = server
        self._pymysql = driver("pymysql", "mysql")
        with self._explained():
            self._link = self._pymysql.connect(
                host=server.host,
                port=server.port,
                user=server.user,
                password=server.password.encode(),
                database=server.database,
                charset=server.charset,
                connect_timeout=server.timeout,
                read_timeout=server.timeout,  # so that a port that never greets us times out too
                write_timeout=server.write_timeout,
                autocommit=True,
                binary_prefix=True,
                **_tls_options(server.tls),
            )
        self._link._read_timeout = server.read_timeout
        if server.tls in ("true", "skip-verify") and not self.rows("SHOW STATUS LIKE 'Ssl_cipher'")[0][1]:
            self.close()
            raise UsageError(f"{server} does not offer TLS, but params.tls asks for it")
        # By default a metadata lock is awaited for a day, and a slow reader is dropped after a minute.
        self.run("SET SESSION lock_wait_timeout = 60, net_write_timeout = 3600, wait_timeout = 2000000")
        # A server's guards for people at a prompt would cut results short, or refuse a publish.
        self.run(f"SET SESSION sql_select_limit = {2**64 - 1}, sql_safe_updates = 0")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (self._pymysql.Error, OSError) as error:
            code = error.args[0] if error.args else 0
            reason = " ".join(str(error.args[-1] or "the connection was lost").split()) if error.args else error
            failure = MySqlError(f"{self.server}: {reason}" + (f"; {_HINTS[code]}" if code in _HINTS else ""))
            failure.code = code
            raise failure from None
        except UnicodeEncodeError as error:
            raise UsageError(
                f"{error.object[error.start]!r} cannot be sent to {self.server} in {self.server.charset}; "
                'set params.charset to "utf8mb4"'
            ) from None

    def run(self, statement: str, values: Sequence[Any] | None = None) -> int:
        """Gives the number of rows changed. Without `values`, a % in the statement is just a %."""
        with self._explained(), self._link.cursor() as cursor:
            return int(cursor.execute(statement, values))

    def rows(self, query: str, values: Sequence[Any] | None = None) -> Sequence[tuple[Any, ...]]:
        with self._explained(), self._link.cursor() as cursor:
            cursor.execute(query, values)
            return cursor.fetchall()  # type: ignore[no-any-return]

    def one(self, query: str, values: Sequence[Any] | None = None) -> Any:
        return self.rows(query, values)[0][0]

    def stream(self, query: str, count: int) -> Iterator[Sequence[tuple[Any, ...]]]:
        """The rows, `count` at a time. If they are not all read, the connection is good only for closing."""
        with self._explained():
            cursor = self._link.cursor(self._pymysql.cursors.SSCursor)
            cursor.execute(query)
            try:
                while rows := cursor.fetchmany(count):
                    yield rows
            finally:
                cursor._result.unbuffered_active = False  # or the driver would read them all to close it

    def insert(self, table: str, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        head = f"INSERT INTO {quote(table)} ({', '.join(map(quote, names))})".replace("%", "%%")
        with self._explained(), self._link.cursor() as cursor:
            cursor.executemany(f"{head} VALUES ({', '.join(['%s'] * len(names))})", rows)

    def close(self) -> None:
        with suppress(self._pymysql.Error):
            self._link.close()

    def has_table(self, table: str) -> bool:
        try:
            self.rows(f"SELECT 1 FROM {quote(table)} LIMIT 0")
        except MySqlError as error:
            if error.code == 1146:
                return False
            raise
        return True

    def columns(self, table: str, **wanted: str) -> list[TableColumn]:
        """The columns that the named settings ask for."""
        found = {row[0].lower(): row for row in self.rows(f"SHOW FULL COLUMNS FROM {quote(table)}")}
        described = []
        for setting, name in wanted.items():
            if name.lower() not in found:
                raise UsageError(f"the table {table!r} has no column {name!r}; set {setting} to one of {list(found)}")
            _, declared, collation, nullable, *_ = found[name.lower()]
            declared = declared.decode() if isinstance(declared, bytes) else declared
            kind = next((kind for kind, pattern in _KINDS.items() if re.match(rf"({pattern})\b", declared)), None)
            scale = re.match(r"decimal\(\d+,(\d+)", declared)
            described.append(
                TableColumn(
                    name, declared, kind or "other", int(scale[1]) if scale else 0, nullable == "YES", collation
                )
            )
        return described

    def tables_behind(self, table: str) -> set[tuple[str, str]]:
        """The table with its database and, if it is a view, every pair of names that it or its own views hold."""
        waiting, found = {(self.server.database, table)}, set()
        while waiting:
            found.add(place := waiting.pop())
            query = "SELECT VIEW_DEFINITION FROM information_schema.VIEWS WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
            for (definition,) in self.rows(query, place):
                named = re.findall(r"`((?:[^`]|``)+)`\.`((?:[^`]|``)+)`", definition or "")
                waiting |= {(database.replace("``", "`"), name.replace("``", "`")) for database, name in named} - found
        return found

    def exact_collation(self) -> str:
        """One that keeps `a`, `A` and `a ` apart."""
        return "utf8mb4_nopad_bin" if "MariaDB" in self.one("SELECT VERSION()") else "utf8mb4_0900_bin"

    def shares_server_with(self, other: "Connection") -> bool:
        """Named locks are the server's own, whatever names or proxies lead to it."""
        token = secrets.token_hex(16)
        self.one("SELECT GET_LOCK(%s, 0)", [token])
        return not other.one("SELECT IS_FREE_LOCK(%s)", [token])


def _tls_options(tls: str) -> dict[str, Any]:
    if tls == "preferred":
        return {}
    if tls == "false":
        return {"ssl_disabled": True}
    context = ssl.create_default_context()
    if tls == "skip-verify":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return {"ssl": context}
