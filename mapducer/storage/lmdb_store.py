"""Blocks on local disk. The only module that imports lmdb.

Blocks are appended to a series of small environments, of which one is open at a time. Pages read
through a map count as resident until it closes, so this bounds them; no map is ever huge; and
deleting a dead environment's file gives its disk space back at once.
"""

import os
from collections import Counter
from typing import Any

import lmdb

from mapducer.base.errors import MapducerError
from mapducer.base.leases import Lease
from mapducer.base.units import MIB
from mapducer.storage import scratch

_SEGMENT_SIZE = 16 * MIB
_TRANSACTION_SIZE = 2 * MIB  # dirty pages sit on the heap until the commit
_PAGE_SLACK = 8192  # the most that one entry wastes
_PIECE_SIZE = 1024 * MIB  # LMDB refuses values of 4 GiB, and writes those over 2 GiB badly


class LmdbStore:
    def __init__(self, parent: str) -> None:
        self._lease = Lease(parent, scratch.PREFIX)
        self._homes: dict[int, int] = {}  # block id -> segment
        self._live: Counter[int] = Counter()
        self._tail = 0
        self._tail_size = 0
        self._pending: dict[int, Any] = {}
        self._pending_size = 0
        self._opened: tuple[int, Any] | None = None

    def put(self, block_id: int, block: Any) -> None:
        self._pending[block_id] = block
        self._pending_size += len(block)
        if self._pending_size >= _TRANSACTION_SIZE:
            self.flush()

    def get(self, block_id: int) -> Any:
        if block_id in self._pending:
            return self._pending[block_id]
        with self._open(self._homes[block_id]).begin() as transaction:
            pieces = [transaction.get(_key(block_id, 0))]
            while len(pieces[-1]) == _PIECE_SIZE:
                pieces.append(transaction.get(_key(block_id, len(pieces))))
        return b"".join(pieces)

    def delete(self, block_id: int) -> None:
        if block_id in self._pending:
            self._pending_size -= len(self._pending.pop(block_id))
            return
        segment = self._homes.pop(block_id)
        self._live[segment] -= 1
        if not self._live[segment]:
            del self._live[segment]
            if self._opened and self._opened[0] == segment:
                self._close_segment()
            os.unlink(self._path(segment))
            if segment == self._tail:
                self._tail, self._tail_size = segment + 1, 0

    def flush(self) -> None:
        if not self._pending:
            return
        if self._tail_size >= _SEGMENT_SIZE:
            self._tail, self._tail_size = self._tail + 1, 0
        self._tail_size += self._pending_size
        try:
            environment = self._open(self._tail)
            used = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
            needed = used + self._pending_size + len(self._pending) * _PAGE_SLACK + 8 * MIB
            if needed > environment.info()["map_size"]:
                environment.set_mapsize(needed + _SEGMENT_SIZE)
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
        self._pending, self._pending_size = {}, 0

    def close(self) -> None:
        self._close_segment()
        self._lease.release()

    def _path(self, segment: int) -> str:
        return os.path.join(self._lease.path, f"{segment}.mdb")

    def _open(self, segment: int) -> Any:
        if not self._opened or self._opened[0] != segment:
            self._close_segment()
            # Private, and worthless after a crash: so no locks and no syncs.
            options = {"subdir": False, "lock": False, "sync": False, "metasync": False, "meminit": False}
            self._opened = segment, lmdb.open(self._path(segment), 2 * _SEGMENT_SIZE, mode=0o600, **options)
        return self._opened[1]

    def _close_segment(self) -> None:
        if self._opened:
            opened, self._opened = self._opened, None
            opened[1].close()


def _key(block_id: int, piece: int) -> bytes:
    return (block_id << 8 | piece).to_bytes(8, "big")
