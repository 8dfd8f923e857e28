"""Where a stage's tasks put their records: a cache, a shuffle or a sink."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from mapducer.cluster.world import World
from mapducer.plan.interfaces import Form, Sink
from mapducer.plan.nodes import ByRange, Cache, Node, Shuffle
from mapducer.runtime import routing
from mapducer.runtime.attempt import AtPartition, Attempt
from mapducer.runtime.operators import read
from mapducer.runtime.store import Held, Store
from mapducer.shuffle.aggregate import Aggregator
from mapducer.shuffle.exchange import Exchange
from mapducer.storage.pairs import Block, Pairs, rechunk
from mapducer.storage.spool import Pile
from mapducer.storage.workspace import Workspace


class Output(ABC):
    """An attempt is `consume(produce())`. What passes between them can be saved, and replayed to `consume`."""

    cuts: Block | None = None  # a sort's ranges, if they were chosen now
    has_exchange = False

    def __init__(self, node: Node, space: Workspace, store: Store) -> None:
        self.units: dict[int, int] = {}  # the weight of each that this rank has gained
        self._node, self._space, self._store = node, space, store

    @contextmanager
    def running(self, world: World, eager: bool) -> Iterator[None]:
        """Collective, round the stage's tasks. `eager` says that none will be tried again."""
        yield

    @abstractmethod
    def produce(self, attempt: Attempt, summary: list[Any]) -> Iterator[Pairs]:
        """It appends to `summary` whatever else the task gives."""

    @abstractmethod
    def consume(self, attempt: Attempt, batches: Iterator[Pairs], summary: list[Any]) -> list[Any] | None:
        """Keep all of it or, if it raises, none. Gives the task's receipts."""

    def _read(self, attempt: Attempt, partitions: range, form: Form) -> Iterator[Any]:
        # Where files may fail, each partition is read to its end before the next, so that the right one is blamed.
        for some in [range(at, at + 1) for at in partitions] if attempt.max_errors else [partitions]:
            with attempt.blaming(self._node.name):
                yield from read(self._node, attempt, some, form)


class ToCache(Output):
    def __init__(self, node: Node, space: Workspace, store: Store, cache: Cache) -> None:
        super().__init__(node, space, store)
        self._cache = cache

    def produce(self, attempt: Attempt, summary: list[Any]) -> Iterator[Pairs]:
        def batches() -> Iterator[Pairs]:
            rows, form = 0, self._cache.form
            for at in attempt.partitions:
                for item in self._read(attempt, range(at, at + 1), form):
                    rows += len(item)
                    yield item if form is Form.PAIRS else Pairs(pa.nulls(len(item)), item)
                summary.append(rows)

        return rechunk(batches(), self._space.budget.chunk)

    def consume(self, attempt: Attempt, batches: Iterator[Pairs], summary: list[Any]) -> None:
        pile, units = Pile(self._space.spool), self._store.units[self._cache.id]
        try:
            pile.extend(batches)
        except BaseException:
            pile.free()
            raise
        units[attempt.task.number] = Held(pile, [0, *summary])
        self.units[attempt.task.number] = pile.weight


class ToShuffle(Output):
    has_exchange = True
    _aggregator: Aggregator | None = None

    def __init__(self, node: Node, space: Workspace, store: Store, shuffle: Shuffle) -> None:
        super().__init__(node, space, store)
        self._shuffle = shuffle

    @contextmanager
    def running(self, world: World, eager: bool) -> Iterator[None]:
        shuffle, layout, store = self._shuffle, self._shuffle.layout, self._store
        if isinstance(shuffle.routing, ByRange) and shuffle.id not in store.cuts:
            piles = [held.pile for held in store.units[self._node.id].values()]
            self.cuts = routing.choose_cuts(world, piles, layout.partitions * layout.fanout)
            store.cuts[shuffle.id] = self.cuts.to_pairs().keys
        owners = [layout.owner(bucket, world.size) for bucket in range(layout.buckets)]
        self._exchange = Exchange(self._space, world, owners, eager)
        with self._exchange.running():
            yield
        store.units[shuffle.id] = {bucket: Held(pile) for bucket, pile in self._exchange.piles.items()}
        self.units = {bucket: pile.weight for bucket, pile in self._exchange.piles.items() if pile.rows}

    def produce(self, attempt: Attempt, summary: list[Any]) -> Iterator[Pairs]:
        batches = self._read(attempt, attempt.partitions, Form.PAIRS)
        if self._shuffle.combiner:
            aggregator: Aggregator = attempt.open(self._shuffle.combiner)()
            if self._aggregator:
                aggregator.go_on_from(self._aggregator)
            self._aggregator = aggregator
            return aggregator.combine(self._space, batches)
        return batches

    def consume(self, attempt: Attempt, batches: Iterator[Pairs], summary: list[Any]) -> None:
        self._exchange.write(attempt.task.number, batches, routing.router(self._shuffle, attempt))


class ToSink(Output):
    def __init__(self, node: Node, space: Workspace, store: Store, sink: Sink) -> None:
        super().__init__(node, space, store)
        self._sink = sink

    def produce(self, attempt: Attempt, summary: list[Any]) -> Iterator[Pairs]:
        for at in attempt.partitions:
            attempt.current = at
            with attempt.blaming(self._node.name):
                items = read(self._node, attempt, range(at, at + 1), self._sink.form)
                summary.append(self._sink.write(items, AtPartition(attempt, at)))
        yield from ()

    def consume(self, attempt: Attempt, batches: Iterator[Pairs], summary: list[Any]) -> list[Any]:
        for _ in batches:
            pass
        return summary


def output_for(node: Node, target: Node | Sink, space: Workspace, store: Store) -> Output:
    if isinstance(target, Sink):
        return ToSink(node, space, store, target)
    if isinstance(target, Shuffle):
        return ToShuffle(node, space, store, target)
    assert isinstance(target, Cache)
    return ToCache(node, space, store, target)
