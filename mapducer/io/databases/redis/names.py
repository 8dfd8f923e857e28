"""The names that match a pattern. One rank scans for them, and a shuffle shares them out."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mapducer.io.databases.interfaces import Shard, layout
from mapducer.io.databases.redis.connection import RedisServer
from mapducer.plan.interfaces import Form, Reader, Task
from mapducer.plan.nodes import Read, Shuffle

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs


class _Scan(Reader):
    form = Form.PAIRS

    def __init__(self, server: RedisServer, pattern: bytes, count: int) -> None:
        self._server, self._pattern, self._count = server, pattern, count

    def read(self, split: Shard, task: Task) -> Iterator["Pairs"]:
        from mapducer.storage import columns
        from mapducer.storage.pairs import Pairs

        with self._server.connect() as connection:
            for names in connection.scan(self._pattern, self._count):
                if names:
                    yield Pairs(columns.encode(names, bytes))
                task.space.tick()


def scanned(server: RedisServer, pattern: bytes, count: int, ranks: int, phase: str) -> Shuffle:
    """The names, as keys. One may come more than once."""
    names = Read("scan", [Shard()], _Scan(server, pattern, count))
    return Shuffle("names", names, layout(ranks), phase=phase, once=True)
