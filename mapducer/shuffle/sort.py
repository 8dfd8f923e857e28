"""Sorting a pile of any size: cut it at sampled keys until each piece sorts in memory."""

from collections.abc import Iterator

import numpy as np

from mapducer.base.units import MIB
from mapducer.shuffle import ordering
from mapducer.shuffle.hashing import mix, spread
from mapducer.storage import buffers, columns
from mapducer.storage.columns import Column
from mapducer.storage.pairs import Pairs, rechunk
from mapducer.storage.spool import Pile
from mapducer.storage.workspace import Workspace

_QUICKEST_PIECE = 12 * MIB  # past this, cache misses cost more than one more pass over the data
_MOST_PIECES = 100
_SAMPLED_BLOCKS = 256
_SAMPLES_PER_PIECE = 32


def sorted_pairs(space: Workspace, pile: Pile, descending: bool = False, consume: bool = False) -> Iterator[Pairs]:
    """The pile's records by key. Equal keys stay in input order. With `consume` the pile may be emptied."""
    limit = min(space.budget.bucket // 2, _QUICKEST_PIECE)
    if pile.weight <= limit or pile.rows == 1:
        yield from _sort_in_memory(space, pile, descending)
        return
    rows = pile.rows
    fit = limit * rows // pile.weight  # records may be so big that few can be sampled, and fewer copied as cuts
    count = min(_MOST_PIECES, 2 + 2 * pile.weight // limit, 2 + fit // 4)
    cuts = ordering.splitters(sample_keys(pile, min(count * _SAMPLES_PER_PIECE, 2 + 2 * fit)), count)
    pieces = [Pile(space.spool) for _ in range(2 * len(cuts) + 1)]
    try:
        for chunk in rechunk(pile.consume() if consume else pile, space.budget.chunk):
            for place, block in chunk.scatter(ordering.locate(chunk.keys, cuts)):
                pieces[place].add(block)
            space.tick()
        for place, piece in sorted(enumerate(pieces), reverse=descending):
            if place % 2:  # every key here equals one cut
                yield from piece
            elif piece.rows == rows:  # keys with no total order, such as sets, may not split
                yield from _sort_in_memory(space, piece, descending)
            else:
                yield from sorted_pairs(space, piece, descending, consume=True)
            piece.free()
    finally:
        for piece in pieces:
            piece.free()


def _sort_in_memory(space: Workspace, pile: Pile, descending: bool) -> Iterator[Pairs]:
    if not pile.rows:
        return
    pairs = Pairs.concat(pile)
    if descending:
        backwards = np.arange(len(pairs))[::-1]
        rows = backwards[ordering.order(buffers.take(pairs.keys, backwards))[::-1]]
    else:
        rows = ordering.order(pairs.keys)
    for run in np.array_split(rows, min(len(rows), 1 + pairs.nbytes // MIB)):
        yield pairs.take(run)
        space.tick()


def sample_keys(pile: Pile, count: int) -> Column:
    """About `count` keys, drawn evenly and the same each time."""
    samples, blocks = [], min(_SAMPLED_BLOCKS, max(16, count))
    for place, pairs in enumerate(pile.sample(blocks)):
        # If blocks are passed over, each one that is read stands for them too.
        wanted = -(-count * len(pairs) // min(pile.rows, blocks * len(pairs)))
        draws = mix(np.arange(wanted, dtype=np.uint64) + np.uint64(place << 32))
        samples.append(buffers.take(pairs.keys, sorted(set(spread(draws, len(pairs)).tolist()))))
    return columns.concat(samples or [columns.encode([])])
