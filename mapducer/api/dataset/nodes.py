"""The plan: a graph of nodes, each of which can give the records of one of its partitions."""

import itertools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mapducer.api.dataset import pickle_files
from mapducer.api.dataset.session import Session, as_values
from mapducer.api.dataset.shared import Sealed
from mapducer.base.errors import MapducerError, blame
from mapducer.io.listing import Listing
from mapducer.runtime.schedule import Task, scatter
from mapducer.shuffle.sort import sorted_pairs
from mapducer.storage.drain import drain
from mapducer.storage.pairs import rechunk
from mapducer.storage.spool import Pile

Step = Callable[[int, Iterator[Any]], Iterable[Any]]  # from a partition's number and records to records
Input = tuple[int, int]  # a parent's place in `parents`, and one of its partitions

_ids = itertools.count()


class Partitioner(NamedTuple):
    partitions: int
    function: Sealed | None = None  # None is the engine's hash


class Node(ABC):
    partitioner: Partitioner | None = None

    def __init__(self, name: str, parents: Sequence["Node"], homes: Sequence[int | None], sizes: Sequence[int]) -> None:
        self.id = next(_ids)  # always above its parents'
        self.name = name
        self.parents = list(parents)
        self.homes = homes  # for each partition, the rank that holds what it needs, or None if any rank will do
        self.sizes = sizes  # for each partition, a guess at its bytes
        self.depth: int = 1 + max((parent.depth for parent in parents), default=0)  # nested iterators, to read it

    @property
    def partitions(self) -> int:
        return len(self.homes)

    def inputs(self, partition: int) -> Iterable[Input]:
        return [(place, partition) for place in range(len(self.parents))]

    @abstractmethod
    def records(self, session: Session, partition: int) -> Iterator[Any]: ...

    def tasks(self, partitions: Iterable[int] | None = None) -> list[Task]:
        numbers = range(self.partitions) if partitions is None else partitions
        return [Task(number, None, self.sizes[number], self.homes[number]) for number in numbers]

    def run(
        self, session: Session, name: str, partitions: Iterable[int] | None, use: Callable[[int, Iterator[Any]], None]
    ) -> None:
        """Collective. Hand each partition's records to `use`, as one task."""

        def run_task(task: Task) -> None:
            try:
                use(task.number, self.records(session, task.number))
            except BaseException as error:
                blame(error, f"partition {task.number} of {self.name}")
                raise

        session.worker.run_tasks(name, self.tasks(partitions), run_task)


class Source(Node):
    listing: Listing | None = None  # on the driver only

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"listing": None}

    def __init__(
        self, name: str, pieces: Sequence[Any], sizes: Sequence[int], read: Callable[[Any], Iterable[Iterable[Any]]]
    ) -> None:
        """`read(piece)` gives a partition's records, in runs."""
        super().__init__(name, [], [None] * len(pieces), sizes)
        self._pieces, self._read = pieces, read

    def records(self, session: Session, partition: int) -> Iterator[Any]:
        def runs() -> Iterator[Iterable[Any]]:
            for run in self._read(self._pieces[partition]):
                yield run
                session.worker.tick()

        return itertools.chain.from_iterable(runs())


class Piped(Node):
    """Narrow steps, fused into one pass."""

    def __init__(self, name: str, parent: Node, steps: Sequence[Step], partitioner: Partitioner | None) -> None:
        super().__init__(name, [parent], parent.homes, parent.sizes)
        self.depth = parent.depth + len(steps)
        self.partitioner = partitioner
        self._steps = Sealed(steps)

    def records(self, session: Session, partition: int) -> Iterator[Any]:
        records = self.parents[0].records(session, partition)
        for step in self._steps.open():
            records = iter(step(partition, records))
        return records


class Combined(Node):
    """Each partition is made from whole partitions of the parents, all of which one rank can read."""

    def __init__(
        self,
        name: str,
        parents: Sequence[Node],
        inputs: Sequence[Sequence[Input]],
        combine: Callable[..., Iterator[Any]] | None = None,
    ) -> None:
        """`combine` gets a function for each input that opens it. By default the inputs follow each other."""
        homes = [{parents[place].homes[at] for place, at in some} - {None} for some in inputs]
        self.is_readable = all(len(ranks) <= 1 for ranks in homes)
        sizes = [max(1, sum(parents[place].sizes[at] for place, at in some)) for some in inputs]
        super().__init__(name, parents, [min(ranks, default=None) for ranks in homes], sizes)  # type: ignore[type-var]
        self._inputs, self._combine = inputs, combine

    def inputs(self, partition: int) -> Iterable[Input]:
        return self._inputs[partition]

    def records(self, session: Session, partition: int) -> Iterator[Any]:
        openers = [partial(self.parents[place].records, session, at) for place, at in self._inputs[partition]]
        return (
            self._combine(*openers) if self._combine else itertools.chain.from_iterable(opener() for opener in openers)
        )


class SortedWithin(Node):
    """The values of each partition's pairs, by key."""

    def __init__(self, parent: Node, descending: bool) -> None:
        super().__init__("sortWithinPartitions", [parent], parent.homes, parent.sizes)
        self._descending = descending

    def records(self, session: Session, partition: int) -> Iterator[Any]:
        worker, pile = session.worker, Pile(session.worker.spool)
        try:
            pile.extend(rechunk(drain(self.parents[0].records(session, partition), worker.tick), worker.budget.chunk))
            yield from session.values_in(sorted_pairs(worker, pile, self._descending))
        finally:
            pile.free()


class Stored(Node):
    """A node whose partitions a stage of its own computes, and the ranks keep. It ends the fusing."""

    enabled = True

    def __init__(self, name: str, parents: Sequence[Node], homes: Sequence[int | None], sizes: Sequence[int]) -> None:
        super().__init__(name, parents, homes, sizes)
        self.ready: set[int] = set()
        self.depth = 0

    @property
    def is_complete(self) -> bool:
        return self.enabled and len(self.ready) == self.partitions

    def to_fill(self, wanted: set[int]) -> set[int]:
        return wanted - self.ready

    @abstractmethod
    def fill(self, partitions: list[int], session: Session) -> None:
        """Collective."""


class Kept(Stored):
    """A cache, in the spool."""

    def __init__(self, name: str, parent: Node, ranks: int) -> None:
        homes = list(parent.homes)
        for rank, share in enumerate(scatter(parent.tasks(), ranks)):
            for task in share:
                homes[task.number] = rank
        super().__init__(name, [parent], homes, parent.sizes)
        self.partitioner = parent.partitioner

    def fill(self, partitions: list[int], session: Session) -> None:
        if not self.parents:
            raise MapducerError(f"the data of {self.name} was lost with a worker process; use checkpoint() instead")
        parent = self.parents[0]
        parent.homes = self.homes  # a rank's own copy of the node
        parent.run(session, "cache", partitions, partial(self._keep, session))

    def _keep(self, session: Session, partition: int, records: Iterator[Any]) -> None:
        worker = session.worker
        pile = session.piles.setdefault(self.id, {}).setdefault(partition, Pile(worker.spool))
        pile.free()  # of a failed attempt
        pile.extend(rechunk(as_values(records, worker.tick), worker.budget.chunk))

    def records(self, session: Session, partition: int) -> Iterator[Any]:
        if not self.enabled:
            return self.parents[0].records(session, partition)
        return session.values_in(session.piles[self.id][partition])


class Checkpointed(Kept):
    """Computed whole, after which its lineage is cut. With a folder it is kept there, and outlives any rank."""

    def __init__(self, parent: Node, ranks: int, folder: str | None) -> None:
        super().__init__("checkpoint" if folder else "localCheckpoint", parent, ranks)
        self.folder = folder

    def to_fill(self, wanted: set[int]) -> set[int]:
        return set(range(self.partitions)) - self.ready

    def cut_lineage(self) -> None:
        self.parents = []
        for path in map(self.path, range(self.partitions if self.folder else 0)):
            weakref.finalize(self, path.unlink, missing_ok=True)

    def path(self, partition: int) -> Path:
        return Path(self.folder or "", f"{self.id}-{partition}")

    def _keep(self, session: Session, partition: int, records: Iterator[Any]) -> None:
        if not self.folder:
            return super()._keep(session, partition, records)
        with open(self.path(partition), "wb") as file:
            file.writelines(pickle_files.encode(records))

    def records(self, session: Session, partition: int) -> Iterator[Any]:
        if not self.folder:
            yield from super().records(session, partition)
            return
        with open(self.path(partition), "rb") as file:
            for run in pickle_files.decode(file):
                yield from run
                session.worker.tick()


def lineage(roots: Iterable[Node]) -> Iterator[Node]:
    """Each node that reading the roots may touch: their ancestors, but none behind a node that is stored whole."""
    nodes, seen = list(roots), set()
    while nodes:
        node = nodes.pop()
        if node.id not in seen:
            seen.add(node.id)
            yield node
            if not (isinstance(node, Stored) and node.is_complete):
                nodes += node.parents
