"""A World of processes on this machine, joined by socket pairs. With no peers it is a world of one."""

import queue
import selectors
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from mapducer.base.errors import MapducerError
from mapducer.cluster.transport import RECEIVE_LIMIT, Buffer, Frames, Transport, envelope, open_envelope
from mapducer.cluster.world import World

_HEADER = struct.Struct("<Q")
_NAP_SECONDS = 0.01


def send(peer: socket.socket, payload: Buffer) -> None:
    # A peer's death is the supervisor's to report.
    with suppress(ConnectionError):
        header = _HEADER.pack(len(payload))
        for piece in [header + payload] if len(payload) < 4096 else [header, payload]:
            peer.sendall(piece)


def read_frame(peer: socket.socket) -> bytearray:
    """The next frame. Raises ConnectionError once the peer is gone."""
    (size,) = _HEADER.unpack(_read(peer, _HEADER.size))
    return _read(peer, size)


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


class SocketTransport(Transport):
    """One thread reads and one writes, so that data moves while user code runs."""

    def __init__(self, rank: int, peers: dict[int, socket.socket], abort: Callable[[MapducerError], NoReturn]) -> None:
        self.rank, self.hosts = rank, [socket.gethostname()] * (len(peers) + 1)
        self._peers, self._abort = peers, abort
        self._arrived: deque[tuple[int, Frames]] = deque()
        self._unsent: dict[int, deque[Frames]] = {peer: deque() for peer in peers}
        self._to_write: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._news, self._room = threading.Event(), threading.Event()
        for work in (self._listen, self._write) if peers else ():
            threading.Thread(target=work, daemon=True).start()

    def send(self, rank: int, frames: Frames) -> None:
        first = envelope(frames)
        first = _HEADER.pack(len(first)) + first
        if len(frames) == 1 and not self._unsent[rank]:
            with suppress(BlockingIOError, ConnectionError):
                first = first[self._peers[rank].send(first, socket.MSG_DONTWAIT) :]
        if first:
            self._unsent[rank].append([first, *frames[1:]])
            self._to_write.put(rank)

    @property
    def sending(self) -> bool:
        return any(self._unsent.values())

    def _write(self) -> None:
        while True:
            rank = self._to_write.get()
            with suppress(ConnectionError):
                _send_all(self._peers[rank], self._unsent[rank][0])
            self._unsent[rank].popleft()
            self._news.set()

    def _listen(self) -> None:
        selector = selectors.DefaultSelector()
        for rank, peer in self._peers.items():
            selector.register(peer, selectors.EVENT_READ, rank)
        held = 0
        while selector.get_map():
            for ready, _ in selector.select():
                self._room.clear()
                if not self._arrived:
                    held = 0
                elif held >= RECEIVE_LIMIT:
                    self._room.wait()
                    held = 0
                try:
                    self._arrived.append((ready.data, frames := _receive_frames(self._peers[ready.data])))
                except ConnectionError:
                    selector.unregister(ready.fileobj)
                    continue
                held += sum(map(len, frames))
                del frames
                self._news.set()

    def receive(self) -> list[tuple[int, Frames]]:
        if not self._arrived:
            return []
        arrived = [self._arrived.popleft() for _ in range(len(self._arrived))]
        self._room.set()
        return arrived

    def idle(self, waited: float) -> None:
        self._news.wait(_NAP_SECONDS)
        self._news.clear()

    def abort(self, error: MapducerError) -> NoReturn:
        self._abort(error)


def _send_all(peer: socket.socket, frames: Frames) -> None:
    """In one call where it can, since each call may wait 5 ms for the interpreter's lock."""
    sent = peer.sendmsg(frames[:16])
    for frame in frames:
        if sent < len(frame):
            peer.sendall(memoryview(frame)[sent:])
        sent = max(0, sent - len(frame))


def _receive_frames(peer: socket.socket) -> Frames:
    first, sizes = open_envelope(read_frame(peer))
    return [first, *(_read(peer, size) for size in sizes)]


class LocalWorld(World):
    def __init__(
        self,
        rank: int = 0,
        peers: dict[int, socket.socket] | None = None,
        abort: Callable[[MapducerError], NoReturn] = _raise,
    ) -> None:
        super().__init__(SocketTransport(rank, peers or {}, abort))
