"""A connection to Redis that sends commands in batches, and whose failures are one clear line."""

import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import repeat
from operator import countOf
from typing import Any

from mapducer.base.errors import MapducerError, UsageError
from mapducer.io.databases.drivers import driver

NULL = b"\\N"  # Redis has no NULL; this is how MySQL's dumps write it
BATCH = 2000

_CONNECT_SECONDS = 10
_REPLY_SECONDS = 120
_RECEIVE_SIZE = 1 << 18


@dataclass(frozen=True)
class RedisServer:
    host: str
    port: int
    password: str = field(repr=False)
    db: int

    def __str__(self) -> str:
        return f"Redis at {self.host}:{self.port}"

    @contextmanager
    def connect(self) -> Iterator["Connection"]:
        try:
            link = socket.create_connection((self.host, self.port), _CONNECT_SECONDS)
        except OSError as error:
            raise MapducerError(f"{self}: {error}; check host and port, and that the server is running") from None
        with link:
            yield Connection(self, link)


class Connection:
    """hiredis speaks the protocol. A general client would spend more on each command than the server does."""

    def __init__(self, server: RedisServer, link: socket.socket) -> None:
        self._hiredis = driver("hiredis", "redis")
        self._server, self._link = server, link
        self._reader = self._hiredis.Reader()
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        greeting = [("AUTH", server.password)] * bool(server.password) + [("SELECT", server.db), ("PING",)]
        for reply in self.attempt(greeting):
            if isinstance(reply, Exception):
                # Some servers quote a command that they do not know, arguments and all.
                reason = str(reply).partition(", with args")[0]
                raise UsageError(f"{server}: {reason}; check password and db")
        link.settimeout(_REPLY_SECONDS)

    def attempt(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Each command's reply, or its error."""
        packed = list(map(self._hiredis.pack_command, commands))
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
            raise MapducerError(f"{self._server}: {error}") from None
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

    def identity(self) -> tuple[bytes, int]:
        """The same for two connections to one database, whatever names lead to it."""
        info = self.run("INFO", "server")
        if re.search(rb"_mode:cluster", info):
            raise UsageError(f"{self._server} is one node of a cluster, which flows do not support")
        return re.findall(rb"run_id:(\w+)", info)[0], self._server.db


def under(prefix: str) -> bytes:
    """The pattern for all names that start with `prefix`."""
    return re.sub(r"[*?[\]\\]", r"\\\g<0>", prefix).encode() + b"*"


def fixed_start(pattern: str) -> str:
    """What every name that matches `pattern` starts with."""
    return re.sub(r"\\(.)", r"\1", re.findall(r"^(?:\\.|[^*?[\\])*", pattern, re.DOTALL)[0], flags=re.DOTALL)
