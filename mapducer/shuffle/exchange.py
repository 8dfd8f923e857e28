"""Moving each bucket's records to the rank that owns it, while tasks still run.

A chunk of a task's output is sorted by bucket once, and cut into one parcel for each peer. Wherever the
pieces would be crumbs, runs first wait for others to be merged with. So the numbers of messages and of
blocks follow the bytes, and not the tasks, buckets or ranks.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from mapducer.base import tally
from mapducer.base.units import KIB, MIB
from mapducer.cluster import signals
from mapducer.cluster.world import World
from mapducer.shuffle.bucket_pile import BucketPile
from mapducer.shuffle.outboxes import Outboxes
from mapducer.shuffle.routes import Routes
from mapducer.shuffle.runs import Merger, Parcel, Runs
from mapducer.storage.columns import Indices
from mapducer.storage.pairs import Pairs, rechunk
from mapducer.storage.workspace import Workspace

Route = Callable[[Pairs], Indices]  # each row's bucket

_SMALLEST_BLOCK = 16 * KIB  # below this, handling a block costs more than copying its rows into a bigger one


class Exchange:
    """One all-to-all. Afterwards `piles` holds this rank's buckets, each in the order of task numbers."""

    def __init__(self, space: Workspace, world: World, owners: Sequence[int], eager: bool) -> None:
        """`owners` gives each bucket's rank. `eager` says that no task will be tried again, so none need end first."""
        self.piles: defaultdict[int, BucketPile] = defaultdict(lambda: BucketPile(space))
        self._space, self._world, self._owners, self._eager = space, world, owners, eager
        self._chunks = itertools.count()
        self._bytes_shuffled = 0
        self._ending = False
        # About a dozen chunks' worth is under way at a time, in the half of the budget that the spool leaves.
        self._chunk_size = min(space.budget.chunk, max(MIB, space.budget.total // 32))
        self._passing = Merger(self._chunk_size)  # runs that other ranks own, or some of them

    @cached_property
    def _routes(self) -> Routes:
        return Routes(self._world, self._owners)

    @cached_property
    def _arrived(self) -> Merger:
        budget = self._space.budget
        return Merger(max(self._chunk_size, min(4 * _SMALLEST_BLOCK * len(self._routes.mine), budget.bucket // 3)))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Collective. Tasks write inside it, and by its end every record has arrived. A failure frees them all."""
        world = self._world
        self._outboxes = Outboxes(self._space, world)
        try:
            with world.attending(self._attend):
                yield
                self._ending = True
                # After the first round, all rows are on the nodes of their owners.
                for _ in range(2 if 1 < len(world.nodes) < world.size else 1):
                    with world.lock:
                        for runs in self._passing.flush():
                            self._cut(runs)
                    world.wait_until(lambda: self._outboxes.are_empty)
                    world.barrier()
            for runs in self._arrived.flush() if "_arrived" in vars(self) else ():
                self._store_merged(runs)
            tally.current().stats["bytes_shuffled"] += self._bytes_shuffled
        except BaseException:
            self._outboxes.free()
            while self.piles:
                self.piles.popitem()[1].free()
            raise

    def write(self, task: int, batches: Iterable[Pairs], route: Route) -> None:
        """Take in all of a task's output or, if it raises and the exchange is not eager, none."""
        spool = self._space.spool
        held: list[Parcel] = []  # a body here is a block's id
        try:
            for chunk in rechunk(batches, self._chunk_size):
                slots = self._routes.slots.take(route(chunk))
                runs = Runs.of_chunk(chunk, slots, len(self._owners), task << 32 | next(self._chunks))
                del chunk, slots
                if self._eager:
                    self._take_in(runs)
                else:
                    parcel = runs.to_parcel()
                    held.append(parcel._replace(body=spool.put(parcel.body)))
                del runs
            while held:
                parcel = held[-1]._replace(body=spool.get(held[-1].body))
                spool.delete(held.pop().body)
                self._take_in(parcel.to_runs())
        finally:
            for parcel in held:
                spool.delete(parcel.body)

    def _take_in(self, runs: Runs) -> None:
        """Past this point there is no way back, so an error fails the job and not only the task."""
        world = self._world
        with signals.interruptible(False):
            with world.lock, world.failing_the_job():
                self._pass_on(runs, borrowed=True)
            world.check()

    def _attend(self) -> None:
        for parcel in self._outboxes.arrivals():
            mine = self._routes.mine
            if parcel.runs == 1 and parcel.size >= _SMALLEST_BLOCK:
                tag, slot, _ = parcel.table().item()
                if slot in mine:  # it is a bucket's block as it stands
                    self.piles[int(self._routes.buckets[slot])].add_parcel(parcel, tag, tag)
                    self._bytes_shuffled += parcel.size
                    continue
            runs = parcel.to_runs()
            first, last = runs.table["slot"].searchsorted([mine.start, mine.stop])
            # Counted where they end up, so that rows which take two hops count once.
            self._bytes_shuffled += runs.size * int(runs.table["rows"][first:last].sum()) // parcel.rows
            self._pass_on(runs, borrowed=False)
        self._outboxes.send(self._ending)

    def _pass_on(self, runs: Runs, borrowed: bool) -> None:
        """`borrowed` runs share memory with more rows, or with a user's array, so they are copied to be held."""
        slots, mine = runs.table["slot"], self._routes.mine
        if mine.start <= slots[0] and slots[-1] < mine.stop:
            self._keep(runs, borrowed)
        elif runs.size >= 2 * _SMALLEST_BLOCK * np.count_nonzero(np.diff(slots.searchsorted(self._routes.bounds))):
            self._cut(runs)
        else:
            for merged in self._passing.add(runs.to_parcel().to_runs() if borrowed else runs):
                self._cut(merged)

    def _cut(self, runs: Runs) -> None:
        cuts = runs.table["slot"].searchsorted(self._routes.bounds).tolist()
        shares = [share for share in zip(self._routes.peers, cuts, cuts[1:]) if share[1] < share[2]]
        for is_mine, group in itertools.groupby(shares, lambda share: share[0] == self._world.rank):
            peers, firsts, lasts = zip(*group)
            if is_mine:
                self._keep(runs.part(firsts[0], lasts[0]), borrowed=True)
            else:
                for peer, parcel in zip(peers, runs.parcels([*firsts, lasts[-1]])):
                    self._outboxes.add(peer, parcel)

    def _keep(self, runs: Runs, borrowed: bool) -> None:
        is_big = runs.table["rows"] >= _SMALLEST_BLOCK * len(runs.pairs) / max(1, runs.size)
        if is_big.any():
            # A few small runs among big ones add few blocks, and sorting them out would copy all.
            if 2 * np.count_nonzero(is_big) >= len(is_big):
                return self._store_each(runs)
            self._store_each(runs.take(np.flatnonzero(is_big)))
            runs, borrowed = runs.take(np.flatnonzero(~is_big)), True
        for merged in self._arrived.add(runs.to_parcel().to_runs() if borrowed else runs):
            self._store_merged(merged)

    def _store_each(self, runs: Runs) -> None:
        buckets = self._routes.buckets[runs.table["slot"]].tolist()
        for bucket, tag, block in zip(buckets, runs.table["tag"].tolist(), runs.blocks()):
            self.piles[bucket].add_run(block, tag)

    def _store_merged(self, runs: Runs) -> None:
        slots, tags = runs.table["slot"], runs.table["tag"]
        cuts = np.flatnonzero(np.diff(slots, prepend=-1, append=-1))
        buckets = self._routes.buckets[slots[cuts[:-1]]].tolist()
        ends = zip(tags[cuts[:-1]].tolist(), tags[cuts[1:] - 1].tolist())
        for bucket, parcel, (tag, last_tag) in zip(buckets, runs.parcels(cuts.tolist()), ends):
            self.piles[bucket].add_parcel(parcel, tag, last_tag)
