"""Blocks waiting to be used: in memory up to a limit, and in LMDB past it."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from mapducer.storage import scratch
from mapducer.storage.pairs import Block, Pairs

if TYPE_CHECKING:
    from mapducer.storage.lmdb_store import LmdbStore

Tag = tuple[int, int]  # the task that made a block, and the block's place in that task's output

_ROW_OVERHEAD = 24  # the codes and indices that grouping or sorting makes for each row


class Spool:
    def __init__(self, limit: int, scratch_folder: str | None) -> None:
        self.bytes_spilled = 0
        self._limit = limit
        self._scratch_folder = scratch_folder
        self._ids = itertools.count()
        self._memory: dict[int, Any] = {}
        self._memory_size = 0
        self._disk: LmdbStore | None = None

    def put(self, block: Any) -> int:
        block_id = next(self._ids)
        if self._memory_size + len(block) <= self._limit:
            self._memory[block_id] = block
            self._memory_size += len(block)
        else:
            self._spill(block_id, block)
        return block_id

    def get(self, block_id: int) -> Any:
        if self._disk and block_id not in self._memory:
            return self._disk.get(block_id)
        return self._memory[block_id]

    def delete(self, block_id: int) -> None:
        if block_id in self._memory:
            self._memory_size -= len(self._memory.pop(block_id))
        elif self._disk:
            self._disk.delete(block_id)

    def shrink_to(self, size: int) -> None:
        """Move blocks to disk until no more than `size` bytes are in memory."""
        while self._memory and self._memory_size > size:
            block_id, block = self._memory.popitem()
            self._memory_size -= len(block)
            self._spill(block_id, block)

    def close(self) -> None:
        self._memory.clear()
        if self._disk:
            disk, self._disk = self._disk, None
            disk.close()

    def _spill(self, block_id: int, block: Any) -> None:
        if self._disk is None:
            from mapducer.storage.lmdb_store import LmdbStore

            self._disk = LmdbStore(scratch.choose(self._scratch_folder))
        self._disk.put(block_id, block)
        self.bytes_spilled += len(block)


class Entry(NamedTuple):
    tag: Tag
    block_id: int
    rows: int
    size: int
    schema: bytes


class Pile:
    """Blocks in a spool that are read back in the order of their tags, any number of times."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self.entries: list[Entry] = []

    @property
    def rows(self) -> int:
        return sum(entry.rows for entry in self.entries)

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)

    @property
    def weight(self) -> int:
        """The memory that it takes to hold and index these rows."""
        return self.size + self.rows * _ROW_OVERHEAD

    def add(self, block: Block, tag: Tag | None = None) -> None:
        block_id = self.spool.put(block.body)
        self.entries.append(Entry(tag or (0, len(self.entries)), block_id, block.rows, len(block.body), block.schema))

    def extend(self, batches: Iterable[Pairs]) -> None:
        for pairs in batches:
            self.add(pairs.to_block())

    def read(self, entry: Entry) -> Pairs:
        return Block(entry.schema, entry.rows, self.spool.get(entry.block_id)).to_pairs()

    def __iter__(self) -> Iterator[Pairs]:
        self.entries.sort()
        return map(self.read, self.entries)

    def sample(self, count: int) -> Iterator[Pairs]:
        """At most `count` blocks, evenly spread."""
        return map(self.read, sorted(self.entries)[:: max(1, -(-len(self.entries) // count))])

    def pop(self) -> tuple[Block, Tag]:
        """Take out the block added last."""
        entry = self.entries.pop()
        block = Block(entry.schema, entry.rows, self.spool.get(entry.block_id))
        self.spool.delete(entry.block_id)
        return block, entry.tag

    def consume(self) -> Iterator[Pairs]:
        """Read the pile for the last time, so that its room is reused as it goes."""
        self.entries.sort(reverse=True)
        while self.entries:
            yield self.pop()[0].to_pairs()

    def drop_task(self, task: int) -> None:
        """Forget what a failed task has just added."""
        while self.entries and self.entries[-1].tag[0] == task:
            self.spool.delete(self.entries.pop().block_id)

    def free(self) -> None:
        while self.entries:
            self.spool.delete(self.entries.pop().block_id)
