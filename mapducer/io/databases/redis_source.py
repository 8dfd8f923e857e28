"""Reading hashes. One rank scans for names; a shuffle drops the repeats and shares the rest out."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa

from mapducer.base import tally
from mapducer.base.errors import UsageError
from mapducer.base.units import MIB
from mapducer.io.databases import redis, values
from mapducer.io.databases.interfaces import RowSource
from mapducer.io.databases.redis import RedisServer
from mapducer.io.databases.values import Wanted
from mapducer.runtime.schedule import Task
from mapducer.runtime.shuffle import Router, Shuffle
from mapducer.runtime.worker import Worker
from mapducer.shuffle.aggregate import Distinct
from mapducer.storage import columns
from mapducer.storage.columns import BINARY, Column
from mapducer.storage.pairs import Pairs

DEFAULT_KEY_FIELD, DEFAULT_VALUE_FIELD = "biz_key", "metric"


class Hashes(NamedTuple):
    server: RedisServer
    pattern: str
    key_field: str
    value_field: str
    scan_count: int


def names_router(worker: Worker) -> Router:
    return Router.for_grouping(worker.world.size, 8 * MIB)


def scanned(worker: Worker, phase: str, server: RedisServer, pattern: bytes, count: int) -> Shuffle:
    """Collective. The names that match, as the keys of a shuffle."""

    def scan(_: Task) -> Iterable[Pairs]:
        with server.connect() as connection:
            for names in connection.scan(pattern, count):
                yield Pairs(pa.array(names, BINARY))
                worker.tick()

    shuffle = Shuffle(worker, names_router(worker))
    shuffle.fill(phase, [Task(0, rank=0)], scan)
    return shuffle


class RedisSource(RowSource):
    def __init__(self, hashes: Hashes, wanted: Wanted) -> None:
        self._hashes, self._wanted = hashes, wanted
        self._seen = {"hash": False, "key_field": False, "val_field": False}
        with hashes.server.connect() as connection:
            connection.identity()

    def tasks(self, worker: Worker) -> list[Task]:
        hashes = self._hashes
        return scanned(worker, "source", hashes.server, hashes.pattern.encode(), hashes.scan_count).bucket_tasks()

    def read(self, worker: Worker, task: Task) -> Iterator[Pairs]:
        with self._hashes.server.connect() as connection:
            for distinct in Distinct().merged(worker, task.work):
                for start in range(0, len(distinct), redis.BATCH):
                    names = columns.decode(distinct.keys[start : start + redis.BATCH])
                    names, rows, others = connection.hashes(names, [self._hashes.key_field, self._hashes.value_field])
                    tally.current().stats["records_skipped"] += others
                    if names:
                        yield self._parse(names, *(pa.array(map(itemgetter(at), rows), BINARY) for at in (0, 1)))
                    worker.tick()
        task.work.free()

    def _parse(self, names: list[bytes], keys: Column, raw: Column) -> Pairs:
        self._seen["hash"] = True
        self._seen["key_field"] |= keys.null_count < len(keys)
        self._seen["val_field"] |= raw.null_count < len(raw)
        keys = values.as_text(columns.compute("coalesce", keys, pa.array(names, BINARY)) if keys.null_count else keys)
        if self._wanted is Wanted.NOTHING:
            return Pairs(keys)
        raw = columns.compute(
            "if_else", columns.compute("equal", raw, pa.scalar(redis.NULL)), pa.scalar(None, BINARY), raw
        )
        return Pairs(keys, values.as_text(raw) if self._wanted is Wanted.ANYTHING else values.as_numbers(raw))

    def finish(self, worker: Worker) -> None:
        seen = {name: worker.world.any(here) for name, here in self._seen.items()}
        fields = [
            ("key_field", self._hashes.key_field, DEFAULT_KEY_FIELD),
            ("val_field", self._hashes.value_field, DEFAULT_VALUE_FIELD),
        ]
        for setting, name, default in fields:
            if seen["hash"] and not seen[setting] and name != default:
                raise UsageError(
                    f"no hash that matches {self._hashes.pattern!r} has the field {name!r}; check {setting}"
                )
