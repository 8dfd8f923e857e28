"""A World of MPI ranks. The only module that imports mpi4py."""

import os
import re
import sys
import time
import warnings
from array import array
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, NoReturn

import mpi4py

from mapducer.base.errors import MapducerError, notice
from mapducer.cluster.world import Buffer, World, poll

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # its warning of a mismatched launcher becomes our error
    _rc = mpi4py.rc.initialize, mpi4py.rc.finalize
    mpi4py.rc(initialize=False, finalize=True)  # starting the wrong library can abort, so we look first
    from mpi4py import MPI

    mpi4py.rc(initialize=_rc[0], finalize=_rc[1])

# Before MPI 4 counts stop at 2**31 - 1, so parcels are counted in units bigger than a byte.
_UNIT = 256
# A collective call moves a step per test, so each look at a request tests it for this long.
_TEST_SECONDS = 50e-6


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
    sys.stdout.flush()
    sys.stderr.flush()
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


def _units(size: int) -> int:
    return -(-size // _UNIT)


def _layout(sizes: Sequence[int]) -> tuple[list[int], list[int]]:
    counts = [_units(size) for size in sizes]
    return counts, list(accumulate(counts[:-1], initial=0))


class MpiWorld(World):
    def __init__(self, comm: Any) -> None:
        """Takes over a communicator that nothing else uses."""
        super().__init__(comm.rank, comm.size)
        self.threads_allowed = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._comm = comm
        self._unit = MPI.BYTE.Create_contiguous(_UNIT).Commit()
        self._sending: list[tuple[MPI.Request, bytes]] = []

    @classmethod
    def beside(cls, comm: MPI.Intracomm) -> "MpiWorld":
        """A world on a duplicate, so that our messages never meet the caller's."""
        duplicate, request = comm.Idup()
        poll(request.Test)
        return cls(duplicate)

    def first(self, count: int) -> "MpiWorld | None":
        """A world of the first `count` ranks; None on the others. Collective."""
        self.barrier()
        comm = self._comm.Split(0 if self.rank < count else MPI.UNDEFINED, self.rank)
        return MpiWorld(comm) if self.rank < count else None

    def close(self) -> None:
        poll(lambda: all(request.Test() for request, _ in self._sending))
        self._unit.Free()
        self._comm.Free()

    def _finish(self, request: MPI.Request) -> None:
        def done() -> bool:
            until = time.monotonic() + _TEST_SECONDS
            while not (finished := request.Test()) and time.monotonic() < until:
                os.sched_yield()
            return finished

        poll(done, self._tick)

    def _transfer(self, request: MPI.Request) -> None:
        """Every rank is known to be in this call, so naps would only slow the data down."""
        while not request.Test():
            os.sched_yield()

    def _post(self, rank: int, message: bytes) -> None:
        self._sending.append((self._comm.Isend(message, rank), message))

    def _collect(self) -> list[tuple[int, Buffer]]:
        self._sending = [sending for sending in self._sending if not sending[0].Test()]
        arrived: list[tuple[int, Buffer]] = []
        status = MPI.Status()
        # A first probe may only fetch a message off the wire, for the second to see.
        while self._comm.Iprobe(status=status) or self._comm.Iprobe(status=status):
            message = bytearray(status.Get_count())
            self._comm.Recv(message, status.source)
            arrived.append((status.source, message))
        return arrived

    def _any(self, vote: bool) -> bool:
        votes = array("i", [vote])
        self._finish(self._comm.Iallreduce(MPI.IN_PLACE, votes, MPI.MAX))
        return bool(votes[0])

    def _swap_counts(self, counts: Sequence[int]) -> list[int]:
        given, got = array("q", counts), array("q", counts)
        self._finish(self._comm.Ialltoall(given, got))
        return got.tolist()

    def _alltoall(self, parcels: Sequence[bytes]) -> list[Buffer]:
        sizes_out = [len(parcel) for parcel in parcels]
        sizes_in = self._swap_counts(sizes_out)
        given = b"".join([piece for parcel in parcels for piece in (parcel, bytes(-len(parcel) % _UNIT))])
        counts, starts = _layout(sizes_in)
        # Never empty: two empty buffers can share an address, which Open MPI takes for a call in place, and hangs.
        got = memoryview(bytearray(max(1, sum(counts)) * _UNIT))
        self._transfer(
            self._comm.Ialltoallv([given, _layout(sizes_out), self._unit], [got, (counts, starts), self._unit])
        )
        return [got[start * _UNIT : start * _UNIT + size] for start, size in zip(starts, sizes_in)]

    def _broadcast(self, parcel: bytes) -> Buffer:
        size = array("q", [len(parcel)])
        self._finish(self._comm.Ibcast(size))
        padded = bytearray(_units(size[0]) * _UNIT)
        padded[: len(parcel)] = parcel
        self._transfer(self._comm.Ibcast([padded, self._unit]))
        return memoryview(padded)[: size[0]]

    def _abort(self, error: MapducerError) -> NoReturn:
        notice(f"{error}\nAnother rank is stuck in user code, so the job is being aborted.")
        abort(error.exit_status)
