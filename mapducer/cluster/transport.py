"""What a World needs of the network: messages between two ranks, in order, and no call that blocks."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NoReturn

from mapducer.base.errors import MapducerError
from mapducer.base.units import MIB

Buffer = bytes | bytearray | memoryview
Frames = Sequence[Buffer]  # one message

SMALL_FRAME = 2048  # the most that a message's first frame holds
RECEIVE_LIMIT = 8 * MIB  # a rank holds this much, and one message, before it lets the rest wait with the senders

_COUNT = struct.Struct("<I")


class Transport(ABC):
    rank: int
    hosts: list[str]  # each rank's
    threads_allowed = True  # may a second thread send and receive?

    @abstractmethod
    def send(self, rank: int, frames: Frames) -> None:
        """Start to send. The frames must not change while `sending`."""

    @property
    @abstractmethod
    def sending(self) -> bool:
        """Does a message still need this rank to call `receive` before it can arrive?"""

    @abstractmethod
    def receive(self) -> list[tuple[int, Frames]]:
        """Move transfers along, and give the messages that have arrived whole, with their senders."""

    @abstractmethod
    def idle(self, waited: float) -> None:
        """Give up the processor for a moment. The caller has been waiting for `waited` seconds."""

    @abstractmethod
    def abort(self, error: MapducerError) -> NoReturn:
        """End every rank."""


def envelope(frames: Frames) -> bytes:
    """The first frame, after the sizes of the others."""
    return struct.pack(f"<I{len(frames) - 1}Q", len(frames) - 1, *map(len, frames[1:])) + frames[0]


def open_envelope(data: Buffer) -> tuple[Buffer, tuple[int, ...]]:
    """The first frame, and the sizes of those to come."""
    (count,) = _COUNT.unpack_from(data)
    return data[_COUNT.size + 8 * count :], struct.unpack_from(f"<{count}Q", data, _COUNT.size)
