"""Writing a result as one hash for each key. Redis has no way to publish many keys in one step.

So there are several passes over the new and the old names, and each ends on every rank before the next begins:
check the names, write the hashes, see that they are all still there, and delete the stale ones.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, compress, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from mapducer.base import tally
from mapducer.base.errors import MapducerError, UsageError, brief
from mapducer.io.databases.interfaces import RowSink, layout
from mapducer.io.databases.redis.connection import BATCH, NULL, RedisServer, fixed_start, under
from mapducer.io.databases.redis.names import scanned
from mapducer.io.databases.redis.source import Hashes
from mapducer.plan.code import Live
from mapducer.plan.interfaces import Form, Task
from mapducer.plan.nodes import Node, Reduce, Shuffle, Steps
from mapducer.plan.steps import Step

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs
    from mapducer.storage.spool import Pile

_HASH_OVERHEAD = 150  # bytes that a server spends on a small hash besides its text, at most


class Keyspace(NamedTuple):
    server: RedisServer
    prefix: str
    fields: Sequence[str]
    replace: bool


class _Change(NamedTuple):
    names: list[bytes]
    fields: list[list[bytes]]
    stale: list[bytes]


class RedisSink(RowSink):
    def __init__(self, keyspace: Keyspace, source: object) -> None:
        self.name = f"the Redis keys under {keyspace.prefix!r}"
        self._keyspace, self._source = keyspace, source
        self._room: int | None = None  # the bytes that can be added before the server evicts the source's keys
        self._passes = ["write", "verify"]

    def input(self, results: Node, ranks: int) -> Node:
        server, prefix, _, replace = self._keyspace
        hashes = Steps(results, [Step("hashes", self._hashes, Form.PAIRS, Form.PAIRS, spans_partitions=True)], Live)
        sides = [Shuffle("hashes", hashes, layout(ranks), phase="transform", once=True)]
        sides += [scanned(server, under(prefix), BATCH, ranks, "sink")] if replace else []
        return Reduce("changes", sides, Live(self._matched), Form.PAIRS)

    def prepare(self) -> None:
        server, facts = self._keyspace.server.inspected()
        source, prefix = self._source, self._keyspace.prefix
        if facts.get("slave_read_only") == "1":
            raise UsageError(f"{server} is a read-only replica; write to its primary")
        if not isinstance(source, Hashes):
            return
        # A primary and all its replicas have one replication id.
        theirs = source.server.inspected()[1]
        known = "run_id" in facts and "run_id" in theirs
        if known and all(facts.get(name, 0) != theirs.get(name) for name in ("run_id", "master_replid")):
            return
        start = fixed_start(source.pattern)
        if source.server.db == server.db and (start.startswith(prefix) or prefix.startswith(start)):
            doubt = "" if known else ". If the servers are unrelated, give both users +info, which shows that"
            raise UsageError(
                f"key_prefix {prefix!r} overlaps the source's key_pattern {source.pattern!r}, on the same server or "
                f"its primary, so the flow would change its own input. Choose another prefix or db{doubt}"
            )
        if known and int(facts.get("maxmemory", 0)) and facts.get("maxmemory_policy") != "noeviction":
            self._room = int(facts["maxmemory"]) - int(facts["used_memory"])

    def _hashes(self, results: Iterator["Pairs"], _: Task) -> Iterator["Pairs"]:
        from mapducer.io.databases.fields import byte_columns
        from mapducer.storage.columns import compute, encode, tuples
        from mapducer.storage.pairs import Pairs

        prefix, nothing = encode([self._keyspace.prefix.encode(), b""])
        for run in (run for pairs in results if len(pairs) for run in pairs.runs()):
            keys, *fields = byte_columns(run, len(self._keyspace.fields), NULL)
            yield Pairs(compute("binary_join_element_wise", prefix, keys, nothing), tuples(fields))

    def _matched(self, piles: Sequence["Pile"], task: Task, consume: bool) -> Iterator["Pairs"]:
        """Each name with its fields, which are None if it is stale."""
        from mapducer.shuffle.group import groups
        from mapducer.storage.columns import decode, encode, tuples
        from mapducer.storage.pairs import Pairs

        blank = (None,) * len(self._keyspace.fields)
        for names, sides in groups(task.space, piles, counted=False, consume=consume):
            rows = list(sides[0])
            if max(sizes := list(map(len, rows))) > 1:
                name = decode(names)[sizes.index(max(sizes))]
                raise UsageError(f"two of the result's keys would both be written as {brief(name)}; keep them apart")
            fields = zip(*[found[0] if found else blank for found in rows])
            yield Pairs(names, tuples(list(map(encode, fields))))

    def _changes(self, items: Iterator["Pairs"], task: Task) -> Iterator[_Change]:
        from mapducer.storage.columns import decode

        for run in (run for pairs in items if len(pairs) for run in pairs.runs()):
            names, fields = decode(run.keys), list(map(decode, run.values.flatten()))
            stale = []
            if None in fields[0]:
                live = [value is not None for value in fields[0]]
                stale = [name for name, is_live in zip(names, live) if not is_live]
                names, *fields = (list(compress(column, live)) for column in (names, *fields))
            yield _Change(names, fields, stale)
            task.space.tick()

    def survey(self, items: Iterator["Pairs"], task: Task) -> Counter[str]:
        found: Counter[str] = Counter()
        with self._keyspace.server.connect() as connection:
            for names, fields, stale in self._changes(items, task):
                found["stale"] += len(stale)
                if names and (self._room is not None or not self._keyspace.replace):
                    kinds = connection.run_all(zip(repeat("TYPE"), names))
                    for name, kind in zip(names, kinds) if not self._keyspace.replace else ():
                        if kind not in (b"hash", b"none"):
                            raise UsageError(
                                f"the key {brief(name)} is a {kind.decode()}, not a hash. Remove it, or set replace"
                            )
                    # Allocators round sizes up by as much as a quarter.
                    text = sum(map(len, chain(names, *fields))) + len(names) * len("".join(self._keyspace.fields))
                    found["bytes"] += text * 5 // 4 + kinds.count(b"none") * _HASH_OVERHEAD
        return found

    def settle(self, surveys: list[Counter[str]]) -> None:
        found = sum(surveys, Counter[str]())
        self._passes += ["delete"] * bool(found["stale"])
        if self._room is not None and found["bytes"] > max(0, self._room):
            raise UsageError(
                f"{self._keyspace.server} could evict the source's keys to make room for the result, which needs about "
                f"{found['bytes']:,} bytes. Raise its maxmemory, or write to another server"
            )

    def write(self, items: Iterator["Pairs"], task: Task) -> int:
        """Does the pass in hand. Gives the number of hashes that were found missing."""
        missing, doing = 0, self._passes[0]
        with self._keyspace.server.connect() as connection:
            for names, fields, stale in self._changes(items, task):
                if doing == "write" and names:
                    connection.run_all(self._writes(names, fields))
                    tally.current().stats["records_out"] += len(names)
                elif doing == "verify" and names:
                    missing += len(names) - connection.run("EXISTS", *names)
                elif doing == "delete" and stale:
                    connection.run("UNLINK", *stale)
        return missing

    def _writes(self, names: list[bytes], fields: list[list[bytes]]) -> list[tuple[Any, ...]]:
        named = chain.from_iterable(zip(map(repeat, self._keyspace.fields), fields))
        writes: list[tuple[Any, ...]] = list(zip(repeat("HSET"), names, *named))
        # In one transaction, so that no reader finds a key missing.
        return [("MULTI",), ("UNLINK", *names), *writes, ("EXEC",)] if self._keyspace.replace else writes

    def next_pass(self, receipts: list[int]) -> bool:
        if missing := sum(receipts):
            raise MapducerError(
                f"{self._keyspace.server} has already lost {missing:,} of the result's keys, as when it evicts keys to "
                "stay within its maxmemory. Raise that, and run the flow again"
            )
        self._passes = self._passes[1:]
        return bool(self._passes)

    def commit(self, receipts: list[int]) -> None:
        """The ranks have already done it."""
