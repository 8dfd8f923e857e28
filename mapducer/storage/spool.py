"""Blocks waiting to be used: in memory up to a limit, and in LMDB past it."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from mapducer.base.errors import notice
from mapducer.storage import scratch
from mapducer.storage.pairs import Block, Pairs

if TYPE_CHECKING:
    from mapducer.storage.lmdb_store import LmdbStore

_ROW_OVERHEAD = 24  # the codes and indices that grouping or sorting makes for each row
_ALWAYS_KEPT = 8 << 20  # bytes in a block that stays in memory whenever it fits
_BLOCK_OVERHEAD = 400  # the entries that keep track of a block, wherever it is


class Spool:
    """Any thread may use it."""

    def __init__(self, limit: int, scratch_folder: str | None, announces: bool = True) -> None:
        """A spool that `announces` says so when it starts to spill into memory."""
        self.bytes_spilled = 0
        self.peak_in_tmpfs = 0  # memory that the process's own figures leave out
        self._limit, self._scratch_folder, self._announces = limit, scratch_folder, announces
        self._ids = itertools.count()
        self._memory: dict[int, Any] = {}
        self._memory_size = 0
        self._disk: LmdbStore | None = None
        self._disk_is_memory = False
        self._lock = threading.RLock()

    def put(self, block: Any) -> int:
        with self._lock:
            block_id = next(self._ids)
            # A huge block is copied several times on its way, which needs the room.
            if len(block) <= min(self._limit - self._memory_size, max(self._limit // 4, _ALWAYS_KEPT)):
                self._memory[block_id] = block
                self._memory_size += len(block)
            else:
                self._spill(block_id, block)
            self._memory_size += _BLOCK_OVERHEAD
            if self._memory and self._memory_size > self._limit + _BLOCK_OVERHEAD:
                self.shrink_to(self._limit)
            return block_id

    def get(self, block_id: int) -> Any:
        with self._lock:
            if self._disk and block_id not in self._memory:
                return self._disk.get(block_id)
            return self._memory[block_id]

    def delete(self, block_id: int) -> None:
        with self._lock:
            self._memory_size -= _BLOCK_OVERHEAD
            if block_id in self._memory:
                self._memory_size -= len(self._memory.pop(block_id))
            elif self._disk:
                self._disk.delete(block_id)

    def shrink_to(self, size: int) -> None:
        """Move blocks to disk until no more than `size` bytes are in memory."""
        with self._lock:
            while self._memory and self._memory_size > size:
                block_id = next(reversed(self._memory))
                self._spill(block_id, self._memory[block_id])
                self._memory_size -= len(self._memory.pop(block_id))

    def close(self) -> None:
        with self._lock:
            self._memory.clear()
            if self._disk:
                disk, self._disk = self._disk, None
                disk.close()

    def _spill(self, block_id: int, block: Any) -> None:
        if self._disk is None:
            from mapducer.storage.lmdb_store import LmdbStore

            folder = scratch.choose(self._scratch_folder)
            self._disk, self._disk_is_memory = LmdbStore(folder), scratch.is_in_memory(folder)
            if self._disk_is_memory and self._announces:
                notice(f"{folder} {scratch.flaw(folder)}. It counts as memory; set scratch to a folder on a local disk")
        self._disk.put(block_id, block)
        self.bytes_spilled += len(block)
        if self._disk_is_memory:
            self.peak_in_tmpfs = max(self.peak_in_tmpfs, self._disk.size)


class Entry(NamedTuple):
    block_id: int
    rows: int
    size: int
    schema: bytes
    # An exchange notes the tags of a block's first and last runs, and how many it holds.
    tag: int = 0
    last_tag: int = 0
    runs: int = 1


class Pile:
    """Blocks in a spool that are read back in the order of their adding, any number of times."""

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

    def add(self, block: Block) -> None:
        self.entries.append(Entry(self.spool.put(block.body), block.rows, len(block.body), block.schema))

    def extend(self, batches: Iterable[Pairs]) -> None:
        for pairs in batches:
            self.add(pairs.to_block())

    def read(self, entry: Entry) -> Pairs:
        return Block(entry.schema, entry.rows, self.spool.get(entry.block_id)).to_pairs()

    def __iter__(self) -> Iterator[Pairs]:
        return map(self.read, self.entries)

    def sample(self, count: int) -> Iterator[Pairs]:
        """At most `count` blocks, evenly spread, with their rows in any order."""
        entries = sorted(self.entries, key=attrgetter("tag"))
        return map(self.read, entries[:: max(1, -(-len(entries) // count))])

    def consume(self) -> Iterator[Pairs]:
        """Read the pile for the last time, so that its room is reused as it goes."""
        self.entries.reverse()
        while self.entries:
            pairs = self.read(self.entries[-1])
            self.spool.delete(self.entries.pop().block_id)
            yield pairs

    def free(self) -> None:
        while self.entries:
            self.spool.delete(self.entries.pop().block_id)
