"""The nodes that move records between partitions."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from mapducer.api.dataset.nodes import Input, Node, Partitioner, Stored
from mapducer.api.dataset.session import Session
from mapducer.api.dataset.shared import Sealed
from mapducer.base.units import MIB
from mapducer.runtime.schedule import Task
from mapducer.runtime.shuffle import Router, Shuffle
from mapducer.shuffle import ordering
from mapducer.shuffle.group import groups
from mapducer.shuffle.sort import sample_keys, sorted_pairs
from mapducer.storage import columns
from mapducer.storage.columns import Column, Indices
from mapducer.storage.drain import drain
from mapducer.storage.pairs import Pairs, rechunk
from mapducer.storage.spool import Pile

_SAMPLES_PER_RANGE = 60


class Shuffled(Stored):
    """Its parents' records are pairs. Partition p lives on rank p modulo the ranks."""

    def __init__(self, name: str, parents: Sequence[Node], partitions: int, ranks: int) -> None:
        self._size = sum(sum(parent.sizes) for parent in parents)
        homes = [partition % ranks for partition in range(partitions)]
        super().__init__(name, parents, homes, [max(1, self._size // partitions)] * partitions)

    def to_fill(self, wanted: set[int]) -> set[int]:
        return set() if self.ready else set(range(self.partitions))

    def inputs(self, partition: int) -> Iterable[Input]:
        """All the parents' partitions, charged to the first: the node is only ever filled whole."""
        if partition:
            return []
        return [(place, at) for place, parent in enumerate(self.parents) for at in range(parent.partitions)]

    def fill(self, partitions: list[int], session: Session) -> None:
        session.forget(self.id)  # of a failed attempt
        router = self._router()
        for parent in self.parents:
            shuffle = Shuffle(session.worker, router)
            session.shuffles.setdefault(self.id, []).append(shuffle)
            parent.run(session, "map", None, partial(self._write, session, shuffle))
            shuffle.exchange()

    def _write(self, session: Session, shuffle: Shuffle, partition: int, records: Iterator[Any]) -> None:
        shuffle.write(partition, drain(records, session.worker.tick))

    def _buckets(self, session: Session, partition: int) -> list[list[Pile]]:
        """For each of the partition's buckets, a pile for each parent."""
        shuffles = session.shuffles[self.id]
        return [[shuffle.pile(bucket) for shuffle in shuffles] for bucket in shuffles[0].buckets(partition)]

    @abstractmethod
    def _router(self) -> Router: ...


class Moved(Shuffled):
    """From pairs of (partition, record), each record in the partition that it names."""

    def _router(self) -> Router:
        return Router(self.partitions, lambda pairs: pairs.keys.to_numpy())

    def records(self, session: Session, partition: int) -> Iterator[Any]:
        return session.values_in(self._buckets(session, partition)[0][0])


class Partitioned(Shuffled):
    """Pairs in their keys' partitions, in input order."""

    partitioner: Partitioner

    def __init__(self, name: str, parents: Sequence[Node], partitioner: Partitioner, ranks: int) -> None:
        super().__init__(name, parents, partitioner.partitions, ranks)
        self.partitioner = partitioner

    def _router(self) -> Router:
        if not self.partitioner.function:
            return Router(self.partitions)
        function, count = self.partitioner.function.open(), self.partitions

        def route(pairs: Pairs) -> Indices:
            keys = chain.from_iterable(columns.decode(run.keys) for run in pairs.runs())
            return np.array([function(key) % count for key in keys], np.intp)

        return Router(count, route)

    def records(self, session: Session, partition: int) -> Iterator[Any]:
        return session.pairs_in(self._buckets(session, partition)[0][0])


class Grouped(Partitioned):
    """For each key, a tuple of the key and each parent's list of values."""

    def _router(self) -> Router:
        return super()._router() if self.partitioner.function else Router.for_grouping(self.partitions, self._size)

    def records(self, session: Session, partition: int) -> Iterator[Any]:
        slices = (sliced for piles in self._buckets(session, partition) for sliced in groups(session.worker, piles))
        return chain.from_iterable(zip(columns.decode(keys), *sides) for keys, sides in slices)


class Aggregated(Grouped):
    """For each key, what an aggregator makes of its values."""

    def __init__(self, name: str, parent: Node, partitioner: Partitioner, ranks: int, make: Callable[[], Any]) -> None:
        super().__init__(name, [parent], partitioner, ranks)
        self._make = Sealed(make)

    def _write(self, session: Session, shuffle: Shuffle, partition: int, records: Iterator[Any]) -> None:
        worker = session.worker
        shuffle.write(partition, self._make.open()().combine(worker, drain(records, worker.tick)))

    def records(self, session: Session, partition: int) -> Iterator[Any]:
        aggregator, buckets = self._make.open()(), self._buckets(session, partition)
        return session.pairs_in(pairs for (pile,) in buckets for pairs in aggregator.results(session.worker, pile))


class Sorted(Shuffled):
    """Pairs, or only their values, in ranges of keys."""

    def __init__(self, name: str, parent: Node, partitions: int, ranks: int, descending: bool, keyed: bool) -> None:
        super().__init__(name, [parent], partitions, ranks)
        self._descending, self._keyed = descending, keyed
        self._fanout = Router.for_grouping(partitions, self._size // 2).fanout
        self._cuts: Column = None

    def fill(self, partitions: list[int], session: Session) -> None:
        """The ranges come from a sample, so the input is held until all of it has been seen."""
        worker, world = session.worker, session.worker.world
        session.forget(self.id)
        held = session.piles[self.id] = {}

        def hold(partition: int, records: Iterator[Any]) -> None:
            pile = held.setdefault(partition, Pile(worker.spool))
            pile.free()
            pile.extend(rechunk(drain(records, worker.tick), worker.budget.chunk))

        self.parents[0].run(session, "map", None, hold)
        self._cuts = self._choose_cuts(session, list(held.values()))
        shuffle = Shuffle(worker, self._router())
        session.shuffles[self.id] = [shuffle]
        owners = {number: rank for rank, numbers in enumerate(world.allgather(list(held))) for number in numbers}

        def route(task: Task) -> None:
            shuffle.write(task.number, held[task.number])
            held.pop(task.number).free()

        worker.run_tasks("route", [Task(number, rank=rank) for number, rank in sorted(owners.items())], route)
        shuffle.exchange()

    def _choose_cuts(self, session: Session, piles: list[Pile]) -> Any:
        world, ranges = session.worker.world, self.partitions * self._fanout
        mine = Pile(session.worker.spool)
        mine.entries = [entry for pile in piles for entry in pile.entries]
        rows, size = (max(1, sum(counts)) for counts in zip(*world.allgather((mine.rows, mine.size))))
        wanted = min(ranges * _SAMPLES_PER_RANGE, max(ranges, 64 * MIB * rows // size))
        blocks = world.gather(Pairs(sample_keys(mine, -(-wanted * mine.rows // rows))).to_block())
        cuts = ordering.splitters(Pairs.concat(block.to_pairs() for block in blocks).keys, ranges)
        return world.broadcast(Pairs(cuts).to_block()).to_pairs().keys

    def _router(self) -> Router:
        cuts, ranges, descending = self._cuts, self.partitions * self._fanout, self._descending

        def route(pairs: Pairs) -> Indices:
            # With fewer cuts than were asked for, as when keys repeat, the ranges still span all partitions.
            places: Indices = ordering.locate(pairs.keys, cuts) // 2 * ranges // (len(cuts) + 1)
            return ranges - 1 - places if descending else places

        return Router(self.partitions, route, self._fanout)

    def records(self, session: Session, partition: int) -> Iterator[Any]:
        buckets = self._buckets(session, partition)
        ordered = (pairs for (pile,) in buckets for pairs in sorted_pairs(session.worker, pile, self._descending))
        return session.pairs_in(ordered) if self._keyed else session.values_in(ordered)
