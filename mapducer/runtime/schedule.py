"""Which rank runs which task: an even scatter by size, then idle ranks ask busy ones for more."""

import heapq
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from mapducer.cluster.world import World

_ASK_EVERYONE_UP_TO = 16
_ASKS, _GIFTS = "asks for tasks", "gives tasks"


class Task(NamedTuple):
    """Consecutive partitions of a stage."""

    number: int  # its first partition. That orders the tasks' output, whichever ranks ran them
    size: int = 1  # a guess of the cost, in bytes
    rank: int | None = None  # set if it needs data that this rank holds
    partitions: int = 1
    splits: Any = None  # for each Read node's id, a list of (first partition, splits)
    key: Any = None  # what its seal says of its input
    replay: Any = None  # the seal of an earlier run's attempt, whose output is read back

    def paths(self) -> list[str]:
        """The files that it reads."""
        runs = (splits for runs in (self.splits or {}).values() for _, splits in runs)
        return list(dict.fromkeys(chain.from_iterable(map(_paths_of, runs))))


def _paths_of(splits: Any) -> Iterable[str]:
    """A table of files knows its paths without making each split."""
    return splits.paths() if hasattr(splits, "paths") else (path for split in splits for path in split.paths)


def scatter(tasks: Sequence[Task], ranks: int) -> list[list[Task]]:
    """Each rank's tasks: the biggest first, each to the least loaded rank. A lone rank takes them in order."""
    if ranks == 1:
        return [sorted(tasks, key=lambda task: task.number)]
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
    """This rank's tasks, and those that it can take from others once it has none left.

    `attend` must be an attendant of the world, and may run on another thread.
    """

    def __init__(self, world: World, share: Sequence[Task]) -> None:
        self.taken = 0
        self._world = world
        self._pinned = deque(task for task in share if task.rank is not None)
        self._movable = deque(task for task in share if task.rank is None)
        self._asked: set[int] = set()
        self._lock = threading.Lock()
        self._busy = False

    def __iter__(self) -> Iterator[Task]:
        while task := self._next():
            yield task

    def _next(self) -> Task | None:
        task, to_ask = self._take(self._neighbours())
        if task:
            return task
        for rank in to_ask:
            self._world.post(rank, _ASKS)
        found: list[Task] = []

        def settled() -> bool:
            # A gift may still come until every rank that was asked has answered, so look at that first.
            all_answered = not self._asked
            found.extend(filter(None, self._take(set())[:1]))
            return all_answered or bool(found)

        self._world.wait_until(settled)
        return found[0] if found else None

    def _take(self, neighbours: set[int]) -> tuple[Task | None, set[int]]:
        """A task or, if there is none, the ranks to ask. Seeing a task and taking it are one step."""
        with self._lock:
            tasks = self._pinned or self._movable
            self._busy = bool(tasks)
            if tasks:
                return tasks.popleft(), set()
            to_ask = neighbours - self._asked
            self._asked |= to_ask
            return None, to_ask

    def _neighbours(self) -> set[int]:
        """In a big job, ranks at doubling distances: work spreads in log(ranks) steps."""
        rank, size = self._world.rank, self._world.size
        steps = range(1, size) if size <= _ASK_EVERYONE_UP_TO else [1 << bit for bit in range((size - 1).bit_length())]
        return {(rank + step) % size for step in steps}

    def attend(self) -> None:
        """Take in gifts, and share this rank's unstarted tasks with the ranks that ask."""
        with self._lock:
            for giver, tasks in self._world.messages(_GIFTS):
                self._movable += tasks
                self._asked.discard(giver)
                self.taken += len(tasks)
            if askers := [rank for rank, _ in self._world.messages(_ASKS)]:
                # Each gets every n-th task, since slow tasks tend to be neighbours. An idle rank keeps the first.
                takers = [*askers, None] if self._busy else [None, *askers]
                tasks = list(self._movable)
                for place, asker in enumerate(takers):
                    if asker is None:
                        self._movable = deque(tasks[place :: len(takers)])
                    else:
                        self._world.post(asker, _GIFTS, tasks[place :: len(takers)])
