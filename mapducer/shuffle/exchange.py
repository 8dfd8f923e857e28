"""Moving each bucket's records to the rank that owns it."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from mapducer.base import tally
from mapducer.cluster.world import World, dumps
from mapducer.storage.columns import Indices
from mapducer.storage.pairs import Pairs, rechunk
from mapducer.storage.spool import Pile
from mapducer.storage.workspace import Workspace

Route = Callable[[Pairs], Indices]  # each row's bucket


class Exchange:
    """One all-to-all. Afterwards `piles` holds this rank's buckets, each in the order of task numbers."""

    def __init__(self, space: Workspace, world: World, owners: Sequence[int], eager: bool) -> None:
        """`owners` gives each bucket's rank. `eager` says that no task will be tried again, so none need end first."""
        self.piles: defaultdict[int, Pile] = defaultdict(lambda: Pile(space.spool))
        self._space, self._world, self._owners = space, world, owners

    def write(self, task: int, batches: Iterable[Pairs], route: Route) -> None:
        """Take in all of a task's output or, if it raises and the exchange is not eager, none."""
        try:
            for place, chunk in enumerate(rechunk(batches, self._space.budget.chunk)):
                for bucket, block in chunk.scatter(route(chunk)):
                    self.piles[bucket].add(block, (task, place))
        except Exception:
            for pile in self.piles.values():
                pile.drop_task(task)
            raise

    @contextmanager
    def running(self) -> Iterator[None]:
        """Collective. Tasks write inside it, and by its end every record has arrived. A failure frees them all."""
        world = self._world
        try:
            yield
            outgoing = [bucket for bucket in self.piles if self._owners[bucket] != world.rank]
            while world.any(bool(outgoing)):
                blocks: list[list[object]] = [[] for _ in range(world.size)]
                size = 0
                while outgoing and size < self._space.budget.round:
                    if pile := self.piles[outgoing[-1]].entries:
                        size += pile[-1].size
                        blocks[self._owners[outgoing[-1]]].append((outgoing[-1], self.piles[outgoing[-1]].pop()))
                    else:
                        del self.piles[outgoing.pop()]
                tally.current().stats["bytes_shuffled"] += size
                for parcel in world.alltoall(list(map(dumps, blocks))):
                    for bucket, block in pickle.loads(parcel):
                        self.piles[bucket].add(*block)
        except BaseException:
            for some in self.piles.values():
                some.free()
            raise
