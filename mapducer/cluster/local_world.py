"""A World of processes on this machine, joined by socket pairs. With no peers it is a world of one."""

import pickle
import queue
import selectors
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from mapducer.base.errors import MapducerError
from mapducer.cluster.world import Buffer, World, dumps

_HEADER = struct.Struct("<?Q")


def send(peer: socket.socket, payload: Buffer, posted: bool = False) -> None:
    # A peer's death is the supervisor's to report.
    with suppress(ConnectionError):
        header = _HEADER.pack(posted, len(payload))
        for piece in [header + payload] if len(payload) < 4096 else [header, payload]:
            peer.sendall(piece)


def receive(peer: socket.socket) -> tuple[bool, bytearray]:
    """The next frame. Raises ConnectionError once the peer is gone."""
    posted, size = _HEADER.unpack(_read(peer, _HEADER.size))
    return posted, _read(peer, size)


def _read(peer: socket.socket, size: int) -> bytearray:
    whole = bytearray(size)
    rest = memoryview(whole)
    while rest:
        count = peer.recv_into(rest, 0, socket.MSG_WAITALL)
        if not count:
            raise ConnectionResetError
        rest = rest[count:]
    return whole


def _raise(error: MapducerError) -> NoReturn:
    raise error


class LocalWorld(World):
    def __init__(
        self,
        rank: int = 0,
        peers: dict[int, socket.socket] | None = None,
        abort: Callable[[MapducerError], NoReturn] = _raise,
    ) -> None:
        self._peers = peers or {}
        super().__init__(rank, len(self._peers) + 1)
        self._on_abort = abort
        self._mail: deque[tuple[int, Buffer]] = deque()
        self._parcels: dict[int, queue.SimpleQueue[Buffer]] = {peer: queue.SimpleQueue() for peer in self._peers}
        if self._peers:
            threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        """Always reading, so that no sender waits for this rank's user code."""
        selector = selectors.DefaultSelector()
        for rank, peer in self._peers.items():
            selector.register(peer, selectors.EVENT_READ, rank)
        while selector.get_map():
            for ready, _ in selector.select():
                try:
                    posted, payload = receive(self._peers[ready.data])
                except ConnectionError:
                    selector.unregister(ready.fileobj)
                    continue
                if posted:
                    self._mail.append((ready.data, payload))
                else:
                    self._parcels[ready.data].put(payload)

    def _give(self, rank: int, parcel: bytes) -> None:
        with self._lock:
            send(self._peers[rank], parcel)

    def _take(self, rank: int) -> Buffer:
        while True:
            try:
                return self._parcels[rank].get(timeout=0.004)
            except queue.Empty:
                self._tick()

    def _post(self, rank: int, message: bytes) -> None:
        send(self._peers[rank], message, posted=True)

    def _collect(self) -> list[tuple[int, Buffer]]:
        return [self._mail.popleft() for _ in range(len(self._mail))]

    def _any(self, vote: bool) -> bool:
        if self.rank:
            self._give(0, bytes([vote]))
        else:
            vote = max([vote, *(bool(self._take(peer)[0]) for peer in self._peers)])
        return bool(self._broadcast(bytes([vote]))[0])

    def _swap_counts(self, counts: Sequence[int]) -> list[int]:
        return [pickle.loads(parcel) for parcel in self._alltoall([dumps(count) for count in counts])]

    def _alltoall(self, parcels: Sequence[bytes]) -> list[Buffer]:
        for step in range(1, self.size):
            peer = (self.rank + step) % self.size
            self._give(peer, parcels[peer])
        return [parcels[rank] if rank == self.rank else self._take(rank) for rank in range(self.size)]

    def _broadcast(self, parcel: bytes) -> Buffer:
        if self.rank:
            return self._take(0)
        for peer in self._peers:
            self._give(peer, parcel)
        return parcel

    def _abort(self, error: MapducerError) -> NoReturn:
        self._on_abort(error)
