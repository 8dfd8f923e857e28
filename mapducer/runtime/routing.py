"""Which bucket of a shuffle each pair goes to."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from mapducer.base.units import MIB
from mapducer.cluster.world import World
from mapducer.plan.joins import Spreading
from mapducer.plan.nodes import ByColumn, ByFunction, ByRange, Layout, Shuffle
from mapducer.runtime.attempt import Attempt
from mapducer.shuffle import ordering
from mapducer.shuffle.hashing import hash_keys, mix, spread
from mapducer.shuffle.key_codes import first_rows
from mapducer.shuffle.sort import sample_keys
from mapducer.storage import buffers, columns, weights
from mapducer.storage.columns import Indices
from mapducer.storage.pairs import Block, Pairs
from mapducer.storage.spool import Pile

_SAMPLES_PER_RANGE = 60
_MOST_SAMPLED = 16 * MIB
_HOT_SAMPLE, _LEAST_HOT = 4096, 32
_SPARES_PER_CHUNK = 8


Labeller = Callable[[Pairs], Indices]


def router(node: Shuffle, attempt: Attempt) -> Labeller:
    """Gives each row's bucket."""
    routing: object = node.routing
    span = node.layout.span
    if isinstance(routing, Spreading):
        return _Spreader(routing, node.layout, attempt.task.number)
    if isinstance(routing, ByRange):
        return _by_range(node, attempt, lambda labels: labels // span)
    labels = _labeller(node, attempt)
    return labels if span == 1 else lambda pairs: labels(pairs) // span


def partitioner(node: Shuffle, attempt: Attempt, first: int) -> Labeller:
    """For a bucket that holds several partitions from `first`, gives each row's place among them."""
    if isinstance(node.routing, ByRange):
        return _by_range(node, attempt, lambda labels: np.clip(labels - first, 0, node.layout.span - 1))
    labels = _labeller(node, attempt)
    return lambda pairs: labels(pairs).astype(np.int64, copy=False) - first


def _labeller(node: Shuffle, attempt: Attempt) -> Labeller:
    """Gives each row's partition * fanout + its bucket in that."""
    routing: object = node.routing
    count = (routing if isinstance(routing, Spreading) else node).partitions * node.layout.fanout
    if isinstance(routing, ByColumn):
        return lambda pairs: buffers.numbers(getattr(pairs, routing.side))
    if isinstance(routing, ByFunction):
        function = attempt.open(routing.function)

        def by_function(pairs: Pairs) -> Indices:
            keys = chain.from_iterable(map(columns.decode, weights.runs(pairs.keys)))
            return np.array([function(key) % count for key in keys], np.intp)

        return by_function
    return lambda pairs: spread(hash_keys(pairs.keys), count)


def _by_range(node: Shuffle, attempt: Attempt, coarsen: Callable[[Indices], Indices]) -> Labeller:
    """Keys are compared only with the cuts that still matter once each range's label is coarsened."""
    assert isinstance(node.routing, ByRange)
    cuts, count = attempt.store.cuts[node.id], node.partitions * node.layout.fanout
    # With fewer cuts than were asked for, as when keys repeat, the ranges still span all partitions.
    labels = np.arange(len(cuts) + 1) * count // (len(cuts) + 1)
    labels = coarsen(count - 1 - labels if node.routing.descending else labels)
    kept = np.flatnonzero(np.diff(labels))
    cuts, labels = buffers.take(cuts, kept), labels[np.append(kept, -1)].repeat(2)
    return lambda pairs: labels.take(ordering.locate(pairs.keys, cuts))


class _Spreader:
    """A key is hot in a chunk if it has half a rank's fair share of the rows."""

    def __init__(self, routing: Spreading, layout: Layout, task: int) -> None:
        self._count, self._span = routing.partitions * layout.fanout, layout.span
        starts = routing.first_spare + np.arange(routing.spares) * layout.span
        self._spares = starts * layout.fanout // layout.span
        self._turn = task * _SPARES_PER_CHUNK

    def __call__(self, pairs: Pairs) -> Indices:
        hashes = hash_keys(pairs.keys)
        buckets = spread(hashes, self._count)
        buckets //= self._span
        sample = hashes.take(spread(mix(np.arange(min(_HOT_SAMPLE, len(hashes) // 4), dtype=np.uint64)), len(hashes)))
        seen, counts = np.unique(sample, return_counts=True)
        hot = seen[counts >= max(_LEAST_HOT, len(sample) // (2 * len(self._spares)))]
        if len(hot):
            rows = np.flatnonzero(np.isin(hashes, hot))
            # One row of each key goes the usual way, so that the other side's rows there know that they match.
            rows = np.delete(rows, first_rows(buffers.take(pairs.keys, rows)))
            shares = min(_SPARES_PER_CHUNK, len(self._spares))
            turns = self._turn + np.arange(len(rows)) * shares // max(1, len(rows))
            buckets[rows] = self._spares.take(turns % len(self._spares))
            self._turn += shares
        return buckets


def choose_cuts(world: World, piles: Sequence[Pile], ranges: int) -> Block:
    """Collective. Keys that cut the pairs in all ranks' piles into even ranges."""
    mine = sum(pile.rows for pile in piles), sum(pile.size for pile in piles)
    totals = world.broadcast(world.reduce(mine, lambda one, other: (one[0] + other[0], one[1] + other[1])))
    rows, size = (max(1, total) for total in totals)
    wanted = min(ranges * _SAMPLES_PER_RANGE, max(ranges, _MOST_SAMPLED * rows // size))
    samples = (Pairs(sample_keys(pile, -(-wanted * pile.rows // rows))) for pile in piles if pile.rows)
    blocks = world.gather(Pairs.concat(samples).to_block())
    cuts = ordering.splitters(Pairs.concat(block.to_pairs() for block in blocks).keys, ranges)
    block = Pairs(cuts).to_block()
    return world.broadcast(block._replace(body=bytes(block.body)))
