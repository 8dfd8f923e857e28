"""A connection to MySQL or MariaDB, whose failures are one clear line."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from mapducer.base.errors import MapducerError, UsageError
from mapducer.io.databases import tls
from mapducer.io.databases.drivers import driver
from mapducer.io.databases.tls import Tls

_PREFERRED = Tls("preferred")
_YEAR = 365 * 24 * 3600
# A server's guards for people at a prompt would cut results short, or end a long read or publish.
# By default a metadata lock is awaited for a day, and a slow reader is dropped after a minute.
_SESSION = (
    f"SET sql_select_limit = {2**64 - 1}, sql_safe_updates = 0, sql_big_selects = 1, completion_type = 0, "
    f"lock_wait_timeout = 60, net_write_timeout = {_YEAR}, wait_timeout = {_YEAR} /*!50708 , max_execution_time = 0 */ "
    "/*M!100300 , max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0, "
    "idle_write_transaction_timeout = 0 */"
)
_HINTS = {
    1045: "check user and password",
    1049: "create it, or check database",
    2003: "check host and port, and that the server is running",
}


class MySqlError(MapducerError):
    code = 0


class Expression(NamedTuple):
    """SQL of our own making, to insert in place of a value."""

    sql: str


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
    tls: Tls = _PREFERRED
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
                ssl_disabled=server.tls.mode == "false",
                ssl=tls.context(server.tls),
                defer_connect=True,
            )
            self._link._ssl_required = server.tls.mode not in ("preferred", "false")
            self._link.encoders[Expression] = lambda expression, _=None: expression.sql
            self._link.connect()
        self._link._read_timeout = server.read_timeout
        self.run(_SESSION)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (self._pymysql.Error, OSError) as error:
            code = error.args[0] if error.args else 0
            reason = " ".join(str(error.args[-1] or "the connection was lost").split()) if error.args else error
            advice = tls.advice(reason) or (f"; {_HINTS[code]}" if code in _HINTS else "")
            failure = MySqlError(f"{self.server}: {reason}{advice}")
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

    def stream(self, query: str, raw: bool = False) -> Iterator[tuple[Any, ...]]:
        """The rows as they come, as bytes if `raw`. If some are left, the connection is good only for closing."""
        with self._explained():
            cursor = self._link.cursor(self._pymysql.cursors.SSCursor)
            cursor.execute(query)
            if raw:
                cursor._result.converters = [(None, None)] * len(cursor.description)
            try:
                yield from iter(cursor.read_next, None)
            finally:
                cursor._result.unbuffered_active = False  # or the driver would read them all to close it

    def reply_types(self, query: str) -> list[tuple[int, int]]:
        """The protocol's numbers for each column's type and character set."""
        with self._explained(), self._link.cursor() as cursor:
            cursor.execute(query)
            return [(field.type_code, field.charsetnr) for field in cursor._result.fields]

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

    @cached_property
    def is_mariadb(self) -> bool:
        return "MariaDB" in self.one("SELECT VERSION()")

    def exact_collation(self) -> str:
        """One that keeps `a`, `A` and `a ` apart."""
        return "utf8mb4_nopad_bin" if self.is_mariadb else "utf8mb4_0900_bin"
