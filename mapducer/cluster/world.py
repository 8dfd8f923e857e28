"""What ranks can do together, and the one way they fail together.

Everything is made of messages between two ranks. A collective call is a wave up a tree and a wave back
down, so no rank leaves one before all have entered it. A failing rank raises an alarm, which spreads along
the same tree and unwinds the others from whichever call they wait in. All then meet at the end of `run`.
"""

import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from mapducer.base import syncing
from mapducer.base.errors import JobInterrupted, MapducerError, describe
from mapducer.base.units import MIB
from mapducer.cluster import signals, tree
from mapducer.cluster.mailbox import Mailbox, Traffic, dumps
from mapducer.cluster.transport import Buffer, Transport
from mapducer.cluster.tree import Tree

__all__ = ["GRACE_SECONDS", "PeerFailed", "Traffic", "World", "dumps"]

T = TypeVar("T")

GRACE_SECONDS = 10.0  # after a failure, how long user code may keep a rank from stopping
_LONGEST_SYNC_SECONDS = 600.0  # and how long a filesystem may
_WORTH_SHARING = MIB
_SHARED_PIECE = 8 * MIB
_ALARM, _SYNCING, _WAVE, _LAST_WAVE, _PARCEL, _PIECE = "alarm", "syncing", "wave", "last wave", "parcel", "piece"


class PeerFailed(BaseException):
    """Unwinds this rank because the job has failed."""


class _Alarm(NamedTuple):
    rank: int
    error: MapducerError


class World:
    def __init__(self, transport: Transport) -> None:
        self.rank, self.size = transport.rank, len(transport.hosts)
        self.threads_allowed = transport.threads_allowed  # may a second thread post and attend?
        self.phase: str | None = None  # named in errors
        self.lock = threading.RLock()  # held while attendants run
        self._transport = transport
        self._mailbox = Mailbox(transport)
        self._tree = tree.tree_over(tree.stretches(transport.hosts), self.rank)
        self._attendants: list[Callable[[], None]] = []
        self._reset()

    def _reset(self) -> None:
        self._topics = 0
        self._alarm: _Alarm | None = None
        self._alarmed_at = self._grace_from = 0.0
        self._all_stopped = False

    @property
    def traffic(self) -> Traffic:
        return self._mailbox.traffic

    @traffic.setter
    def traffic(self, traffic: Traffic) -> None:
        self._mailbox.traffic = traffic

    def hosts(self) -> list[str]:
        """Each rank's host."""
        return self._transport.hosts

    @cached_property
    def nodes(self) -> list[list[int]]:
        """The ranks of each node."""
        return tree.nodes(self.hosts())

    def ranks_on_node(self) -> list[int]:
        """This rank and its neighbours."""
        return next(ranks for ranks in self.nodes if self.rank in ranks)

    # Collective calls

    def barrier(self) -> None:
        self.any(False)

    def any(self, vote: bool) -> bool:
        return self._down(self._up(bool(vote), any))

    def broadcast(self, value: T) -> T:
        """Rank 0's value, on every rank."""
        parcel = dumps(value) if self.rank == 0 and self.size > 1 else b""
        self._up(None, _nothing)
        received = self._down(pickle.PickleBuffer(parcel), pickle.PickleBuffer)
        return pickle.loads(received) if self.rank else value

    def reduce(self, value: T, merge: Callable[[T, T], T]) -> T:
        """On rank 0, all values merged in the order of ranks. What other ranks get means nothing."""
        self.check()
        self.traffic.collective_calls += 1
        for child in self._tree.children:
            value = merge(value, pickle.loads(self._take(_WAVE, child)))
        if self._tree.parent is not None:
            self.post(self._tree.parent, _WAVE, pickle.PickleBuffer(dumps(value)))
        self._down(None)
        return value

    def gather(self, value: T) -> list[T]:
        """Every rank's value on rank 0, and an empty list elsewhere."""
        parcels = self._up([dumps(value) if self.rank else b""], lambda lists: list(chain.from_iterable(lists)))
        self._down(None)
        return [] if self.rank else [value, *map(pickle.loads, parcels[1:])]

    def allgather(self, value: T) -> list[T]:
        return self.broadcast(self.gather(value))

    def scatter(self, values: Sequence[T] | None) -> T:
        """Give each rank its item of rank 0's list. What the others pass is ignored."""
        parcels = [b"", *map(dumps, values[1:])] if values and not self.rank else []
        self._up(None, _nothing)
        if self._tree.parent is not None:
            parcels = self._take(_WAVE, self._tree.parent)
        for child in reversed(self._tree.children):  # a child's subtree is the ranks up to the next child
            self.post(child, _WAVE, parcels[child - self.rank :])
            del parcels[child - self.rank :]
        self._flush(self.check)
        return values[0] if values and not self.rank else pickle.loads(parcels[0])

    def alltoall(self, parcels: Sequence[bytes]) -> list[Buffer]:
        """Give each rank one parcel, which may be empty, and get one from each. It costs ranks² messages."""
        self.barrier()
        for step in range(1, self.size):
            peer = (self.rank + step) % self.size
            self.post(peer, _PARCEL, pickle.PickleBuffer(parcels[peer]))
        received = [parcels[rank] if rank == self.rank else self._take(_PARCEL, rank) for rank in range(self.size)]
        self._flush(self.check)
        return received

    def share(self, value: T) -> T:
        """A copy of rank 0's value on every rank. It crosses the network once for each node.

        Its numpy and Arrow data is held once on each node, until a rank writes to it.
        """
        buffers: list[pickle.PickleBuffer] = []
        head = b"" if self.rank else pickle.dumps(value, 5, buffer_callback=buffers.append)
        parts: Sequence[Buffer] = [head, *(buffer.raw() for buffer in buffers)]
        sizes = self.broadcast(list(map(len, parts)))
        by_node = tree.tree_over(self.nodes, self.rank)
        if sum(sizes[1:]) < _WORTH_SHARING:
            parts = self._down(list(map(pickle.PickleBuffer, parts)), _each_uncopied, by_node)
            parts = [parts[0], *map(bytearray, parts[1:])]
        else:
            parts = self._share_on_nodes(parts, sizes)
        return pickle.loads(parts[0], buffers=parts[1:])  # type: ignore[no-any-return]

    def _share_on_nodes(self, parts: Sequence[Buffer], sizes: list[int]) -> Sequence[Buffer]:
        from mapducer.cluster.node_memory import NodeMemory

        def fetch(memory: NodeMemory, along: Tree) -> None:
            for start, end in memory.spans(_SHARED_PIECE):
                if along.parent is not None:
                    memory.write(start, self._take(_PIECE, along.parent))
                for child in along.children:
                    self.post(child, _PIECE, pickle.PickleBuffer(memory.read(start, end)))
                    self._flush(self.check)

        first, *others = self.ranks_on_node()
        with ExitStack() as stack:
            if self.rank == first:
                memory = stack.enter_context(closing(NodeMemory(sizes)))
                if not self.rank:
                    memory.fill(parts)
                fetch(memory, tree.tree_over([node[:1] for node in self.nodes], self.rank))
                for rank in others:
                    self.post(rank, _PIECE, memory.address)
                if cut_off := [rank for rank in others if not self._take(_PIECE, rank)]:
                    fetch(memory, Tree(None, cut_off))
            else:
                try:
                    memory, reached = NodeMemory(sizes, self._take(_PIECE, first)), True
                except OSError:  # each rank is in a container of its own, say
                    memory, reached = NodeMemory(sizes), False
                stack.enter_context(closing(memory))
                self.post(first, _PIECE, reached)
                if not reached:
                    fetch(memory, Tree(first, []))
            self.barrier()
            return memory.map()

    def _up(self, value: T, merge: Callable[[list[T]], T]) -> T:
        """Merge this rank's value with those of its subtree, and pass the result on."""
        self.check()
        self.traffic.collective_calls += 1
        value = merge([value, *(self._take(_WAVE, child) for child in self._tree.children)])
        if self._tree.parent is not None:
            self.post(self._tree.parent, _WAVE, value)
        return value

    def _down(self, value: T, wrap: Callable[[Any], T] = lambda value: value, along: Tree | None = None) -> T:
        """The root's value. `wrap` readies it to be passed on."""
        parent, children = along or self._tree
        topic = _PIECE if along else _WAVE
        if parent is not None:
            value = wrap(self._take(topic, parent))
        for child in reversed(children):  # the biggest subtrees first
            self.post(child, topic, value)
        self._flush(self.check)
        return value

    def _take(self, topic: str, sender: int, meanwhile: Callable[[], None] | None = None) -> Any:
        """Wait for one rank's next message on a topic."""
        inbox = self._mailbox.inbox[topic]
        self._wait(lambda: sender in (message[0] for message in inbox), meanwhile or self.check)
        with self.lock:
            return inbox.pop([message[0] for message in inbox].index(sender))[1]

    def _flush(self, meanwhile: Callable[[], None]) -> None:
        """Other ranks must not have to wait for this one's user code to yield."""
        self._wait(lambda: not self._transport.sending, meanwhile)

    def _wait(self, done: Callable[[], object], meanwhile: Callable[[], None]) -> None:
        started = time.monotonic()
        while not done():
            meanwhile()
            if done():
                return
            self._transport.idle(time.monotonic() - started)

    # Messages between two ranks

    def new_topic(self) -> str:
        """A topic of its own. Every rank must ask at the same point of a run."""
        self._topics += 1
        return f"topic {self._topics}"

    def post(self, rank: int, topic: str, body: object = None) -> None:
        """Send without waiting. Big buffers in `body` are not copied, so they must not change afterwards."""
        with self.lock:
            self._mailbox.post(rank, topic, body)

    def messages(self, topic: str) -> list[tuple[int, Any]]:
        """Take what has arrived on a topic, as (sender, body)."""
        with self.lock:
            return self._mailbox.inbox.pop(topic, [])

    @contextmanager
    def attending(self, attendant: Callable[[], None]) -> Iterator[None]:
        """Call `attendant` whenever this rank looks at its messages. If it raises, the job fails."""
        with self.lock:
            self._attendants.append(attendant)
        try:
            yield
        finally:
            with self.lock:
                self._attendants.remove(attendant)

    def attend(self) -> None:
        """Look at messages, from any thread. It raises nothing, so that no task can catch the engine's error."""
        with self.lock:
            try:  # quicker than `failing_the_job`, and waiting ranks come here often
                self._mailbox.collect()
                for sender, alarm in self._mailbox.inbox.pop(_ALARM, ()):
                    self._spread(alarm, sender)
                for sender, _ in self._mailbox.inbox.pop(_SYNCING, ()):
                    self._renew_grace(sender)
                for attendant in self._attendants:
                    if not self._alarm:
                        attendant()
            except Exception as error:
                self._fail(error)

    def check(self) -> None:
        """Attend to messages, and unwind if the job is over. Call it between batches."""
        self.attend()
        signals.check()
        if self._alarm:
            raise PeerFailed

    def wait_until(self, done: Callable[[], object]) -> None:
        """Wait for something that an attendant brings about."""
        self._wait(done, self.check)

    # Failure

    def run(self, work: Callable[[], T]) -> T:
        """Run `work` on this rank. If it fails on any rank, raise the same error on all."""
        self.phase = None
        try:
            with syncing.showing_life(self._still_syncing) if self.size > 1 else nullcontext():
                result = work()
            self.check()
        except PeerFailed:
            pass
        except signals.Stop as stop:
            self._raise_alarm(JobInterrupted(stop.number))
        except BaseException as error:
            self._fail(error)
        alarm = self._meet()
        with self.lock:
            self._mailbox.end_run()
            self._reset()
        if not alarm:
            return result
        if isinstance(alarm.error, JobInterrupted):
            signals.forget()
        alarm.error.silent = self.rank != 0
        raise alarm.error

    @contextmanager
    def failing_the_job(self) -> Iterator[None]:
        """Turn an error into an alarm, on which the next `check` unwinds."""
        try:
            yield
        except Exception as error:
            self._fail(error)

    def _meet(self) -> _Alarm | None:
        """Wait until all ranks have stopped and no message is under way. Gives the alarm of the lowest rank."""
        parent, children = self._tree
        agreed, under_way = None, 1
        while under_way:
            reports = [self._take(_LAST_WAVE, child, self._watch) for child in children]
            with self.lock:
                alarms = filter(None, [agreed if self._all_stopped else self._alarm, *(one for one, _ in reports)])
                first = min(alarms, key=lambda alarm: alarm.rank, default=None)
                report = first, self._mailbox.balance + sum(balance for _, balance in reports)
                if parent is not None:
                    self._mailbox.post(parent, _LAST_WAVE, report, counted=False)
            if parent is not None:
                report = self._take(_LAST_WAVE, parent, self._watch)
            # Until it knows that all have stopped, a rank may pass an alarm on after it has given its balance.
            agreed, under_way = report[0], report[1] or int(bool(report[0]) and not self._all_stopped)
            with self.lock:
                self._all_stopped = True
                for child in reversed(children):
                    self._mailbox.post(child, _LAST_WAVE, report, counted=False)
            self._flush(self._watch)
            self.attend()
        return agreed

    def _fail(self, error: BaseException) -> None:
        self._raise_alarm(describe(error, self.phase, self.rank))

    def _raise_alarm(self, error: MapducerError) -> None:
        self._spread(_Alarm(self.rank, error), self.rank)

    def _spread(self, alarm: _Alarm, sender: int) -> None:
        """Pass on the first alarm only, so that at most two cross each edge however many ranks fail."""
        with self.lock:
            if not self._alarm:
                self._alarm = alarm
                self._alarmed_at = self._grace_from = time.monotonic()
                self._pass_on(_ALARM, alarm, sender)

    def _pass_on(self, topic: str, body: object, sender: int) -> None:
        for rank in self._tree.neighbours:
            if rank != sender and not self._all_stopped:
                self.post(rank, topic, body)

    def _still_syncing(self) -> None:
        with signals.interruptible(False) if signals.pending() is None else nullcontext(), self.lock:
            self.attend()
            self._renew_grace(self.rank)

    def _renew_grace(self, sender: int) -> None:
        now = time.monotonic()
        if self._alarm and self._grace_from + GRACE_SECONDS / 4 < now < self._alarmed_at + _LONGEST_SYNC_SECONDS:
            self._grace_from = now
            self._pass_on(_SYNCING, None, sender)

    def _watch(self) -> None:
        """While waiting for the others to stop, end the job if one of them never does."""
        self.attend()
        if self._all_stopped:
            return
        if number := signals.pending():
            self._raise_alarm(JobInterrupted(number))
        if self._alarm:
            # The others wait longer than the failing rank, so that the error is printed once.
            grace = GRACE_SECONDS * (1 if self._alarm.rank == self.rank else 2)
            if time.monotonic() - self._grace_from > grace:
                self._transport.abort(self._alarm.error)


def _nothing(_values: object) -> None:
    return None


def _each_uncopied(buffers: Sequence[Buffer]) -> list[Any]:
    return list(map(pickle.PickleBuffer, buffers))
