"""The real World on a simulated network, for more ranks and nodes than any machine here could start.

Each rank is a thread, and only one runs at a time. A seeded draw picks the next, and holds messages back for a
while, so a run repeats exactly and each seed tries another order. A hang is found, not waited for.
"""

import random
import threading
from collections import Counter, deque
from unittest import mock

from mapducer.cluster.transport import Transport
from mapducer.cluster.world import World


class Hang(BaseException):
    """Every rank waits, and no message is under way."""


class Aborted(BaseException):
    pass


class SimulatedTransport(Transport):
    threads_allowed = False
    sending = False

    def __init__(self, network, rank):
        self.rank, self.hosts = rank, network.hosts
        self.network = network
        self.incoming = {}  # by sender, since only one sender's messages keep their order
        self.had_news = False
        self.turn = threading.Semaphore(0)

    def send(self, rank, frames):
        self.network.messages[self.rank, rank] += 1
        self.network.bytes[self.rank, rank] += sum(map(len, frames))
        self.network.ranks[rank].incoming.setdefault(self.rank, deque()).append(list(map(bytearray, frames)))
        self.network.wake(rank)

    def receive(self):
        arrived = []
        for sender, queue in list(self.incoming.items()):
            while queue and self.network.random.random() < 0.8:
                arrived.append((sender, queue.popleft()))
            if not queue:
                del self.incoming[sender]
        self.had_news |= bool(arrived)
        return arrived

    def idle(self, waited):
        if self.incoming or self.had_news:  # news may have changed what it waits for
            self.network.wake(self.rank)
        self.had_news = False
        self.await_turn()

    def await_turn(self):
        self.network.pass_turn()
        self.turn.acquire()
        if self.network.failure:
            raise self.network.failure

    def abort(self, error):
        raise Aborted(error)


class Network:
    """Counts messages and bytes by (sender, receiver)."""

    def __init__(self, hosts, seed=0):
        self.hosts, self.random = hosts, random.Random(seed)
        self.messages, self.bytes = Counter(), Counter()
        self.ranks = [SimulatedTransport(self, rank) for rank in range(len(hosts))]
        self.failure = None
        self._ready, self._is_ready = list(range(len(hosts))), [True] * len(hosts)
        self._running = set(self._ready)

    @classmethod
    def of(cls, nodes, ranks_on_node, seed=0):
        return cls([f"node{node}" for node in range(nodes) for _ in range(ranks_on_node)], seed)

    def wake(self, rank):
        if not self._is_ready[rank]:
            self._is_ready[rank] = True
            self._ready.append(rank)

    def pause(self, rank):
        """Let other ranks run, as they would during a task."""
        self.wake(rank)
        self.ranks[rank].await_turn()

    def pass_turn(self):
        while self._ready:
            rank = self._ready.pop(self.random.randrange(len(self._ready)))
            self._is_ready[rank] = False
            if rank in self._running:
                return self.ranks[rank].turn.release()
        if self._running:
            self.failure = self.failure or Hang(sorted(self._running))
            self.ranks[min(self._running)].turn.release()

    def run(self, *works):
        """Each rank's result of `work(world)`, or its error. With several works, a list of them for each rank."""
        results = [[] for _ in self.ranks]

        def live(transport):
            transport.turn.acquire()
            try:
                world = World(transport)
                for work in works:
                    try:
                        results[transport.rank].append(world.run(lambda work=work: work(world)))
                    except Exception as error:
                        results[transport.rank].append(error)
            except BaseException as error:
                self.failure = self.failure or error
            finally:
                self._running.remove(transport.rank)
                self.pass_turn()

        threads = [threading.Thread(target=live, args=(transport,), daemon=True) for transport in self.ranks]
        for thread in threads:
            thread.start()
        # The ranks take turns, so on a busy machine a real grace period would end before each had had its own.
        with mock.patch("mapducer.cluster.world.GRACE_SECONDS", 300):
            self.pass_turn()
            for thread in threads:
                thread.join()
        if self.failure:
            raise AssertionError(repr(self.failure))
        assert not any(transport.incoming for transport in self.ranks), "a message outlived its run"
        return [each if len(works) > 1 else each[0] for each in results]

    def peers(self):
        """How many ranks each one sent to or heard from."""
        return Counter(rank for pair in {frozenset(pair) for pair in self.messages} for rank in pair)

    def bytes_between_nodes(self):
        return sum(size for (sender, rank), size in self.bytes.items() if self.hosts[sender] != self.hosts[rank])
