"""One rank's messages, sorted by topic and counted, so that a run can tell when none is under way."""

import pickle
import struct
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from mapducer.base.units import KIB
from mapducer.cluster.transport import SMALL_FRAME, Buffer, Frames, Transport

_HEADER = struct.Struct("<Q?")  # the run that a message belongs to, and whether it is counted
_WORTH_A_FRAME = 64 * KIB


@dataclass
class Traffic:
    collective_calls: int = 0
    messages_sent: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0


def dumps(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


class Mailbox:
    """Not safe for threads: the World holds a lock."""

    def __init__(self, transport: Transport) -> None:
        self.traffic = Traffic()
        self.balance = 0  # counted messages sent, less those received. Over all ranks it adds up to those under way
        self.inbox: defaultdict[str, list[tuple[int, Any]]] = defaultdict(list)
        self._transport = transport
        self._run = 0
        self._unopened: list[tuple[int, Frames]] = []

    def post(self, rank: int, topic: str, body: object, counted: bool = True) -> None:
        """Big buffers in `body` go as frames of their own, uncopied."""
        buffers: list[Buffer] = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if small := len(buffer.raw()) < _WORTH_A_FRAME:
                return small
            buffers.append(buffer.raw())
            return False

        header, pickled = _HEADER.pack(self._run, counted), pickle.dumps((topic, body), 5, buffer_callback=is_small)
        frames = [header + pickled, *buffers] if len(pickled) < SMALL_FRAME // 2 else [header, pickled, *buffers]
        self._transport.send(rank, frames)
        self.balance += counted
        self.traffic.messages_sent += 1
        self.traffic.bytes_sent += sum(map(len, frames))

    def collect(self) -> None:
        arrived, self._unopened = self._unopened + self._transport.receive(), []
        for place, (sender, frames) in enumerate(arrived):
            run, counted = _HEADER.unpack_from(frames[0])
            if run > self._run:  # its sender has already begun the next run
                self._unopened.append((sender, frames))
                continue
            self.balance -= counted
            self.traffic.bytes_received += sum(map(len, frames))
            if run == self._run:
                pickled, *buffers = filter(len, [frames[0][_HEADER.size :], *frames[1:]])
                try:
                    topic, body = pickle.loads(pickled, buffers=buffers)
                except BaseException:
                    self._unopened += arrived[place + 1 :]
                    raise
                self.inbox[topic].append((sender, body))

    def end_run(self) -> None:
        self.inbox.clear()
        self._run += 1
