"""The data that a rank keeps for stored nodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

import numpy as np

from mapducer.cluster.world import World
from mapducer.plan.ranges import Ranges
from mapducer.runtime.stages import Unit
from mapducer.shuffle.exchange import Exchange
from mapducer.storage.columns import Column
from mapducer.storage.pairs import Block, Pairs, rechunk
from mapducer.storage.spool import Pile
from mapducer.storage.workspace import Workspace


class Held(NamedTuple):
    """A shuffle's bucket, or the consecutive partitions of one cached task."""

    pile: Pile
    bounds: Sequence[int] = ()  # the row at which each partition starts, and the end


class Store:
    def __init__(self, space: Workspace) -> None:
        self.units: defaultdict[int, dict[int, Held]] = defaultdict(dict)  # by node, then by unit
        self.cuts: dict[int, Column] = {}  # each sort's ranges
        self._space = space

    def pile(self, node: int, unit: int) -> Pile:
        held = self.units[node].get(unit)
        return held.pile if held else Pile(self._space.spool)

    def free(self, node: int, partitions: Ranges | None = None) -> None:
        """Drop the units that hold some of a cache's partitions, or all of a node's."""
        self.cuts.pop(node, None)
        held = self.units.pop(node, {})
        for unit in list(held):
            if partitions is None or any(unit in some for some in partitions):
                held.pop(unit).pile.free()
        if held:
            self.units[node] = held

    @contextmanager
    def borrowing(self, world: World, copies: Sequence[tuple[Unit, int, int]]) -> Iterator[None]:
        """Collective. For a while, ranks hold copies of units that others own. Each is (unit, from, to)."""
        if not copies:
            yield
            return
        mine = [(at, unit) for at, (unit, source, _) in enumerate(copies) if source == world.rank]
        held = {at: self.units[node][unit] for at, (node, unit) in mine if unit in self.units[node]}
        bounds = {
            at: ends
            for some in world.allgather({at: one.bounds for at, one in held.items()})
            for at, ends in some.items()
        }
        exchange = Exchange(self._space, world, [target for *_, target in copies], eager=True)
        with exchange.running():
            for at, (pile, _) in held.items():
                exchange.write(at, pile, lambda pairs, at=at: np.full(len(pairs), at))  # type: ignore[misc]
        borrowed = [(at, *unit) for at, (unit, _, target) in enumerate(copies) if target == world.rank and at in bounds]
        try:
            for at, node, unit in borrowed:
                self.units[node][unit] = Held(exchange.piles.get(at) or Pile(self._space.spool), bounds[at])
            yield
        finally:
            for _, node, unit in borrowed:
                self.units[node].pop(unit).pile.free()

    @contextmanager
    def sharing(self, world: World, node: int) -> Iterator[None]:
        """Collective. For a while, every rank holds a node's only bucket, which is rank 0's."""
        if not world.rank:
            for chunk in rechunk(self.pile(node, 0), self._space.budget.chunk):
                world.share(chunk.to_block())
            world.share(None)
            yield
            return
        self.units[node][0] = Held(pile := Pile(self._space.spool))
        try:
            while block := world.share(cast(Block | None, None)):
                pile.add(block._replace(body=bytes(block.body)))  # the node's copy keeps a file open
            yield
        finally:
            self.free(node)


class Cursor:
    """Reads stretches of a pile's rows, each at or after the one before."""

    def __init__(self, pile: Pile) -> None:
        self.row = 0
        self._batches = iter(pile)
        self._rest: Pairs | None = None

    def read(self, start: int, end: int) -> Iterator[Pairs]:
        while self.row < end:
            batch = self._rest or next(self._batches)
            wanted = batch[max(0, start - self.row) : end - self.row]
            taken = min(len(batch), end - self.row)
            self.row, self._rest = self.row + taken, batch[taken:] if taken < len(batch) else None
            if len(wanted):
                yield wanted
