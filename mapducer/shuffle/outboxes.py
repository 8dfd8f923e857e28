"""Parcels waiting for their peers. They wait in the spool, so a slow peer never blocks a task."""

import pickle
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from mapducer.base.units import KIB, MIB
from mapducer.cluster.world import World
from mapducer.shuffle.runs import Parcel
from mapducer.storage.workspace import Workspace

# zstd packs about 300 MB a second and halves typical rows, which pays on a link slower than half of that.
_SLOW_LINK = 150e6
_WORTH_UNPACKING = 0.8
_SKIPPED_AFTER_A_MISS = 32


class Outboxes:
    """Sends in big messages. A peer acknowledges each, and only a window of bytes may go unacknowledged."""

    def __init__(self, space: Workspace, world: World) -> None:
        self._spool, self._world = space.spool, world
        self._data, self._receipts = f"{world.new_topic()} data", world.new_topic()
        peers = max(1, len(world.ranks_on_node()) + len(world.nodes) - 2)
        self._window = max(space.budget.round, min(space.budget.total // 16, 8 * MIB))
        self._message_size = max(32 * KIB, min(2 * self._window // peers, MIB))
        self._peer_window = max(self._window // peers, self._message_size + 1)
        self._waiting: defaultdict[int, deque[Parcel]] = defaultdict(deque)  # a body here is a block's id
        self._waiting_size: Counter[int] = Counter()
        self._unacknowledged: Counter[int] = Counter()
        self._delivered, self._busy_seconds, self._looked_at = 0, 0.0, time.monotonic()
        self._skip = 0

    @property
    def are_empty(self) -> bool:
        """Have the peers taken in everything?"""
        return not self._waiting and not self._unacknowledged

    def add(self, peer: int, parcel: Parcel) -> None:
        self._waiting[peer].append(parcel._replace(body=self._spool.put(parcel.body)))
        self._waiting_size[peer] += len(parcel.body)

    def send(self, everything: bool) -> None:
        """Send what the window allows: full messages, or with `everything` the last, short ones too."""
        now = time.monotonic()
        self._busy_seconds += (now - self._looked_at) * bool(self._unacknowledged)
        self._looked_at = now
        for peer, size in self._world.messages(self._receipts):
            self._delivered += size
            self._unacknowledged[peer] -= size
            if not self._unacknowledged[peer]:
                del self._unacknowledged[peer]
        room = self._window - self._unacknowledged.total()
        least = 1 if everything else self._message_size
        for peer in list(self._waiting):
            while room > 0 and self._waiting_size[peer] >= least and self._unacknowledged[peer] < self._peer_window:
                room -= self._send_one(peer)

    def _send_one(self, peer: int) -> int:
        queue, message, size = self._waiting.pop(peer), [], 0
        while queue and size < self._message_size:
            schema, rows, runs, block_id = queue.popleft()
            body = self._spool.get(block_id)
            self._spool.delete(block_id)
            packed = self._compressed(body) if self._link_is_the_limit(peer) else None
            message.append((schema, rows, runs, pickle.PickleBuffer(packed or body), packed and len(body)))
            size += len(body)
        if queue:
            self._waiting[peer] = queue  # now the last in line
        self._waiting_size[peer] -= size
        self._unacknowledged[peer] += size
        self._world.post(peer, self._data, (size, message))
        return size

    def _link_is_the_limit(self, peer: int) -> bool:
        hosts = self._world.hosts()
        return (
            hosts[peer] != hosts[self._world.rank]
            and 0 < self._delivered < _SLOW_LINK * self._busy_seconds
            and self._waiting_size.total() > 4 * self._window
        )

    def _compressed(self, body: Any) -> Any | None:
        if self._skip:
            self._skip -= 1
            return None
        packed = pa.compress(body, "zstd")
        if len(packed) < _WORTH_UNPACKING * len(body):
            return packed
        self._skip = _SKIPPED_AFTER_A_MISS
        return None

    def arrivals(self) -> Iterator[Parcel]:
        """The parcels that peers have sent."""
        for peer, (size, message) in self._world.messages(self._data):
            # The peer may send more while this rank works: a barrier cannot pass before the caller is done.
            self._world.post(peer, self._receipts, size)
            for schema, rows, runs, body, full_size in message:
                yield Parcel(schema, rows, runs, pa.decompress(body, full_size, "zstd") if full_size else body)

    def free(self) -> None:
        while self._waiting:
            for parcel in self._waiting.popitem()[1]:
                self._spool.delete(parcel.body)
