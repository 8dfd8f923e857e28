"""A connection to Redis that sends commands in batches, and whose failures are one clear line."""

import re
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import repeat
from operator import countOf
from typing import Any

from mapducer.base.errors import MapducerError, UsageError
from mapducer.io.databases import tls
from mapducer.io.databases.drivers import driver
from mapducer.io.databases.tls import Tls

NULL = b"\\N"  # Redis has no NULL; this is how MySQL's dumps write it
BATCH = 2000

_PLAIN = Tls("false")
_CONNECT_SECONDS = 10
_REPLY_SECONDS = 120
_IDLE_SECONDS = 0.5  # a server may drop a client that has been idle for one
_RECEIVE_SIZE = 1 << 18


@dataclass(frozen=True)
class RedisServer:
    host: str
    port: int
    password: str = field(repr=False)
    db: int
    username: str = ""
    tls: Tls = _PLAIN
    run_id: str = ""  # of the process that the flow began with, if known

    def __str__(self) -> str:
        return f"Redis at {self.host}:{self.port}"

    @contextmanager
    def connect(self) -> Iterator["Connection"]:
        connection = Connection(self)
        try:
            yield connection
        finally:
            connection.close()

    def inspected(self) -> tuple["RedisServer", dict[str, str]]:
        """The server, tied to the process that answers now, and its INFO. Refuses one that no flow can use."""
        with self.connect() as connection:
            facts = connection.info()
        if "cluster" in (facts.get("redis_mode"), facts.get("server_mode")):
            raise UsageError(f"{self} is one node of a cluster, which flows do not support")
        return replace(self, run_id=facts.get("run_id", "")), facts


class Connection:
    """hiredis speaks the protocol. A general client would spend more on each command than the server does."""

    def __init__(self, server: RedisServer) -> None:
        self._hiredis = driver("hiredis", "redis")
        self._server = server
        self._link: socket.socket | None = None
        self._used = 0.0

    def _open(self) -> None:
        server = self._server
        self.close()
        try:
            self._link = socket.create_connection((server.host, server.port), _CONNECT_SECONDS)
            self._link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if server.tls.mode != "false":
                self._link = tls.context(server.tls).wrap_socket(self._link, server_hostname=server.host)
        except OSError as error:
            advice = tls.advice(error) or "; check host, port and tls, and that the server is running"
            raise MapducerError(f"{server}: {error}{advice}") from None
        self._reader = self._hiredis.Reader()
        login = ("AUTH", *filter(None, [server.username]), server.password)
        greeting = [login] * bool(server.password or server.username) + [("SELECT", server.db)] * bool(server.db)
        *replies, info = self._exchange(list(map(self._hiredis.pack_command, [*greeting, ("INFO", "server")])))
        for reply in replies + [info] * str(info).startswith("NOAUTH"):
            if isinstance(reply, Exception):
                # Some servers quote a command that they do not know, arguments and all.
                reason = str(reply).partition(", with args")[0]
                raise UsageError(f"{server}: {reason}; check username, password and db")
        if server.run_id not in str(info):  # it may have lost its data, and a scan's cursor means nothing to it
            raise MapducerError(f"{server} was restarted or replaced meanwhile; run the flow again")
        self._link.settimeout(_REPLY_SECONDS)

    def close(self) -> None:
        if self._link:
            self._link.close()

    def attempt(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Each command's reply, or its error."""
        packed = list(map(self._hiredis.pack_command, commands))
        if not self._link or time.monotonic() - self._used > _IDLE_SECONDS:
            self._open()
        return self._exchange(packed)

    def _exchange(self, packed: list[bytes]) -> list[Any]:
        assert self._link
        self._used = time.monotonic()
        replies: list[Any] = []
        try:
            self._link.sendall(b"".join(packed))
            while len(replies) < len(packed):
                data = self._link.recv(_RECEIVE_SIZE)
                if not data:
                    raise ConnectionResetError("the server closed the connection")
                self._reader.feed(data)
                while (reply := self._reader.gets()) is not False:
                    replies.append(reply)
        except (OSError, self._hiredis.ProtocolError) as error:
            advice = "" if self._link.gettimeout() == _REPLY_SECONDS else "; check port, tls and cert_file"
            raise MapducerError(f"{self._server}: {error}{advice}") from None
        return replies

    def run_all(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        replies = self.attempt(commands)
        for reply in replies:
            self.check(reply)
        return replies

    def check(self, reply: object) -> None:
        if isinstance(reply, Exception):
            raise MapducerError(f"{self._server}: {reply}")

    def run(self, *command: Any) -> Any:
        return self.run_all([command])[0]

    def scan(self, pattern: bytes, count: int = BATCH) -> Iterator[list[bytes]]:
        """Pages of names. A page may be empty, and a name may come more than once."""
        cursor = None
        while cursor != b"0":
            cursor, names = self.run("SCAN", cursor or 0, "MATCH", pattern, "COUNT", count)
            yield names

    def hashes(
        self, names: Sequence[bytes], fields: Sequence[str]
    ) -> tuple[list[bytes], list[list[bytes | None]], int]:
        """The names that are hashes, their fields, and how many names were something else."""
        replies = self.attempt(zip(repeat(b"HMGET"), names, *map(repeat, map(str.encode, fields))))
        blank = [None] * len(fields)
        if countOf(map(type, replies), list) == len(replies) and blank not in replies:
            return list(names), replies, 0
        for reply in replies:
            if not str(reply).startswith("WRONGTYPE"):
                self.check(reply)
        # A key that has vanished since the scan looks like a hash without these fields.
        unsure = [name for name, reply in zip(names, replies) if reply == blank]
        gone = {name for name, found in zip(unsure, self.run_all(("EXISTS", name) for name in unsure)) if not found}
        kept = [at for at, reply in enumerate(replies) if type(reply) is list and names[at] not in gone]
        return [names[at] for at in kept], [replies[at] for at in kept], len(names) - len(kept) - len(gone)

    def info(self) -> dict[str, str]:
        """What INFO says. A user who may not ask gets only the mode and the role, from HELLO."""
        (reply,) = self.attempt([("INFO",)])
        if not isinstance(reply, Exception):
            return dict(re.findall(r"^(\w+):(.*)\r$", reply.decode(errors="replace"), re.MULTILINE))
        reply = self.run("HELLO", 2)
        facts = dict(zip(reply[::2], reply[1::2]))
        return {"redis_mode": facts[b"mode"].decode(), "role": facts[b"role"].decode()}


def under(prefix: str) -> bytes:
    """The pattern for all names that start with `prefix`."""
    return re.sub(r"[*?[\]\\]", r"\\\g<0>", prefix).encode() + b"*"


def fixed_start(pattern: str) -> str:
    """What every name that matches `pattern` starts with."""
    return re.sub(r"\\(.)", r"\1", re.findall(r"^(?:\\.|[^*?[\\])*", pattern, re.DOTALL)[0], flags=re.DOTALL)
