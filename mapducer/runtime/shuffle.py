"""Routing records to buckets, and moving each bucket to the rank that owns it."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from mapducer.base.units import KIB, MIB
from mapducer.cluster.world import dumps
from mapducer.runtime.journal import Produce
from mapducer.runtime.schedule import Task, scatter
from mapducer.runtime.worker import Worker
from mapducer.shuffle.hashing import hash_keys, spread
from mapducer.storage.columns import Indices
from mapducer.storage.pairs import Pairs, rechunk
from mapducer.storage.spool import Pile

_MOST_BUCKETS = 64  # with more, a chunk's blocks get so small that handling them costs more than it saves
_INPUT_PER_BUCKET = MIB
_WORTH_REBALANCING = 16 * MIB
_SMALLEST_BLOCK = 16 * KIB


class Router(NamedTuple):
    """Partition p is buckets p × fanout up to (p + 1) × fanout. Partitions are dealt to ranks in turn."""

    partitions: int
    route: Callable[[Pairs], Indices] | None = None  # each row's bucket; by default from the key's hash
    fanout: int = 1

    @staticmethod
    def for_grouping(partitions: int, input_size: int) -> "Router":
        """By hash, into buckets small enough for the processor's cache. A key's partition ignores the size."""
        return Router(partitions, fanout=max(1, min(_MOST_BUCKETS, input_size // _INPUT_PER_BUCKET) // partitions))

    def buckets_of(self, pairs: Pairs) -> Indices:
        return self.route(pairs) if self.route else spread(hash_keys(pairs.keys), self.partitions * self.fanout)


class Shuffle:
    def __init__(self, worker: Worker, router: Router) -> None:
        self.router = router
        self._worker = worker
        self._owners: dict[int, int] = {}
        self._piles: defaultdict[int, Pile] = defaultdict(lambda: Pile(worker.spool))

    def owner(self, bucket: int) -> int:
        return self._owners.get(bucket, bucket // self.router.fanout % self._worker.world.size)

    @property
    def is_rebalanced(self) -> bool:
        return bool(self._owners)

    def rebalance(self) -> None:
        """Collective, before the exchange. If a few heavy keys would keep one rank busy, deal the buckets by size."""
        world = self._worker.world
        if self.router.fanout == 1 or world.size == 1:
            return
        buckets = range(self.router.partitions * self.router.fanout)
        weights = list(map(sum, zip(*world.allgather([self.pile(bucket).weight for bucket in buckets]))))
        usual, even = (
            scatter([Task(bucket, size=weights[bucket], rank=rank(bucket)) for bucket in buckets], world.size)
            for rank in (self.owner, lambda _: None)
        )
        before, after = (max(sum(task.size for task in share) for share in shares) for shares in (usual, even))
        if before - after > max(_WORTH_REBALANCING, before // 8):
            self._owners = {task.number: rank for rank, share in enumerate(even) for task in share}

    def pile(self, bucket: int) -> Pile:
        return self._piles[bucket]

    def buckets(self, partition: int) -> range:
        return range(partition * self.router.fanout, (partition + 1) * self.router.fanout)

    def bucket_tasks(self) -> list[Task]:
        """A task for each bucket, on its owner. There its work is the bucket's pile."""
        rank, buckets = self._worker.world.rank, range(self.router.partitions * self.router.fanout)
        return [Task(at, self.pile(at) if self.owner(at) == rank else None, rank=self.owner(at)) for at in buckets]

    def fill(self, phase: str, tasks: Sequence[Task], produce: Produce, rebalance: bool = False) -> None:
        """Collective. Run the tasks, and bring all that they produce to its buckets' owners."""
        self._worker.run_tasks(phase, tasks, lambda task: self.write(task.number, produce(task)))
        if rebalance:
            self.rebalance()
        self.exchange()

    def write(self, task: int, batches: Iterable[Pairs]) -> None:
        """Take in all of a task's output or, if it raises, none."""
        budget = self._worker.budget
        # With very many buckets, a bigger chunk keeps the blocks from becoming crumbs.
        size = max(budget.chunk, min(_SMALLEST_BLOCK * self.router.partitions, budget.bucket // 2))
        try:
            for place, chunk in enumerate(rechunk(batches, size)):
                for bucket, block in chunk.scatter(self.router.buckets_of(chunk)):
                    self._piles[bucket].add(block, (task, place))
        except Exception:
            for pile in self._piles.values():
                pile.drop_task(task)
            raise

    def exchange(self) -> None:
        """Collective. In a round no rank sends or receives more than its budget's share, or one block."""
        worker, world = self._worker, self._worker.world
        outgoing = defaultdict(list)
        for bucket, pile in self._piles.items():
            if pile.entries and self.owner(bucket) != world.rank:
                outgoing[self.owner(bucket)].append(bucket)
        with worker.phase("shuffle"), worker.busy():
            while world.any(bool(outgoing)):
                offers = self._fit({rank: self._next_size(buckets) for rank, buckets in outgoing.items()}, +1)
                grants = self._fit(dict(enumerate(world.swap_counts(offers))), -1)
                parcels = [
                    self._pack(outgoing[rank], size) if size else b""
                    for rank, size in enumerate(world.swap_counts(grants))
                ]
                outgoing = defaultdict(list, {rank: buckets for rank, buckets in outgoing.items() if buckets})
                for parcel in filter(None, world.alltoall(parcels)):
                    for bucket, block in pickle.loads(parcel):
                        self._piles[bucket].add(*block)

    def _next_size(self, buckets: list[int]) -> int:
        """The size of the blocks that `_pack` would take next, up to a round's worth."""
        size = 0
        for bucket in reversed(buckets):
            for entry in reversed(self._piles[bucket].entries):
                if size and size + entry.size > self._worker.budget.round:
                    return size
                size += entry.size
        return size

    def _fit(self, sizes: dict[int, int], direction: int) -> list[int]:
        """The sizes that fit in a round, by rank. Nearest ranks first, so senders and receivers pair off."""
        world, room = self._worker.world, self._worker.budget.round
        fitted, total = [0] * world.size, 0
        for rank in sorted(sizes, key=lambda rank: (rank - world.rank) * direction % world.size):
            if not total or total + sizes[rank] <= room:
                fitted[rank] = sizes[rank]
                total += sizes[rank]
        return fitted

    def _pack(self, buckets: list[int], size: int) -> bytes:
        self._worker.totals.stats["bytes_shuffled"] += size
        blocks = []
        while size:
            pile = self._piles[buckets[-1]]
            size -= pile.entries[-1].size
            blocks.append((buckets[-1], pile.pop()))
            if not pile.entries:
                del self._piles[buckets.pop()]
        return dumps(blocks)

    def free(self) -> None:
        while self._piles:
            self._piles.popitem()[1].free()
