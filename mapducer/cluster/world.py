"""What ranks can do together, and the one way they fail together.

Every collective call starts with the same vote: has anyone failed? A failing rank tells the others
and casts that vote too, so it meets them whichever call they are in, and nothing is left half-posted.
"""

import pickle
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from mapducer.base.errors import JobInterrupted, MapducerError, describe
from mapducer.cluster import signals

T = TypeVar("T")
Buffer = bytes | bytearray | memoryview

GRACE_SECONDS = 10.0
_ALARM = "alarm"


class PeerFailed(BaseException):
    """Unwinds this rank because another one failed."""


@dataclass
class Traffic:
    collective_calls: int = 0
    messages_sent: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0


def dumps(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


class World(ABC):
    threads_allowed = True  # may a second thread post and read messages?

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.phase: str | None = None  # named in errors
        self.traffic = Traffic()
        self._hosts: list[str] = []
        self._lock = threading.RLock()
        self._attendants: list[Callable[[], None]] = []
        self._reset()

    def _reset(self) -> None:
        self._inbox: defaultdict[str, list[tuple[int, Any]]] = defaultdict(list)
        self._posted = [0] * self.size
        self._collected = 0
        self._alarmed_at: float | None = None
        self._failure_agreed = False
        self._drained = False

    # The transport. Its collective calls invoke `_tick` while they wait.

    @abstractmethod
    def _post(self, rank: int, message: bytes) -> None: ...

    @abstractmethod
    def _collect(self) -> list[tuple[int, Buffer]]: ...

    @abstractmethod
    def _any(self, vote: bool) -> bool: ...

    @abstractmethod
    def _swap_counts(self, counts: Sequence[int]) -> list[int]: ...

    @abstractmethod
    def _alltoall(self, parcels: Sequence[bytes]) -> list[Buffer]: ...

    @abstractmethod
    def _broadcast(self, parcel: bytes) -> Buffer: ...

    @abstractmethod
    def _abort(self, error: MapducerError) -> NoReturn: ...

    # Collective calls

    def barrier(self) -> None:
        self.check()
        self.traffic.collective_calls += 1
        if self._any(False):
            self._failure_agreed = True
            raise PeerFailed

    def any(self, vote: bool) -> bool:
        self.barrier()
        return self._any(vote)

    def swap_counts(self, counts: Sequence[int]) -> list[int]:
        """Give each rank one number, and get one from each."""
        self.barrier()
        return self._swap_counts(counts)

    def alltoall(self, parcels: Sequence[bytes]) -> list[Buffer]:
        """Give each rank one parcel, which may be empty, and get one from each."""
        self.barrier()
        received = self._alltoall(parcels)
        self.traffic.messages_sent += sum(map(bool, parcels))
        self.traffic.bytes_sent += sum(map(len, parcels))
        self.traffic.bytes_received += sum(map(len, received))
        return received

    def broadcast(self, value: T) -> T:
        """Rank 0's value, on every rank."""
        parcel = dumps(value) if self.rank == 0 and self.size > 1 else b""
        self.barrier()
        parcel_here = self._broadcast(parcel)
        self.traffic.bytes_sent += len(parcel)
        self.traffic.bytes_received += len(parcel_here) - len(parcel)
        return pickle.loads(parcel_here) if self.rank else value

    def gather(self, value: T) -> list[T]:
        """Every rank's value on rank 0, and an empty list elsewhere."""
        parcels = self.alltoall([dumps(value) if self.rank else b""] + [b""] * (self.size - 1))
        return [] if self.rank else [value, *map(pickle.loads, parcels[1:])]

    def allgather(self, value: T) -> list[T]:
        return self.broadcast(self.gather(value))

    def hosts(self) -> list[str]:
        """Each rank's host. Collective."""
        self._hosts = self._hosts or self.allgather(socket.gethostname())
        return self._hosts

    def ranks_on_node(self) -> list[int]:
        """This rank and its neighbours. Collective."""
        hosts = self.hosts()
        return [rank for rank, host in enumerate(hosts) if host == hosts[self.rank]]

    # Small messages between two ranks

    def post(self, rank: int, topic: str, body: object = None) -> None:
        with self._lock:
            self._posted[rank] += 1
            self.traffic.messages_sent += 1
            self._post(rank, dumps((topic, body)))

    def messages(self, topic: str) -> list[tuple[int, Any]]:
        """Take what has arrived on a topic, as (sender, body)."""
        with self._lock:
            return self._inbox.pop(topic, [])

    @contextmanager
    def attending(self, attendant: Callable[[], None]) -> Iterator[None]:
        """Call `attendant` whenever this rank looks at its messages."""
        self._attendants.append(attendant)
        try:
            yield
        finally:
            self._attendants.remove(attendant)

    def attend(self) -> None:
        with self._lock:
            for sender, message in self._collect():
                topic, body = pickle.loads(message)
                self._inbox[topic].append((sender, body))
                self._collected += 1
            for attendant in self._attendants:
                attendant()

    def check(self) -> None:
        """Attend to messages, and unwind if the job is over. Call it between batches."""
        self.attend()
        signals.check()
        if self._inbox.get(_ALARM):
            raise PeerFailed

    def wait_until(self, done: Callable[[], object]) -> None:
        """Wait for something that an attendant brings about."""
        poll(done, self.check)

    # Failure

    def run(self, work: Callable[[], T]) -> T:
        """Run `work` on this rank. If it fails on any rank, raise the same error on all."""
        self.phase = None
        failed = True
        try:
            result = work()
            self.barrier()
            failed = False
        except PeerFailed:
            pass
        except signals.Stop as stop:
            self._raise_alarm(JobInterrupted(stop.number))
        except BaseException as error:
            self._raise_alarm(describe(error, self.phase, self.rank))
        if failed and not self._failure_agreed:
            self._any(True)
        self._failure_agreed = True  # from here on no alarm is raised and no deadline runs
        self._drain_messages()
        first = self._first_alarm()
        self._reset()
        if not failed:
            return result
        assert first
        if isinstance(first[1], JobInterrupted):
            signals.forget()
        first[1].silent = self.rank != 0
        raise first[1]

    def _first_alarm(self) -> tuple[int, MapducerError] | None:
        return min(self._inbox.get(_ALARM, ()), key=lambda alarm: alarm[0], default=None)

    def _raise_alarm(self, error: MapducerError) -> None:
        if not self._inbox.get(_ALARM):
            self._inbox[_ALARM].append((self.rank, error))
            for rank in range(self.size):
                if rank != self.rank:
                    self.post(rank, _ALARM, error)

    def _tick(self) -> None:
        if self._drained:  # whatever arrives now is from a rank that has begun the next run
            return
        self.attend()
        if self._failure_agreed:
            return
        if number := signals.pending():
            self._raise_alarm(JobInterrupted(number))
        if first := self._first_alarm():
            self._alarmed_at = self._alarmed_at or time.monotonic()
            # The others wait longer than the failing rank, so that the error is printed once.
            if time.monotonic() - self._alarmed_at > GRACE_SECONDS * (1 if first[0] == self.rank else 2):
                self._abort(first[1])

    def _drain_messages(self) -> None:
        """Receive all that was posted, so that every rank sees the same alarms and none outlives the run."""
        expected = sum(self._swap_counts(self._posted))
        poll(lambda: self._collected == expected, self.attend)
        self._drained = True
        self._any(False)


def poll(done: Callable[[], object], meanwhile: Callable[[], None] = lambda: None) -> None:
    """Wait without spinning: the longer the wait so far, the longer the naps."""
    started = time.monotonic()
    while not done():
        meanwhile()
        time.sleep(min((time.monotonic() - started) / 16, 0.02))
