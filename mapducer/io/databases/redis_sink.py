"""Writing a result as one hash for each key. Redis has no way to publish many keys in one step."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import pyarrow as pa

from mapducer.base import tally
from mapducer.base.errors import UsageError, brief
from mapducer.io.databases import redis, values
from mapducer.io.databases.interfaces import RowSink
from mapducer.io.databases.redis import Connection, RedisServer
from mapducer.io.databases.redis_source import Hashes, names_router, scanned
from mapducer.runtime.schedule import Task
from mapducer.runtime.shuffle import Shuffle
from mapducer.runtime.worker import Worker
from mapducer.shuffle.group import groups
from mapducer.storage import columns
from mapducer.storage.columns import BINARY
from mapducer.storage.pairs import Pairs
from mapducer.storage.spool import Pile


class Keyspace(NamedTuple):
    server: RedisServer
    prefix: str
    fields: Sequence[str]
    replace: bool


class _Change(NamedTuple):
    names: list[bytes]
    rows: list[tuple[bytes, ...]]
    stale: list[bytes]


class RedisSink(RowSink):
    def __init__(self, keyspace: Keyspace, source: object) -> None:
        self.name = f"the Redis keys under {keyspace.prefix!r}"
        self._keyspace, self._source = keyspace, source

    def prepare(self) -> None:
        source, prefix = self._source, self._keyspace.prefix
        with self._keyspace.server.connect() as connection:
            identity = connection.identity()
        if isinstance(source, Hashes):
            start = redis.fixed_start(source.pattern)
            with source.server.connect() as other:
                if (start.startswith(prefix) or prefix.startswith(start)) and other.identity() == identity:
                    raise UsageError(
                        f"key_prefix {prefix!r} overlaps the source's key_pattern {source.pattern!r}, so the flow "
                        "would change its own input. Choose another prefix or db"
                    )

    def load(self, worker: Worker, results: Pile, example: Pairs) -> None:
        keyspace = self._keyspace
        new = Shuffle(worker, names_router(worker))
        new.fill("sink", [Task(rank, rank=rank) for rank in range(worker.world.size)], lambda _: self._hashes(results))
        results.free()
        old = (
            scanned(worker, "sink", keyspace.server, redis.under(keyspace.prefix), redis.BATCH)
            if keyspace.replace
            else None
        )

        def step(action: Callable[[Connection, _Change], None]) -> None:
            def run(task: Task) -> None:
                with keyspace.server.connect() as connection:
                    for change in _changes(worker, task.work, old.pile(task.number) if old else Pile(worker.spool)):
                        action(connection, change)

            worker.run_tasks("sink", new.bucket_tasks(), run)

        # Each step ends on every rank before the next begins on any.
        step(self._check)
        step(self._write)
        if old:
            step(self._delete)

    def _hashes(self, results: Pile) -> Iterator[Pairs]:
        prefix = self._keyspace.prefix.encode()
        for run in (run for pairs in results for run in pairs.runs()):
            keys, *fields = (
                [redis.NULL if value is None else values.as_bytes(value) for value in column]
                for column in values.plain_columns(run, len(self._keyspace.fields))
            )
            yield Pairs(
                pa.array([prefix + key for key in keys], BINARY), columns.tuples(list(map(columns.encode, fields)))
            )

    def _check(self, connection: Connection, change: _Change) -> None:
        if not self._keyspace.replace:
            for name, kind in zip(change.names, connection.run_all(zip(repeat("TYPE"), change.names))):
                if kind not in (b"hash", b"none"):
                    raise UsageError(
                        f"the key {brief(name)} is a {kind.decode()}, not a hash. Remove it, or set replace"
                    )

    def _write(self, connection: Connection, change: _Change) -> None:
        fields = chain.from_iterable(zip(map(repeat, self._keyspace.fields), zip(*change.rows)))
        writes: list[tuple[Any, ...]] = list(zip(repeat("HSET"), change.names, *fields))
        if writes and self._keyspace.replace:  # in one transaction, so that no reader finds a key missing
            writes = [("MULTI",), ("UNLINK", *change.names), *writes, ("EXEC",)]
        connection.run_all(writes)
        tally.current().stats["records_out"] += len(change.names)

    def _delete(self, connection: Connection, change: _Change) -> None:
        if change.stale:
            connection.run("UNLINK", *change.stale)

    def publish(self) -> None:
        """The ranks have already done it."""

    def discard(self) -> None:
        """Nothing is staged."""


def _changes(worker: Worker, new: Pile, old: Pile) -> Iterator[_Change]:
    for keys, (rows, _) in groups(worker, [new, old], counted=False):
        change = _Change([], [], [])
        for name, found in zip(columns.decode(keys), rows):
            if len(found) > 1:
                raise UsageError(f"two of the result's keys would both be written as {brief(name)}; keep them apart")
            (change.names if found else change.stale).append(name)
            change.rows.extend(found)
        yield change
