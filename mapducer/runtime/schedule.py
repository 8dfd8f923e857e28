"""Which rank runs which task: an even scatter by size, then idle ranks ask busy ones for more."""

import heapq
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from mapducer.cluster.world import World

_ASK_EVERYONE_UP_TO = 16
_ANSWER_SECONDS = 0.05


class Task(NamedTuple):
    number: int  # orders the tasks' output, whichever ranks ran them
    work: Any = None
    size: int = 1  # a guess of the cost, in bytes for tasks that read files
    rank: int | None = None  # set if the task needs data that only this rank holds


def scatter(tasks: Sequence[Task], ranks: int) -> list[list[Task]]:
    """Each rank's tasks: the biggest first, each to the least loaded rank."""
    shares: list[list[Task]] = [[] for _ in range(ranks)]
    for task in tasks:
        if task.rank is not None:
            shares[task.rank].append(task)
    loads = sorted((sum(task.size + 1 for task in share), rank) for rank, share in enumerate(shares))
    for task in sorted((task for task in tasks if task.rank is None), key=lambda task: -task.size):
        load, rank = loads[0]
        shares[rank].append(task)
        heapq.heapreplace(loads, (load + task.size + 1, rank))
    return shares


class Queue:
    """This rank's tasks, and those that it can take from others once it has none left."""

    def __init__(self, world: World, share: Sequence[Task], topic: str) -> None:
        self.taken = 0
        self._world = world
        self._asks, self._gifts = f"{topic} ask", f"{topic} gift"
        self._pinned = deque(task for task in share if task.rank is not None)
        self._movable = deque(task for task in share if task.rank is None)
        self._asked: set[int] = set()
        self._lock = threading.Lock()
        self._busy = False

    def __iter__(self) -> Iterator[Task]:
        while task := self._next():
            yield task

    def _next(self) -> Task | None:
        self._busy = False
        if not (self._pinned or self._movable):
            for rank in self._neighbours() - self._asked:
                self._asked.add(rank)
                self._world.post(rank, self._asks)
            self._world.wait_until(lambda: self._movable or not self._asked)
        with self._lock:
            tasks = self._pinned or self._movable
            self._busy = bool(tasks)
            return tasks.popleft() if tasks else None

    def _neighbours(self) -> set[int]:
        """In a big job, ranks at doubling distances: work spreads in log(ranks) steps."""
        rank, size = self._world.rank, self._world.size
        steps = range(1, size) if size <= _ASK_EVERYONE_UP_TO else [1 << bit for bit in range((size - 1).bit_length())]
        return {(rank + step) % size for step in steps}

    def _attend(self) -> None:
        with self._lock:
            for giver, tasks in self._world.messages(self._gifts):
                self._movable += tasks
                self._asked.discard(giver)
                self.taken += len(tasks)
            if askers := [rank for rank, _ in self._world.messages(self._asks)]:
                # Dealt like cards, since slow tasks tend to sit together. An idle rank keeps the first.
                hands = [*askers, None] if self._busy else [None, *askers]
                tasks = list(self._movable)
                for seat, asker in enumerate(hands):
                    if asker is None:
                        self._movable = deque(tasks[seat :: len(hands)])
                    else:
                        self._world.post(asker, self._gifts, tasks[seat :: len(hands)])

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Answer other ranks, from a thread where the world allows it, as user code may not yield for long."""
        over = threading.Event()

        def answer() -> None:
            while not over.wait(_ANSWER_SECONDS):
                self._world.attend()

        thread = threading.Thread(target=answer, daemon=True)
        with self._world.attending(self._attend):
            if self._world.threads_allowed:
                thread.start()
            try:
                yield
            finally:
                over.set()
                if thread.ident:
                    thread.join()
