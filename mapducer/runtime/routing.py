"""Which bucket of a shuffle each pair goes to."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from mapducer.base.units import MIB
from mapducer.cluster.world import World
from mapducer.plan.nodes import ByColumn, ByFunction, ByRange, Shuffle
from mapducer.runtime.attempt import Attempt
from mapducer.shuffle import ordering
from mapducer.shuffle.hashing import hash_keys, spread
from mapducer.shuffle.sort import sample_keys
from mapducer.storage import buffers, columns
from mapducer.storage.columns import Indices
from mapducer.storage.pairs import Block, Pairs
from mapducer.storage.spool import Pile

_SAMPLES_PER_RANGE = 60
_MOST_SAMPLED = 16 * MIB


def labeller(node: Shuffle, attempt: Attempt) -> Callable[[Pairs], Indices]:
    """Gives each row's partition × fanout + its bucket in that. Dividing by the span gives the bucket."""
    routing, count = node.routing, node.partitions * node.layout.fanout
    if isinstance(routing, ByColumn):
        return lambda pairs: buffers.numbers(getattr(pairs, routing.side))
    if isinstance(routing, ByFunction):
        function = attempt.open(routing.function)

        def by_function(pairs: Pairs) -> Indices:
            keys = chain.from_iterable(columns.decode(run.keys) for run in pairs.runs())
            return np.array([function(key) % count for key in keys], np.intp)

        return by_function
    if isinstance(routing, ByRange):
        cuts = attempt.store.cuts[node.id]

        def by_range(pairs: Pairs) -> Indices:
            # With fewer cuts than were asked for, as when keys repeat, the ranges still span all partitions.
            places: Indices = ordering.locate(pairs.keys, cuts) // 2 * count // (len(cuts) + 1)
            return count - 1 - places if routing.descending else places

        return by_range
    return lambda pairs: spread(hash_keys(pairs.keys), count)


def router(node: Shuffle, attempt: Attempt) -> Callable[[Pairs], Indices]:
    labels, span = labeller(node, attempt), node.layout.span
    return labels if span == 1 else lambda pairs: labels(pairs) // span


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
