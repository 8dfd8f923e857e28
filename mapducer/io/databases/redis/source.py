"""Reading each hash that matches a pattern as a row."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from mapducer.base import tally
from mapducer.base.errors import UsageError
from mapducer.base.units import MIB
from mapducer.io.databases.interfaces import RowSource, Wanted
from mapducer.io.databases.redis.connection import BATCH, NULL, Connection, RedisServer
from mapducer.io.databases.redis.names import scanned
from mapducer.plan.code import Live
from mapducer.plan.interfaces import Form, Task
from mapducer.plan.nodes import Node, Reduce

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs
    from mapducer.storage.spool import Pile

DEFAULT_KEY_FIELD, DEFAULT_VALUE_FIELD = "biz_key", "metric"
_FIRST_BATCH, _BATCH_BYTES = 16, 2 * MIB


class Hashes(NamedTuple):
    server: RedisServer
    pattern: str
    key_field: str
    value_field: str
    scan_count: int


class RedisSource(RowSource):
    def __init__(self, hashes: Hashes, wanted: Wanted) -> None:
        server, facts = hashes.server.inspected()
        self._hashes, self._wanted = hashes._replace(server=server), wanted
        if facts.get("role") in ("slave", "replica") and facts.get("master_link_status") != "up":
            state = "is down" if "master_link_status" in facts else "cannot be checked without +info"
            raise UsageError(
                f"{server} is a replica whose link to its primary {state}, so it may lack data. "
                "Mend that, or read from the primary"
            )
        with server.connect() as connection:
            self._require(connection, "key_field", hashes.key_field, DEFAULT_KEY_FIELD)
            self._require(connection, "val_field", hashes.value_field, DEFAULT_VALUE_FIELD)

    def _require(self, connection: Connection, setting: str, field: str, default: str) -> None:
        """A field that no hash has is a slip. If any has it, the first page usually shows that."""
        pattern, found = self._hashes.pattern, set()
        for names in connection.scan(pattern.encode(), self._hashes.scan_count) if field != default else ():
            found |= {
                reply for reply in connection.attempt(("HEXISTS", name, field) for name in names) if reply in (0, 1)
            }
            if 1 in found:
                return
        if found:
            raise UsageError(f"no hash that matches {pattern!r} has the field {field!r}; check {setting}")

    def rows(self, ranks: int) -> Node:
        hashes = self._hashes
        names = scanned(hashes.server, hashes.pattern.encode(), hashes.scan_count, ranks, "source")
        return Reduce("hashes", [names], Live(self._fetch), Form.PAIRS)

    def _fetch(self, piles: Sequence["Pile"], task: Task, _: bool) -> Iterator["Pairs"]:
        from mapducer.shuffle.aggregate import First
        from mapducer.storage import columns

        fields = [self._hashes.key_field] + [self._hashes.value_field] * (self._wanted is not Wanted.NOTHING)
        count, stats = _FIRST_BATCH, tally.current().stats
        with self._hashes.server.connect() as connection:
            for distinct in First().merged(task.space, piles[0]):
                keys = distinct.keys
                while len(keys):
                    names, rows, others = connection.hashes(columns.decode(keys[:count]), fields)
                    keys = keys[count:]
                    stats.update(records_in=len(names), records_skipped=others)
                    if names:
                        pairs = self._parse(names, rows)
                        count = max(1, min(BATCH, 8 * count, len(names) * _BATCH_BYTES // pairs.nbytes))
                        yield pairs
                    task.space.tick()

    def _parse(self, names: list[bytes], rows: list[list[bytes | None]]) -> "Pairs":
        from mapducer.io.databases.fields import as_numbers, as_text
        from mapducer.storage.columns import BINARY, encode
        from mapducer.storage.pairs import Pairs

        keys = list(map(itemgetter(0), rows))
        if None in keys:
            keys = [name if key is None else key for name, key in zip(names, keys)]
        if self._wanted is Wanted.NOTHING:
            return Pairs(as_text(encode(keys, bytes)))
        raw = encode([None if value == NULL else value for _, value in rows]).cast(BINARY)
        return Pairs(as_text(encode(keys, bytes)), (as_text if self._wanted is Wanted.ANYTHING else as_numbers)(raw))
