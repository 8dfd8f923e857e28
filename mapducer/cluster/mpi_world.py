"""A World of MPI ranks. The only module that imports mpi4py."""

import os
import re
import socket
import time
import warnings
from array import array
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import mpi4py

from mapducer.base import supervision
from mapducer.base.errors import MapducerError, flush_output, notice
from mapducer.base.units import MIB
from mapducer.cluster.transport import RECEIVE_LIMIT, Buffer, Frames, Transport, envelope, open_envelope
from mapducer.cluster.world import World

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # its warning of a mismatched launcher becomes our error
    _rc = mpi4py.rc.initialize, mpi4py.rc.finalize
    mpi4py.rc(initialize=False, finalize=True)  # starting the wrong library can abort, so we look first
    from mpi4py import MPI

    mpi4py.rc(initialize=_rc[0], finalize=_rc[1])

_ENVELOPE, _BULK = 0, 1  # tags
_PIECE = 8 * MIB  # before MPI 4, one message stops at 2 GiB
_HOST_BYTES = 256
_SPIN_SECONDS = 200e-6
_LONGEST_NAP = 0.02


def library() -> str:
    return " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())


def start() -> None:
    if not MPI.Is_initialized():
        MPI.Init_thread(MPI.THREAD_MULTIPLE)


def unlink_shared_memory() -> None:
    """Once every rank has started. A killed MPICH 5 leaves this file, and a later job with the same id trips on it."""
    with suppress(OSError):
        for path in re.findall(rb"(?m) (/dev/shm/mpich_shm_\w+)$", Path("/proc/self/maps").read_bytes()):
            os.unlink(path)


def everyone() -> MPI.Intracomm:
    return MPI.COMM_WORLD


def is_up() -> bool:
    return MPI.Is_initialized() and not MPI.Is_finalized()


def is_communicator(comm: object) -> bool:
    return isinstance(comm, MPI.Intracomm) and comm != MPI.COMM_NULL


def finalize() -> None:
    MPI.Finalize()


def abort(status: int) -> NoReturn:
    supervision.note_end(status)
    flush_output()
    time.sleep(0.2)  # a launcher drops the output it has not forwarded yet
    MPI.COMM_WORLD.Abort(status)
    os._exit(status)


def roll_call(comm: MPI.Intracomm, leaving: bool, patience: float = float("inf")) -> int | None:
    """Opens every call and ends every script, so that the two meet. Gives a rank that is leaving, or -1.

    None means that patience ran out.
    """
    answer = array("q", [comm.rank if leaving else -1])
    request = comm.Iallreduce(MPI.IN_PLACE, answer, MPI.MAX)
    deadline = time.monotonic() + patience
    poll(lambda: request.Test() or time.monotonic() > deadline)
    if request.Test():
        return answer[0]
    _unanswered.append(answer)
    return None


_unanswered: list[object] = []  # MPI may still write to these buffers


def poll(done: Callable[[], object]) -> None:
    """Wait without spinning: the longer the wait so far, the longer the naps."""
    started = time.monotonic()
    while not done():
        _nap(time.monotonic() - started)


def _nap(waited: float) -> None:
    if waited < _SPIN_SECONDS:
        os.sched_yield()
    else:
        time.sleep(min(waited / 8, _LONGEST_NAP))


def _pieces(frames: Frames) -> list[memoryview]:
    return [memoryview(frame)[at : at + _PIECE] for frame in frames for at in range(0, len(frame), _PIECE)]


@dataclass
class _Arrival:
    """A message whose envelope has come."""

    frames: list[Buffer]
    awaited: tuple[int, ...]  # the sizes of the frames not yet asked for
    requests: list[MPI.Request]


class MpiTransport(Transport):
    """A message is an envelope, small enough to need no handshake, and then its other frames when there is room.

    It makes few MPI calls, because on a second thread each may wait 5 ms for the interpreter's lock.
    """

    def __init__(self, comm: Any, hosts: list[str]) -> None:
        self.comm, self.rank, self.hosts = comm, comm.rank, hosts
        self.threads_allowed = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._sends: list[MPI.Request] = []  # a request keeps its buffer alive
        self._arrivals: dict[int, deque[_Arrival]] = {}
        self._receiving = 0  # bytes
        self._moved_at = -float("inf")
        self._status = MPI.Status()

    def send(self, rank: int, frames: Frames) -> None:
        self._sends.append(self.comm.Isend(envelope(frames), rank, _ENVELOPE))
        for piece in _pieces(frames[1:]):
            self._sends.append(self.comm.Isend(piece, rank, _BULK))
            self._moved_at = time.monotonic()

    @property
    def sending(self) -> bool:
        return bool(self._sends)

    def receive(self) -> list[tuple[int, Frames]]:
        self._read_envelopes()
        if not (self._arrivals or self._sends):
            return []
        self._ask_for_frames()
        receives = [
            request for queue in self._arrivals.values() for one in queue for request in one.requests if request
        ]
        if (self._sends or receives) and MPI.Request.Testsome(self._sends + receives):
            self._sends = list(filter(None, self._sends))  # a finished request is false
            if receives or self._sends:
                self._moved_at = time.monotonic()
        arrived: list[tuple[int, Frames]] = []
        for sender, queue in list(self._arrivals.items()):
            while queue and not queue[0].awaited and not any(queue[0].requests):
                arrived.append((sender, queue.popleft().frames))
                self._receiving -= sum(map(len, arrived[-1][1][1:]))
            if not queue:
                del self._arrivals[sender]
        return arrived

    def _read_envelopes(self) -> None:
        probe, status = self.comm.Improbe, self._status
        # A first probe may only fetch a message off the wire, for a second to see.
        found = probe(tag=_ENVELOPE, status=status) or probe(tag=_ENVELOPE, status=status)
        while found:
            data = bytearray(status.Get_count())
            found.Recv(data)
            first, sizes = open_envelope(data)
            self._arrivals.setdefault(status.source, deque()).append(_Arrival([first], sizes, []))
            found = probe(tag=_ENVELOPE, status=status)

    def _ask_for_frames(self) -> None:
        for sender, queue in self._arrivals.items():
            for arrival in queue:
                if arrival.awaited:
                    if self._receiving >= RECEIVE_LIMIT:
                        return
                    arrival.frames += map(bytearray, arrival.awaited)
                    arrival.requests = [self.comm.Irecv(piece, sender, _BULK) for piece in _pieces(arrival.frames[1:])]
                    self._receiving += sum(arrival.awaited)
                    arrival.awaited, self._moved_at = (), time.monotonic()

    def idle(self, waited: float) -> None:
        # Data moves only while both ends call MPI, so naps stay short while it flows.
        _nap(min(waited, 2 * (time.monotonic() - self._moved_at)))

    def abort(self, error: MapducerError) -> NoReturn:
        notice(f"{error}\nAnother rank is stuck in user code, so the job is being aborted.")
        abort(error.exit_status)


class MpiWorld(World):
    def __init__(self, comm: Any, hosts: list[str]) -> None:
        """Takes over a communicator that nothing else uses."""
        super().__init__(MpiTransport(comm, hosts))
        self._comm = comm

    @classmethod
    def beside(cls, comm: MPI.Intracomm) -> "MpiWorld":
        """A world on a duplicate, so that our messages never meet the caller's."""
        duplicate, request = comm.Idup()
        poll(request.Test)
        mine, names = socket.gethostname().encode().ljust(_HOST_BYTES), bytearray(comm.size * _HOST_BYTES)
        poll(duplicate.Iallgather(mine, names).Test)
        return cls(
            duplicate, [names[at : at + _HOST_BYTES].decode().rstrip() for at in range(0, len(names), len(mine))]
        )

    def first(self, count: int) -> "MpiWorld | None":
        """A world of the first `count` ranks; None on the others. Collective."""
        self.barrier()
        comm = self._comm.Split(0 if self.rank < count else MPI.UNDEFINED, self.rank)
        return MpiWorld(comm, self.hosts()[:count]) if self.rank < count else None

    def close(self) -> None:
        self._comm.Free()
