"""Blocks on local disk. The only module that imports lmdb.

Blocks are appended to a series of environments, called segments, so that deleting a dead one's file gives
its disk space back at once. Segments grow with the store, so there are few and they can stay open. Pages
read through a map count as resident, so the maps are renewed after every few megabytes of reading.
"""

import os
import resource
from collections import Counter
from typing import Any

import lmdb

from mapducer.base.errors import MapducerError
from mapducer.base.leases import Lease
from mapducer.base.units import GIB, MIB
from mapducer.storage import scratch

_SMALLEST_SEGMENT, _BIGGEST_SEGMENT = 16 * MIB, 4 * GIB
_MOST_OPEN = 64
_MOST_RESIDENT = 8 * MIB
_READ_AROUND = MIB  # the kernel maps a page's neighbours too
_TRANSACTION_SIZE = 2 * MIB  # dirty pages sit on the heap until the commit
_PAGE_SLACK = 8192  # the most that one entry wastes
_PIECE_SIZE = 1024 * MIB  # LMDB refuses values of 4 GiB, and writes those over 2 GiB badly


class LmdbStore:
    def __init__(self, parent: str) -> None:
        self._lease = Lease(parent, scratch.PREFIX)
        self._homes: dict[int, int] = {}  # block id -> segment
        self._live: Counter[int] = Counter()
        self._sizes: Counter[int] = Counter()
        self._tail = 0
        self._pending: dict[int, Any] = {}
        self._pending_size = 0
        self._opened: dict[int, Any] = {}
        self._touched: set[int] = set()
        self._resident = self._read_last = 0
        # Under `ulimit -v`, maps would take the room that user code needs.
        self._few_maps = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY

    @property
    def size(self) -> int:
        """The bytes in its files."""
        return self._sizes.total()

    def put(self, block_id: int, block: Any) -> None:
        if self._pending_size >= _TRANSACTION_SIZE:
            self._flush()
        self._pending[block_id] = block
        self._pending_size += len(block)
        if len(block) >= _TRANSACTION_SIZE:
            self._flush()

    def get(self, block_id: int) -> Any:
        if block_id in self._pending:
            return self._pending[block_id]
        segment = self._homes[block_id]
        with self._open(segment).begin() as transaction:
            pieces = [transaction.get(_key(block_id, 0))]
            while len(pieces[-1]) == _PIECE_SIZE:
                pieces.append(transaction.get(_key(block_id, len(pieces))))
        self._touched.add(segment)
        self._resident += sum(map(len, pieces)) + _READ_AROUND * (block_id != self._read_last + 1)
        self._read_last = block_id
        if self._resident > _MOST_RESIDENT:
            self._renew_maps()
        return b"".join(pieces)

    def delete(self, block_id: int) -> None:
        if block_id in self._pending:
            self._pending_size -= len(self._pending.pop(block_id))
            return
        segment = self._homes.pop(block_id)
        self._live[segment] -= 1
        if not self._live[segment]:
            del self._live[segment], self._sizes[segment]
            if segment in self._opened:
                self._opened.pop(segment).close()
            os.unlink(self._path(segment))
            self._tail += segment == self._tail

    def close(self) -> None:
        while self._opened:
            self._opened.popitem()[1].close()
        self._lease.release()

    def _segment_size(self) -> int:
        return _SMALLEST_SEGMENT if self._few_maps else max(_SMALLEST_SEGMENT, min(self.size // 4, _BIGGEST_SEGMENT))

    def _flush(self) -> None:
        if self._sizes[self._tail] >= self._segment_size():
            self._tail += 1
        try:
            environment = self._open(self._tail)
            used = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
            needed = used + self._pending_size + len(self._pending) * _PAGE_SLACK + 8 * MIB
            if needed > environment.info()["map_size"]:
                environment.set_mapsize(needed + _SMALLEST_SEGMENT)
            with environment.begin(write=True) as transaction:
                for block_id, block in self._pending.items():
                    for piece, start in enumerate(range(0, len(block) + 1, _PIECE_SIZE)):
                        transaction.put(_key(block_id, piece), memoryview(block)[start : start + _PIECE_SIZE])
        except lmdb.Error as error:
            raise MapducerError(
                f"cannot spill to {os.path.dirname(self._lease.path)} ({error}). "
                "Free some space there, or set scratch to a bigger local disk"
            ) from None
        self._homes.update(dict.fromkeys(self._pending, self._tail))
        self._live[self._tail] += len(self._pending)
        self._sizes[self._tail] += self._pending_size
        self._pending, self._pending_size = {}, 0

    def _renew_maps(self) -> None:
        for segment in self._touched & self._opened.keys():
            environment = self._opened[segment]
            environment.set_mapsize(environment.info()["map_size"])
        self._touched, self._resident = set(), 0

    def _path(self, segment: int) -> str:
        return os.path.join(self._lease.path, f"{segment}.mdb")

    def _open(self, segment: int) -> Any:
        if segment not in self._opened:
            if len(self._opened) >= (1 if self._few_maps else _MOST_OPEN):
                self._opened.popitem()[1].close()  # the newest: reading a bucket goes round all segments in turn
            # Private, and worthless after a crash: so no locks and no syncs.
            options = {"subdir": False, "lock": False, "sync": False, "metasync": False, "meminit": False}
            self._opened[segment] = lmdb.open(self._path(segment), 2 * _SMALLEST_SEGMENT, mode=0o600, **options)
        return self._opened[segment]


def _key(block_id: int, piece: int) -> bytes:
    return (block_id << 8 | piece).to_bytes(8, "big")
